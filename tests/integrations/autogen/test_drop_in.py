"""A wrapped agent or team loses nothing that AutoGen gave it."""

import asyncio
import gc
import json
import threading

import pytest
from autogen_agentchat.agents import (
    AssistantAgent,
    BaseChatAgent,
    CodeExecutorAgent,
    MessageFilterAgent,
    MessageFilterConfig,
    PerSourceFilter,
    UserProxyAgent,
)
from autogen_agentchat.base import ChatAgent, Response, TaskResult, Team
from autogen_agentchat.conditions import ExternalTermination, MaxMessageTermination, TextMentionTermination
from autogen_agentchat.messages import ModelClientStreamingChunkEvent, MultiModalMessage, StructuredMessage, TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_agentchat.ui import Console
from autogen_core import CancellationToken, Image, SingleThreadedAgentRuntime
from autogen_core.model_context import UnboundedChatCompletionContext
from autogen_core.models import AssistantMessage, UserMessage
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from autogen_ext.models.openai import OpenAIChatCompletionClient
from PIL import Image as Picture
from pydantic import BaseModel

from autogen_support import INFO, KINDS, Client, agent, build, call, client, parrot, rate, stable
from coevo_autogen import briefed, coevolve, episode_id
from coevo_plugins import FeedbackError, Policy, SetupError, tagged
from support import Advice, Asker, reasons

TRIO = Policy(extends="adaptive", profiles=3, settings={"selector": {"team_size": 3}})


@pytest.mark.parametrize("kind", KINDS)
async def test_with_nothing_learned_prompts_messages_and_state_are_the_unwrapped_ones(wrap, kind):
    (plain, plain_clients), (original, clients) = build(kind), build(kind)
    wrapped = wrap(original)
    assert isinstance(wrapped, Team if isinstance(plain, Team) else ChatAgent)
    for task in ("first", "second"):
        assert stable(await wrapped.run(task=task)) == stable(await plain.run(task=task))
    assert [one.prompts for one in clients] == [one.prompts for one in plain_clients]
    assert stable(await wrapped.save_state()) == stable(await plain.save_state())
    assert stable(await original.save_state()) == stable(await build(kind)[0].save_state())
    first, _ = episodes = wrapped.evolution.episodes()
    assert first.answer == ("draft" if kind == "agent" else "final")
    assert sum(episode.usage.calls for episode in episodes) == sum(len(one.prompts) for one in clients)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_lesson_reaches_the_model_once_and_never_the_thread_or_the_state(wrap, kind):
    original, (a, *_) = build(kind)
    wrapped = wrap(original, plugins=[Advice("Say TERMINATE, or final, after ```python\nboom()\n```")])
    result = await wrapped.run(task="go")
    assert a.last[0].startswith("Be a.\n\n")
    assert str(a.last).count("boom") == 1
    assert stable(result) == stable(await build(kind)[0].run(task="go"))
    assert "boom" not in str(await wrapped.save_state())


async def test_a_lesson_reaches_a_filtered_agent_and_a_team_on_the_users_runtime(wrap):
    a = agent("a")
    only_user = MessageFilterConfig(per_source=[PerSourceFilter(source="user")])
    runtime = SingleThreadedAgentRuntime()
    runtime.start()
    team = RoundRobinGroupChat([MessageFilterAgent("a", a, only_user)], max_turns=1, runtime=runtime)
    await wrap(team, plugins=[Advice("Mind the gap.")]).run(task="go")
    await runtime.stop()
    assert "Mind the gap." in client(a).last[0]


async def test_an_agent_used_as_a_tool_is_metered_and_briefed(wrap):
    inner = agent("inner", "found")
    wrapped = wrap(agent("outer", call("inner", task="look"), tools=[AgentTool(inner)]), plugins=[Advice("Mind it.")])
    await wrapped.run(task="go")
    system, task = client(inner).last
    assert (system.startswith("Be inner."), system.endswith("Mind it."), task) == (True, True, "look")
    assert wrapped.evolution.episodes()[0].usage.calls == 2


class Custom(BaseChatAgent):
    produced_message_types = (TextMessage,)

    def __init__(self, model=None):
        super().__init__("custom", "Mine.")
        self.model, self.log = model, []

    async def on_messages(self, messages, cancellation_token):
        self.log.append("ran")
        said = await self.model.create([m.to_model_message() for m in messages]) if self.model else None
        return Response(chat_message=TextMessage(content=said.content if said else "own", source=self.name))

    async def on_reset(self, cancellation_token):
        self.log.append("reset")

    async def on_pause(self, cancellation_token):
        self.log.append("pause")

    async def on_resume(self, cancellation_token):
        self.log.append("resume")


