"""What each seat's trace holds, and that a rehearsal asks just what was asked."""

import json

import pytest
from autogen_agentchat.agents import AssistantAgent, BaseChatAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import MultiModalMessage, TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_core import FunctionCall, Image
from autogen_core.memory import ListMemory, MemoryContent
from autogen_core.model_context import BufferedChatCompletionContext
from autogen_core.models import (
    AssistantMessage,
    FunctionExecutionResult,
    FunctionExecutionResultMessage,
    SystemMessage,
)
from autogen_core.tools import FunctionTool
from autogen_ext.models.cache import ChatCompletionCache
from autogen_ext.models.openai import OpenAIChatCompletionClient
from PIL import Image as Picture
from pydantic import BaseModel

from autogen_support import INFO, KINDS, Client, agent, build, call, client, in_turn, parrot, rate, refuse_unpaired
from coevo_autogen import briefed, requests
from coevo_plugins import Policy, hookimpl
from coevo_plugins.kit import ChatRun
from support import Advice, Asker, reasons


def price(item: str) -> str:
    """Look up a price."""
    if item == "ghost":
        raise LookupError("no such item")
    return f"{item} costs 3"


class Rehearse:
    """Rehearses each seat of a rated episode."""

    def __init__(self, **options):
        self.options, self.done = options, {}

    @hookimpl
    async def coevo_periodic(self, ctx, episode):
        for attempt in episode.attempts:
            able = ctx.can_rehearse(episode, attempt)
            self.done[attempt.agent] = await ctx.rehearse(episode, attempt, **self.options) if able else None


def rehearsing(wrap, original, *plugins, **options):
    plugin = Rehearse(**options)
    return wrap(
        original, policy=Policy(extends="none", budget={"extra_calls": None}), plugins=[plugin, *plugins]
    ), plugin.done


def without_ids(prompt):
    def part(one):
        return (one.name, json.loads(one.arguments)) if isinstance(one, FunctionCall) else (one.name, one.content)

    return [
        (m.type, getattr(m, "source", None), m.content if isinstance(m.content, str) else [*map(part, m.content)])
        for m in prompt
    ]


def attempts(wrapper):
    return {attempt.agent: attempt for attempt in wrapper.evolution.episodes(1)[0].attempts}


@pytest.mark.parametrize("kind", KINDS)
async def test_every_seat_has_a_trace_and_its_own_instructions_without_the_briefing(wrap, kind):
    wrapped = wrap(build(kind)[0], plugins=[Advice("Mind the gap.")])
    await wrapped.run(task="go")
    recorded = attempts(wrapped)
    assert all(len(one.trace) == one.usage.calls > 0 for one in recorded.values())
    assert [one.setup.instructions for seat, one in recorded.items() if seat.split("/")[-1] == "a"] == ["Be a."]
    assert "Mind the gap." not in str([(one.trace, one.setup) for one in recorded.values()])


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_last_round_of_parallel_calls_keeps_each_result_and_error(wrap, streamed):
    broken = [FunctionCall(id="1", name="price", arguments='{"item": ')]
    made = [*broken, *call("price", item="ghost"), *call("price", item="tea"), *call("missing")]
    wrapped = wrap(agent("a", ("Checking.", made), tools=[price], model_client_stream=streamed))
    await wrapped.run(task="Tea?")
    (step,) = attempts(wrapped)["a"].trace
    assert (step.input, step.output) == ([{"role": "user", "name": "user", "content": "Tea?"}], "Checking.")
    malformed, failed, worked, unknown = step.tool_calls
    assert malformed.error == 'The arguments are not a JSON object: {"item": '
    assert (failed.result, failed.error) == (None, "no such item")
    assert (worked.arguments, worked.result, worked.error) == ({"item": "tea"}, "tea costs 3", None)
    assert "not found" in unknown.error


