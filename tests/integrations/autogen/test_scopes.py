"""One wrapper may serve many scopes, and none of them is sent another's history."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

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
from autogen_agentchat.base import Response
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_core import CancellationToken, SingleThreadedAgentRuntime
from autogen_core.model_context import UnboundedChatCompletionContext
from autogen_core.models import UserMessage
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor

from autogen_support import KINDS, Client, agent, build, call, client
from coevo_autogen import briefed, coevolve, episode_id
from coevo_plugins import Evolution, Policy, tagged
from coevo_plugins.testing import bag_of_words

SECRET = "my zebra is ill"


class Diary(BaseChatAgent):
    """A custom agent that keeps its history."""

    produced_message_types = (TextMessage,)

    def __init__(self, model):
        super().__init__("diary", "Remembers.")
        self.model, self.heard = model, []

    async def on_messages(self, messages, cancellation_token):
        self.heard += [one.content for one in messages]
        reply = await self.model.create([UserMessage(content=text, source="user") for text in self.heard])
        return Response(chat_message=TextMessage(content=reply.content, source=self.name))

    async def on_reset(self, cancellation_token):
        self.heard = []

    async def save_state(self):
        return {"heard": list(self.heard)}

    async def load_state(self, state):
        self.heard = list(state["heard"])


class Subclass(AssistantAgent):
    def greet(self):
        return "hello"


def make(kind):
    """Something that holds history, and a function that gives the prompts that its models were sent."""
    own = Client("noted")
    passes_on = Client(lambda messages: call("inner", task=messages[-1].content))
    inner, clients = agent("inner", own), [own, passes_on]
    if kind in KINDS:
        made, clients = build(kind)
    elif kind == "agent in a tool":
        made = agent("boss", passes_on, tools=[AgentTool(inner)])
    elif kind == "team in a tool":
        made = agent("boss", passes_on, tools=[TeamTool(RoundRobinGroupChat([inner], max_turns=1), "inner", "Crew.")])
    elif kind == "tool of a subclass":
        made = Subclass("boss", briefed(passes_on), tools=[AgentTool(inner)])
    elif kind == "filtered":
        made = MessageFilterAgent("inner", inner, MessageFilterConfig(per_source=[PerSourceFilter(source="user")]))
    elif kind == "coder":
        made = CodeExecutorAgent("coder", LocalCommandLineCodeExecutor(), model_client=own, approval_func=print)
    elif kind == "custom":
        made = Diary(briefed(own))
    elif kind == "custom in a team":
        made = RoundRobinGroupChat([Diary(briefed(own))], max_turns=1)
    else:
        made = [inner, agent("other", own)]

    def sent():
        prompts = str([one.prompts for one in clients])
        for one in clients:
            one.prompts.clear()
        return prompts

    return made, sent


HOLDERS = [
    *KINDS,
    *("agent in a tool", "team in a tool", "tool of a subclass", "filtered", "coder"),
    *("custom", "custom in a team", "list"),
]
pytestmark = pytest.mark.filterwarnings("ignore:Using LocalCommandLineCodeExecutor")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


async def say(wrapped, scope, text):
    with tagged(scope=scope):
        return await wrapped.run(task=text)


@pytest.mark.parametrize("kind", HOLDERS)
@pytest.mark.parametrize(("first", "second"), [("ann", "bob"), slow("ann", None), slow(None, "bob")])
@pytest.mark.parametrize("between", ["nothing", slow("reset"), slow("load")])
async def test_another_scope_starts_clean(wrap, kind, first, second, between):
    original, sent = make(kind)
    wrapped = wrap(original)
    empty = await wrapped.save_state()
    await say(wrapped, first, SECRET)
    assert SECRET in sent()
    if between != "nothing":
        await (wrapped.reset() if between == "reset" else wrapped.load_state(empty))
    await say(wrapped, second, "opening hours?")
    assert SECRET not in sent()
    assert SECRET not in wrapped.evolution.episodes(1)[0].model_dump_json()
    await say(wrapped, second, "and Sundays?")
    assert wrapped.evolution.episodes(1)[0].task.earlier == ("opening hours?",)


async def test_members_that_vote_start_clean_too(wrap):
    a = agent("a")
    wrapped = wrap(a, policy=Policy(extends="adaptive", profiles=3, settings={"selector": {"team_size": 3}}))
    await say(wrapped, "ann", SECRET)
    await say(wrapped, "bob", "hello")
    assert [[m.content for m in prompt] for prompt in client(a).prompts[3:]] == [["Be a.", "hello"]] * 3


async def test_a_clean_start_keeps_the_few_shot_messages_and_leaves_the_users_agent_alone(wrap):
    a = agent("a", model_context=UnboundedChatCompletionContext([UserMessage(content="ping", source="user")]))
    await a.run(task="before")
    state, wrapped = await a.save_state(), wrap(a)
    await say(wrapped, "ann", SECRET)
    assert client(a).last == ["Be a.", "ping", "before", "done", SECRET]
    await say(wrapped, "bob", "hello")
    assert (client(a).last, await a.save_state()) == (["Be a.", "ping", "hello"], state)


@pytest.mark.parametrize("kind", ["agent", "selector", "custom", "list"])
@pytest.mark.parametrize("reader", ["ann", "bob", None])
async def test_a_saved_state_goes_on_only_in_its_own_scope(wrap, kind, reader):
    first = wrap(make(kind)[0])
    await say(first, "ann", SECRET)
    original, sent = make(kind)
    second = coevolve(original, evolution=first.evolution)
    await second.load_state(json.loads(json.dumps(await first.save_state(), default=str)))
    await say(second, reader, "hello")
    assert (SECRET in sent()) == (reader == "ann")


@pytest.mark.parametrize("kind", ["agent", "selector", "custom"])
@pytest.mark.parametrize("before", ["ann", None])
async def test_a_state_of_no_scope_goes_to_whoever_speaks_next_and_to_nobody_after(wrap, kind, before):
    plain, (original, sent) = make(kind)[0], make(kind)
    await plain.run(task="my llama is well")
    wrapped = wrap(original)
    await say(wrapped, before, SECRET)
    sent()
    await wrapped.load_state(await plain.save_state())
    await say(wrapped, "bob", "hello")
    assert ("llama" in (prompts := sent()), SECRET in prompts) == (True, False)
    await say(wrapped, "cy", "hello")
    assert "llama" not in sent()


async def test_a_scope_never_saves_anothers_history_and_the_plain_agent_can_load_what_it_saves(wrap):
    wrapped, plain = wrap(agent("a")), agent("a")
    await say(wrapped, "ann", SECRET)
    await plain.load_state(await wrapped.save_state())
    assert SECRET in str(await plain.save_state())
    with tagged(scope="bob"):
        assert SECRET not in str(await wrapped.save_state())


async def test_what_is_put_in_the_context_after_a_reset_is_for_the_next_scope(wrap):
    wrapped = wrap(a := agent("a"))
    await say(wrapped, "ann", SECRET)
    await wrapped.reset()
    await wrapped.model_context.add_message(UserMessage(content="Bob's profile", source="user"))
    await say(wrapped, "bob", "hello")
    assert client(a).last == ["Be a.", "Bob's profile", "hello"]


@pytest.mark.parametrize("how", ["run", "team", "on_messages", "on_messages_stream"])
async def test_a_call_that_is_awaited_later_keeps_its_scope(wrap, how):
    wrapped = wrap(RoundRobinGroupChat([agent("a")], max_turns=1) if how == "team" else agent("a"))
    asked = [TextMessage(content="go", source="user")], CancellationToken()
    with tagged(scope="ann"):
        pending = getattr(wrapped, how)(*asked) if how.startswith("on_") else wrapped.run(task="go")
    with tagged(scope="bob"):
        _ = [item async for item in pending] if how.endswith("stream") else await asyncio.create_task(pending)
    assert wrapped.evolution.episodes()[0].task.scope == "ann"


async def test_a_wrapper_inside_a_team_on_the_users_runtime_gets_the_scope(wrap):
    inner, runtime = wrap(agent("a")), SingleThreadedAgentRuntime()
    with tagged(scope="ann"):
        runtime.start()
    await say(wrap(RoundRobinGroupChat([inner], max_turns=1, runtime=runtime)), "bob", "hello")
    await runtime.stop()
    assert inner.evolution.episodes()[0].task.scope == "bob"


def meeting(count):
    """A model that echoes its whole prompt, once that many calls are under way."""
    together = threading.Barrier(count)

    async def reply(messages):
        await asyncio.to_thread(together.wait, 30)
        return " | ".join(one.content for one in messages)

    return Client(reply)


@pytest.mark.parametrize("threads", [False, True])
async def test_scopes_that_run_at_once_hear_only_themselves(wrap, threads):
    wrapped, names = wrap(agent("a", meeting(3))), ["ann", "bob", "cy"]
    turns = [say(wrapped, name, f"I am {name}") for name in names]
    if threads:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(asyncio.run, turns))
    else:
        await asyncio.gather(*turns)
    answers = {one.task.scope: one.answer for one in wrapped.evolution.episodes()}
    assert answers == {name: f"Be a. | I am {name}" for name in names}


async def test_runs_of_one_scope_that_overlap_keep_their_rules_and_their_own_answers(wrap):
    def look() -> str:
        return "found"

    first_is_done, second_has_begun = asyncio.Event(), asyncio.Event()

    async def reply(messages):
        if messages[-1].content == "slow":
            second_has_begun.set()
            await first_is_done.wait()
            return call("look")
        await second_has_begun.wait()
        return "quick answer" if messages[-1].content == "quick" else "slow answer"

    wrapped = wrap(a := agent("a", reply, tools=[look], reflect_on_tool_use=True))
    wrapped.evolution.add_insight("Never swear.")
    quick = asyncio.create_task(wrapped.run(task="quick"))
    quick.add_done_callback(lambda _: first_is_done.set())
    while not client(a).prompts:
        await asyncio.sleep(0.01)
    await wrapped.run(task="slow")
    assert ["Never swear." in str(prompt) for prompt in client(a).prompts] == [True] * 3
    assert {one.task.text: one.answer for one in wrapped.evolution.episodes()} == {
        "quick": "quick answer",
        "slow": "slow answer",
    }
    assert "quick answer" in str(client(a).last)


async def test_wrappers_that_share_a_custom_agent_take_turns_with_it(wrap):
    async def slowly(messages):
        await asyncio.sleep(0.02)
        return " | ".join(one.content for one in messages)

    shared, names = wrap(Diary(briefed(Client(slowly)))), ["ann", "bob", "cy"]
    each = [say(coevolve(shared.unwrapped, evolution=shared.evolution), name, name) for name in names]
    assert [result.messages[-1].content for result in await asyncio.gather(*each)] == names


async def test_custom_agents_that_share_a_briefed_client_each_get_their_own_briefing(wrap):
    async def twice(self, messages, cancellation_token):
        await Diary.on_messages(self, messages, cancellation_token)
        return await Diary.on_messages(self, [], cancellation_token)

    Twice, shared = type("Twice", (Diary,), {"on_messages": twice}), briefed(meeting(2))
    ann = wrap(Twice(shared))
    bob = coevolve(Twice(shared), evolution=ann.evolution)
    for name in ("ann", "bob"):
        ann.evolution.add_insight(f"Bill {name}'s account.", scope=name)
    results = await asyncio.gather(say(ann, "ann", "go"), say(bob, "bob", "go"))
    said = [result.messages[-1].content for result in results]
    assert [("ann's" in one, "bob's" in one) for one in said] == [(True, False), (False, True)]


@pytest.mark.parametrize("kind", HOLDERS)
@pytest.mark.parametrize(
    ("scope", "between"), [("ann", "nothing"), slow(None, "nothing"), slow(None, "reset"), slow(None, "load")]
)
async def test_what_was_forgotten_is_not_sent_saved_or_stored_again(wrap, kind, scope, between):
    original, sent = make(kind)
    wrapped = wrap(original)
    empty = await wrapped.save_state()
    result = await say(wrapped, scope, SECRET)
    if between != "nothing":
        await (wrapped.reset() if between == "reset" else wrapped.load_state(empty))
    wrapped.evolution.forget(None if scope else episode_id(result), scope=scope)
    sent()
    await say(wrapped, scope, "hello")
    assert "hello" in (prompts := sent())
    assert SECRET not in str([prompts, await wrapped.save_state(), wrapped.evolution.episodes()[0].model_dump()])


@pytest.mark.parametrize("forgotten", ["ann", "bob"])
async def test_a_saved_state_ends_when_another_process_forgets_its_scope(wrap, tmp_path, forgotten):
    first = wrap(agent("a"), store=tmp_path / "s.db")
    await say(first, "bob", "hello")
    await say(first, "ann", SECRET)
    state = await first.save_state()
    with Evolution(store=tmp_path / "s.db", embedder=bag_of_words) as other:
        other.forget(scope=forgotten)
    second = coevolve(a := agent("a"), evolution=first.evolution)
    await second.load_state(state)
    await say(second, "ann", "hello")
    assert [SECRET in client(a).last, SECRET in str(await first.save_state())] == [forgotten == "bob"] * 2


async def test_a_team_that_waits_for_a_person_goes_on_without_what_was_forgotten(wrap):
    replies = iter(["hello", "bye"])

    async def person(prompt, token):
        if (reply := next(replies)) == "hello":
            team.evolution.forget(scope="ann")
        return reply

    members = [bot := agent("bot"), UserProxyAgent("me", input_func=person)]
    team = wrap(RoundRobinGroupChat(members, termination_condition=TextMentionTermination("bye")))
    result = await say(team, "ann", SECRET)
    assert (client(bot).last, result.messages[-1].content) == (["Be bot.", "hello"], "bye")
    assert [one.task.query for one in team.evolution.episodes()] == ["hello"]