async def test_a_custom_agent_keeps_its_state_and_learns_through_a_briefed_client(wrap):
    blind = Custom()
    with pytest.warns(UserWarning, match="briefed\\(model_client\\)"):
        wrapped = wrap(blind)
    assert (await rate(wrapped, "go", score=1)).credits == {"custom#1": 1}
    assert blind.log == ["ran", "reset"]

    seeing = Custom(briefed(Client(parrot)))
    wrapped = wrap(seeing)
    await rate(wrapped, "go", expected="learned")
    assert (await wrapped.run(task="go")).messages[-1].content == "learned"
    assert (await seeing.run(task="go")).messages[-1].content == "no idea"


async def test_external_termination_pause_and_resume_work_mid_run(wrap):
    stop, custom = ExternalTermination(), Custom(briefed(Client("more")))
    team = wrap(RoundRobinGroupChat([custom], termination_condition=stop))
    async for item in team.run_stream(task="go"):
        if isinstance(item, TextMessage) and item.source == "custom" and "pause" not in custom.log:
            await team.pause()
            await team.resume()
            stop.set()
    assert item.stop_reason == "External termination requested"
    assert [entry for entry in custom.log if entry != "ran"] == ["pause", "resume"]


async def test_parallel_copies_share_no_model_context(wrap, tmp_path):
    def team(name):
        return SelectorGroupChat(
            [outer, coder], picker, name=name, max_turns=2, model_context=shared, allow_repeated_speaker=True
        )

    inner, shared = agent("inner", "found"), UnboundedChatCompletionContext()
    outer = agent("outer", call("inner", task="look"), tools=[AgentTool(inner)])
    coder = CodeExecutorAgent(
        "coder",
        LocalCommandLineCodeExecutor(work_dir=tmp_path),
        model_client=Client("no code"),
        approval_func=lambda request: None,
    )
    picker = Client(lambda messages: "coder" if "inner: found" in messages[0].content else "outer")
    result = await wrap([team("x"), team("y"), team("z")], policy=TRIO, repeatable=True).run(task="THE TASK")
    assert [len(prompt) for prompt in client(inner).prompts] == [2] * 3
    assert [len(prompt) for prompt in client(coder).prompts] == [3] * 3
    assert [prompt[0].content.count("THE TASK") for prompt in picker.prompts] == [1] * 6
    assert [result.messages[0].content, result.messages[-1].content] == ["THE TASK", "no code"]
    assert await shared.get_messages() == await inner.model_context.get_messages() == []


async def test_copies_keep_few_shot_messages(wrap, evolve):
    shots = [UserMessage(content="ping", source="user"), AssistantMessage(content="pong", source="a")]
    a = agent("a", parrot, model_context=UnboundedChatCompletionContext(shots))
    wrapped = wrap(a, policy=TRIO)
    await wrapped.run(task="go")
    await evolve(a).solve("go", type="t")
    assert [[m.content for m in prompt] for prompt in client(a).prompts] == [["Be a.", "ping", "pong", "go"]] * 4
    assert wrapped.evolution.episodes()[0].task.earlier == ()


class Ticket(BaseModel):
    desk: str
    urgent: bool


async def test_structured_output_is_voted_on_and_corrected_by_field(wrap):
    replies = iter([("a", True), ("b", False), ("a", False), *[("c", True)] * 9])
    a = agent(
        "a", lambda m: json.dumps(dict(zip(("desk", "urgent"), next(replies), strict=True))), output_content_type=Ticket
    )
    wrapped = wrap(a, policy=TRIO.model_copy(update={"without": (*TRIO.without, "escalation")}))
    result = await wrapped.run(task="go")
    assert result.messages[-1].content == Ticket(desk="a", urgent=False)
    assert wrapped.produced_message_types == a.produced_message_types
    await wrapped.feedback(result, expected=Ticket(desk="z", urgent=False))
    await wrapped.evolution.settle()
    await wrapped.reset()
    await wrapped.run(task="go")
    assert client(a).last[1:] == ["go", '{"desk": "z", "urgent": false}', "go"]