async def test_a_step_holds_only_what_is_new_to_its_seat(wrap):
    a = agent("a", in_turn(call("price", item="tea"), "3", "still 3"), tools=[price], max_tool_iterations=2)
    wrapped = wrap(RoundRobinGroupChat([a, agent("b", "sure?")], max_turns=3))
    await wrapped.run(task="Tea?")
    assert [(step.input, step.continues, step.order) for step in attempts(wrapped)["a"].trace] == [
        ([{"role": "user", "name": "user", "content": "Tea?"}], False, 0),
        (None, True, 1),
        ([{"role": "user", "name": "b", "content": "sure?"}], True, 3),
    ]


async def shop(context):
    memory = ListMemory()
    await memory.add(MemoryContent(content="Prices are in euros.", mime_type="text/plain"))
    own = {
        "whole": {},
        "buffered": {"model_context": BufferedChatCompletionContext(3)},
        "memory": {"memory": [memory]},
        "no system message": {"system_message": None},
    }[context]

    def reply(messages):
        done = isinstance(messages[-1], FunctionExecutionResultMessage)
        return "3 each" if done else ("Checking.", [*call("price", item="tea"), *call("price", item="ghost")])

    strict = FunctionTool(price, "Look up a price.", strict=True)
    return agent("a", reply, tools=[strict], reflect_on_tool_use=True, **own)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("context", ["whole", "buffered", "memory", "no system message"])
async def test_a_rehearsal_of_a_follow_up_sends_the_request_that_was_served(wrap, context, start):
    a = await shop(context)
    wrapped, done = rehearsing(wrap, a, Advice("Mind the gap."), start=start)
    await wrapped.run(task="Tea?")
    await wrapped.feedback(await wrapped.run(task="And now?"), score=1)
    state = await wrapped.save_state()
    await wrapped.evolution.settle()
    *served, rehearsed = client(a).prompts
    assert (len(served), without_ids(rehearsed)) == (4, without_ids(served[2 + start]))
    given = [{name: value for name, value in one.items() if value} for one in client(a).options]
    assert given[-1] == given[2 + start]
    assert done["a"].trace[0].usage.calls == 1
    assert await wrapped.save_state() == state
    assert attempts(wrapped)["a"].trace[1].continues == (context != "buffered")


@pytest.mark.parametrize(
    ("options", "output", "calls"),
    [
        ({"reflect_on_tool_use": True}, "3", 2),
        ({"tool_call_summary_format": "{tool_name}: {result}"}, "look: found", 1),
    ],
)
async def test_a_long_rehearsal_runs_no_tool_and_ends_where_the_agent_would(wrap, options, output, calls):
    runs = []

    def look() -> str:
        runs.append(1)
        return "found"

    a = agent("a", lambda m: "3" if len(m) > 2 else call("look"), tools=[look], **options)
    wrapped, done = rehearsing(wrap, a, steps=5)
    episode = await rate(wrapped, "go", score=1)
    assert (episode.answer, done["a"].output, len(runs), len(client(a).prompts)) == (output, output, 1, 2 * calls)
    assert bool(client(a).options[-1].get("tools")) == (calls == 1)


class Desk(BaseModel):
    desk: str


async def test_a_rehearsal_gives_typed_output_and_strips_stop_words(wrap):
    typed = agent("typed", '{"desk": "billing"}', output_content_type=Desk)
    wrapped, done = rehearsing(wrap, typed)
    await rate(wrapped, "go", score=1)
    assert (done["typed"].output, client(typed).options[-1]["json_output"]) == ({"desk": "billing"}, Desk)
    wrapped, done = rehearsing(wrap, AssistantAgent("stock", Client("billing TERMINATE")))
    await rate(wrapped, "go", score=1)
    assert done["stock"].output == "billing"


@pytest.mark.slow
async def test_a_rehearsal_of_a_shortened_conversation_is_still_valid(wrap):
    def reply(messages):
        refuse_unpaired(messages)
        return [FunctionCall(id=f"call_{len(messages):024}", name="price", arguments=json.dumps({"item": "t" * 300}))]

    wrapped, done = rehearsing(wrap, agent("a", reply, tools=[price]))
    for _ in range(45):
        await wrapped.run(task="Tea?")
    episode = await rate(wrapped, "Tea?", score=1)
    assert (episode.attempts[0].trace[0].shortened, done["a"].tool_calls[0].name) == (True, "price")