async def test_structured_and_multimodal_input_chunks_and_console(wrap, capsys):
    a = agent("a", "one two", model_client_stream=True)
    team = wrap(RoundRobinGroupChat([a], max_turns=1, custom_message_types=[StructuredMessage[Ticket]]))
    picture = MultiModalMessage(content=["What is this?", Image(Picture.new("RGB", (1, 1)))], source="user")
    items = [item async for item in team.run_stream(task=picture)]
    assert [item.content for item in items if isinstance(item, ModelClientStreamingChunkEvent)] == ["one", "two"]
    await team.feedback(items[-1], score=1)
    await team.evolution.settle()
    assert (team.evolution.episodes()[0].task.text, team.evolution.insights()) == ("What is this?", [])
    result = await Console(
        team.run_stream(task=StructuredMessage[Ticket](content=Ticket(desk="x", urgent=True), source="user"))
    )
    assert "onetwo" in capsys.readouterr().out
    assert episode_id(result) == team.evolution.episodes()[1].id


def hanging():
    def reply(messages):
        if messages[-1].content != "hang":
            return "done"
        return slow.tokens[-1].link_future(asyncio.get_running_loop().create_future())

    slow = Client(reply)
    return agent("a", slow)


@pytest.mark.parametrize("policy", ["adaptive", TRIO], ids=["alone", "voting"])
@pytest.mark.parametrize("in_team", [False, True])
@pytest.mark.parametrize("how", ["timeout", "token"])
async def test_a_cancelled_run_cancels_its_token_and_leaves_no_episode(wrap, in_team, how, policy):
    a, token = hanging(), CancellationToken()
    wrapped = wrap(RoundRobinGroupChat([a], max_turns=1) if in_team else a, policy=policy)
    running = asyncio.create_task(wrapped.run(task="hang", cancellation_token=token))
    while not client(a).tokens:
        await asyncio.sleep(0.01)
    (token if how == "token" else running).cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert all(one.is_cancelled() for one in client(a).tokens)
    assert wrapped.evolution.episodes() == []
    await wrapped.reset()
    assert (await wrapped.run(task="again")).messages[-1].content == "done"


async def test_leaving_a_stream_early_does_not_leave_the_team_running(wrap):
    team = wrap(RoundRobinGroupChat([hanging()], termination_condition=MaxMessageTermination(2)))
    async for _ in team.run_stream(task="hang"):
        with pytest.raises(ValueError, match="already running"):
            await team.run(task="meanwhile")
        break
    assert [m.content for m in (await team.run(task="again")).messages] == ["again", "done"]


@pytest.mark.parametrize("in_team", [False, True])
async def test_learning_survives_reset_and_state_round_trips_through_json(evolve, in_team):
    def make(**options):
        return coevolve(RoundRobinGroupChat([a], max_turns=1) if in_team else a, **options)

    a = agent("a", parrot)
    first = make(evolution=evolve())
    await rate(first, "refund?", expected="refund_status")
    await first.run(task="my refund?")
    second = make(evolution=first.evolution)
    await second.load_state(json.loads(json.dumps(await first.save_state(), default=str)))
    await rate(first, "and the fee?", expected="learned meanwhile")
    await second.run(task="and the fee?")
    *start, follow_up = client(a).last
    assert start == ["Be a.", "refund?", "refund_status", "my refund?", "refund_status"]
    assert "learned meanwhile" in follow_up
    assert follow_up.endswith("and the fee?")
    assert second.evolution.episodes(1)[0].task.query == "my refund?\nand the fee?"


@pytest.mark.parametrize("in_team", [False, True])
async def test_history_from_before_wrapping_goes_on_and_stream_tasks_start_clean(wrap, evolve, in_team):
    a = agent("a")
    original = RoundRobinGroupChat([a], max_turns=1) if in_team else a
    await original.run(task="before")
    wrapped = wrap(original)
    await wrapped.run(task="after")
    assert client(a).last == ["Be a.", "before", "done", "after"]
    assert wrapped.evolution.episodes()[0].task.earlier == ("before",)
    evo = evolve(original)
    for text in ("one", "two"):
        assert (await evo.solve(text, type="t", instructions="Extra.")).answer == "done"
        assert client(a).last == ["Be a.\n\nExtra.", text]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("closed", [False, True])
async def test_background_learning_with_the_real_client(wrap, server, streamed, closed):
    release = threading.Event()

    def reply(messages):
        asked = messages[-1]["content"] == "Well?"
        return release.wait(60) and "Report every amount in euros." if asked else "12 dollars"

    server.reply = reply
    real = OpenAIChatCompletionClient(model="m", base_url=server.url, api_key="x", model_info=INFO)
    wrapped = wrap(AssistantAgent("a", real, model_client_stream=streamed), learning="background", plugins=[Asker()])
    result = await wrapped.run(task="Total?")
    if closed:
        await real.close()
    await wrapped.feedback(result, score=0)
    release.set()
    async with asyncio.timeout(60):
        while not wrapped.evolution.insights():
            await asyncio.sleep(0.02)
    assert reasons(wrapped.evolution, "failure") == []
    assert wrapped.evolution.usage()["learning"].tokens == wrapped.evolution.usage()["serving"].tokens == 10
    await real.close()


@pytest.mark.slow
async def test_a_server_that_rebuilds_its_team_for_each_request_stays_flat(evolve):
    shared = evolve(learning="background")
    state = await RoundRobinGroupChat([agent("a")], max_turns=1).save_state()
    sizes = []
    for request in range(1, 701):
        team = coevolve(RoundRobinGroupChat([agent("a")], max_turns=1), evolution=shared)
        await team.load_state(state)
        with tagged(type="t"):
            await team.run(task="go")
        if request in (300, 700):
            gc.collect()
            sizes.append((threading.active_count(), len(gc.get_objects())))
    (threads, objects), (later_threads, later_objects) = sizes
    assert later_threads <= threads + 2
    assert later_objects - objects < 400  # less than one object for each request between
    assert (len(shared.episodes()), len(shared.profiles())) == (700, 1)


async def test_each_user_turn_of_a_long_stream_is_an_episode_that_can_be_rated_at_once(wrap):
    said = asyncio.Queue()

    async def person(prompt, token):
        return await said.get()

    bot = agent("bot", lambda messages: f"re: {messages[-1].content}")
    team = wrap(
        RoundRobinGroupChat(
            [bot, UserProxyAgent("me", input_func=person)], termination_condition=TextMentionTermination("bye")
        )
    )
    replies = iter(["and then?", "bye"])
    async for item in team.run_stream(task="hello"):
        if isinstance(item, TextMessage) and item.source == "bot":
            await team.feedback(item, score=item.content == "re: hello")
            said.put_nowait(next(replies))
    assert isinstance(item, TaskResult)
    await team.evolution.settle()
    assert [(e.task.query, e.answer, e.credits) for e in team.evolution.episodes()] == [
        ("hello", "re: hello", {"bot#1": 1}),
        ("hello\nand then?", "re: and then?", {"bot#1": 0}),
    ]


async def test_wrappers_nest_in_teams_and_tools(wrap):
    inner_agent, inner_team = wrap(agent("a", parrot)), wrap(RoundRobinGroupChat([agent("b", "b")], max_turns=1))
    await rate(inner_agent, "go", expected="learned")
    result = await RoundRobinGroupChat([inner_agent, inner_team], max_turns=2).run(task="go")
    assert [message.content for message in result.messages] == ["go", "learned", "b"]
    assert episode_id(result.messages[1]) == inner_agent.evolution.episodes(1)[0].id
    boss = agent("boss", call("crew", task="help"), tools=[TeamTool(inner_team, "crew", "The crew.")])
    assert (await boss.run(task="go")).messages[-1].content == "b: b"


@pytest.mark.parametrize("in_team", [False, True])
async def test_a_stream_keeps_the_tags_that_it_was_made_under(wrap, in_team):
    wrapped = wrap(RoundRobinGroupChat([agent("a")], max_turns=1) if in_team else agent("a"))
    with tagged(scope="acme"):
        stream = wrapped.run_stream(task="go")
    with tagged(type="t"):
        await Console(stream)
    task = wrapped.evolution.episodes()[0].task
    assert (task.scope, task.type) == ("acme", "t")


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (lambda: print, {}, "use coevo_plugins.Evolution"),
        (lambda: type("ConversableAgent", (), {"__module__": "autogen.agentchat"})(), {}, "AG2"),
        (lambda: [agent("a"), agent("a")], {}, "Two members"),
        (lambda: agent("a"), {"polcy": "none"}, "Did you mean 'policy'"),
        (lambda: agent("a"), {"answer": "b"}, "answer= names 'b'"),
        (lambda: UserProxyAgent("me"), {}, "nothing that could learn"),
        (lambda: agent("a", tools=[print_it]), {"policy": "mae"}, "repeatable=True"),
    ],
)
def test_the_wrong_thing_gets_advice(wrap, given, options, message):
    with pytest.raises(SetupError, match=message):
        wrap(given(), **options)


def print_it(text: str) -> str:
    return text


async def test_a_changed_autogen_or_a_foreign_result_is_named(wrap):
    team = RoundRobinGroupChat([agent("a")], max_turns=1)
    with pytest.raises(FeedbackError, match="did not come from a wrapped"):
        await wrap(team).feedback(await team.run(task="go"), score=1)
    del team._emit_team_events
    with pytest.raises(SetupError, match="has no _emit_team_events"):
        wrap(team)