async def test_a_step_with_an_image_or_a_providers_tool_is_not_rehearsed(wrap, server):
    wrapped, done = rehearsing(wrap, agent("eye"))
    picture = MultiModalMessage(content=["What is this?", Image(Picture.new("RGB", (1, 1)))], source="user")
    (step,) = (await rate(wrapped, picture, score=1)).attempts[0].trace
    assert (done, step.input[0]["content"], step.rehearsable) == ({"eye": None}, "What is this?", False)

    searching = OpenAIChatCompletionClient(
        model="m", base_url=server.url, api_key="x", model_info=INFO, extra_body={"web_search_options": {}}
    )
    wrapped, done = rehearsing(wrap, AssistantAgent("web", searching))
    (step,) = (await rate(wrapped, "go", score=1)).attempts[0].trace
    await searching.close()
    assert (done, step.rehearsable, len(server.requests)) == ({"web": None}, False, 1)


@pytest.mark.parametrize("broken", [(requests, "to_openai"), (ChatRun, "traces")])
async def test_a_failure_to_record_leaves_the_answer_and_the_rules_alone(wrap, monkeypatch, caplog, broken):
    monkeypatch.setattr(*broken, lambda _: 1 / 0)
    wrapped = wrap(a := agent("a", "fine"))
    wrapped.evolution.add_insight("Mind the gap.")
    assert (await wrapped.run(task="go")).messages[-1].content == "fine"
    assert (attempts(wrapped)["a"].answer, "Mind the gap." in client(a).last[0]) == ("fine", True)
    assert not any(step.rehearsable for step in attempts(wrapped)["a"].trace)
    assert "ZeroDivisionError" in caplog.text


async def test_an_agent_that_speaks_again_with_no_news_is_asked_again_in_a_rehearsal(wrap):
    a = agent("a", lambda messages: "3" if len(messages) > 2 else call("price", item="tea"), tools=[price])
    wrapped, done = rehearsing(wrap, RoundRobinGroupChat([a], max_turns=2), start=1)
    episode = await rate(wrapped, "Tea?", score=1)
    assert (episode.attempts[0].trace[1].input, done["a"].output) == ([], "3")


class OwnLoop(BaseChatAgent):
    produced_message_types = (TextMessage,)

    def __init__(self, model):
        super().__init__("own", "Runs its tool itself.")
        self.model = model

    async def on_messages(self, messages, cancellation_token):
        chat = [SystemMessage(content="Quote prices."), *(one.to_model_message() for one in messages)]
        tools = [FunctionTool(price, "Look up a price.")]
        (made,) = (await self.model.create(chat, tools=tools)).content
        result = FunctionExecutionResult(content=price(**json.loads(made.arguments)), name="price", call_id=made.id)
        chat += [AssistantMessage(content=[made], source="own"), FunctionExecutionResultMessage(content=[result])]
        return Response(chat_message=TextMessage(content=(await self.model.create(chat)).content, source="own"))

    async def on_reset(self, cancellation_token):
        pass


async def test_a_custom_agent_with_a_briefed_client_is_traced_and_rehearsed(wrap):
    model = Client(lambda messages: "3" if len(messages) > 2 else call("price", item="tea"))
    wrapped, done = rehearsing(wrap, OwnLoop(briefed(model)), steps=2)
    (attempt,) = (await rate(wrapped, "Tea?", score=1)).attempts
    assert (attempt.setup.instructions, [tool.name for tool in attempt.setup.tools]) == ("Quote prices.", ["price"])
    assert (attempt.tool_calls[0].result, attempt.trace[1].input, done["own"].output) == ("tea costs 3", None, "3")


async def test_a_handoff_is_marked_in_the_setup(wrap):
    a = agent("a", call("transfer_to_b"), tools=[price], handoffs=["b"])
    wrapped = wrap(Swarm([a, agent("b")], max_turns=2))
    await wrapped.run(task="go")
    tools = attempts(wrapped)["a"].setup.tools
    assert [(tool.name, tool.handoff) for tool in tools] == [("price", False), ("transfer_to_b", True)]
    assert (tools[0].description, tools[0].parameters["required"]) == ("Look up a price.", ["item"])


@pytest.mark.parametrize("in_team", [False, True])
async def test_an_agent_inside_a_tool_has_a_seat_and_learns_alone(wrap, in_team):
    inner = agent("inner", parrot)
    tool = TeamTool(RoundRobinGroupChat([inner], max_turns=1), "crew", "The crew.") if in_team else AgentTool(inner)
    outer = agent("outer", in_turn(call(tool.name, task="look"), "final"), tools=[tool], reflect_on_tool_use=True)
    wrapped, seat = wrap(outer), "outer/crew/inner" if in_team else "outer/inner"
    episode = await rate(wrapped, "go", score=0, seat="inner", expected="found")
    assert [(one.agent, one.final) for one in episode.attempts] == [(seat, False), ("outer", True)]
    assert (episode.answer, episode.credits) == ("final", {f"{seat}#1": 0})
    await rate(wrapped, "go", score=1)
    assert client(inner).last[:3] == ["Be inner.", "look", "found"]
    own = [one for one in wrapped.evolution.insights("example") if one.holders == ("outer",)]
    assert [(one.signature, one.tool_calls[0].name) for one in own] == [("chat", tool.name)]


async def test_an_inner_agents_tool_results_and_failures_are_its_own(wrap):
    def down(messages):
        raise ConnectionError("no route")

    looker = agent("looker", call("price", item="tea"), tools=[price])
    tools = [AgentTool(looker), AgentTool(agent("broken", down)), price]
    made = [*call("looker", task="x"), *call("broken", task="y"), *call("price", item="jam")]
    wrapped = wrap(agent("outer", made, tools=tools))
    await wrapped.run(task="go")
    recorded = attempts(wrapped)
    assert [one.result for one in recorded["outer"].tool_calls] == ["looker: tea costs 3", None, "jam costs 3"]
    assert [one.result for one in recorded["outer/looker"].tool_calls] == ["tea costs 3"]
    assert recorded["outer/broken"].error == "ConnectionError: no route"


@pytest.mark.slow
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_cache_hit_is_free_and_a_rehearsal_reaches_the_model_even_after_close(wrap, server, streamed):
    real = OpenAIChatCompletionClient(model="m", base_url=server.url, api_key="x", model_info=INFO)
    cache = ChatCompletionCache(real)
    wrapped, done = rehearsing(wrap, AssistantAgent("a", cache, model_client_stream=streamed))
    await wrapped.run(task="go")
    await wrapped.reset()
    await cache.close()
    server.reply = lambda messages: "fresh"
    episode = await rate(wrapped, "go", score=1)
    assert [(one.usage.calls, one.usage.tokens) for one in wrapped.evolution.episodes()] == [(1, 10), (0, 0)]
    assert (episode.answer, done["a"].output, reasons(wrapped.evolution, "failure")) == ("no idea", "fresh", [])


async def test_a_lesson_is_written_through_a_closed_cache(wrap, server):
    server.reply = lambda messages: "Report every amount in euros."
    cache = ChatCompletionCache(
        OpenAIChatCompletionClient(model="m", base_url=server.url, api_key="x", model_info=INFO)
    )
    wrapped = wrap(AssistantAgent("a", cache), plugins=[Asker()])
    result = await wrapped.run(task="Total?")
    await cache.close()
    await wrapped.feedback(result, score=0)
    await wrapped.evolution.settle()
    assert [one.text for one in wrapped.evolution.insights("lesson")] == ["Report every amount in euros. 1"]
