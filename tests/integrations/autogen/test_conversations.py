"""What each request of a conversation holds: the whole of the one before, the rules, and nobody else's context."""

import itertools
import json

import pytest
from autogen_agentchat.agents import UserProxyAgent
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.memory import ListMemory, MemoryContent
from autogen_core.models import SystemMessage, UserMessage

from autogen_support import KINDS, Client, agent, build, call, client, rate, refuse_unpaired
from coevo_autogen import coevolve
from coevo_plugins import Budget, Plugin, Policy, hookimpl, tagged

TOPICS = ["the courier lost my parcel near the old depot", "this invoice shows VAT twice on every single line"]
OLD, NEW = "Refunds over 200 go to a manager.", "Refunds over 500 go to a manager."


def grows(prompts):
    return all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(prompts))


def look_up() -> str:
    return "found"


def shapes(kind):
    def act(messages):
        refuse_unpaired(messages)
        return call("look_up") if isinstance(messages[-1], UserMessage) else "done"

    options = {
        "streamed": {"model_client_stream": True},
        "no system message": {"system_message": None},
        "memory": {"memory": [ListMemory(memory_contents=[MemoryContent(content="A note.", mime_type="text/plain")])]},
        "tools": {"reply": act, "tools": [look_up], "max_tool_iterations": 2},
    }
    members = [agent("a", **options.get(kind, {})), *[agent("b")] * (kind == "team")]
    return RoundRobinGroupChat(members, max_turns=2) if kind == "team" else members[0], list(map(client, members))


@pytest.mark.parametrize("kind", ["agent", "team", "streamed", "no system message", "memory", "tools", "two messages"])
@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize("scope", [pytest.param(None, marks=pytest.mark.slow), "ann"])
async def test_each_request_begins_with_the_one_before(wrap, kind, rebuilt, scope):
    original, clients = shapes(kind)
    wrapped = wrap(original)
    wrapped.evolution.add_examples([(f"{topic} again", f"Answer {at}.") for at, topic in enumerate(TOPICS)])
    for text, feedback in zip([*TOPICS, "thanks"], [{"rule": OLD}, {"rule": NEW, "replaces": OLD}, None], strict=True):
        task = [TextMessage(content=one, source="user") for one in [text, *["please"] * (kind == "two messages")]]
        with tagged(scope=scope):
            result = await wrapped.run(task=task)
        if feedback:
            await wrapped.feedback(result, **feedback)
        if rebuilt:
            state = json.loads(json.dumps(await wrapped.save_state(), default=str))
            wrapped = coevolve(original, evolution=wrapped.evolution)
            await wrapped.load_state(state)
    for own in clients:
        assert grows(own.prompts)
        assert (OLD in str(own.prompts[0]), NEW in str(own.last)) == (False, True)
    assert "manager" not in str(await wrapped.save_state())


async def test_a_turn_that_failed_does_not_change_what_came_before(wrap):
    wrapped = wrap(a := agent("a", lambda messages: 1 / 0 if "boom" in messages[-1].content else "done"))
    await wrapped.feedback(await wrapped.run(task="hello"), rule=OLD)
    with pytest.raises(ZeroDivisionError):
        await wrapped.run(task="boom")
    await wrapped.run(task="again")
    assert grows([client(a).prompts[0], client(a).prompts[-1]])
    assert OLD in str(client(a).last)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_rule_reaches_every_seat_until_it_is_withdrawn(wrap, kind):
    original, clients = build(kind)
    wrapped = wrap(original)
    await wrapped.feedback(result := await wrapped.run(task="first"), rule=OLD)
    seats = clients[: {"agent": 1, "swarm": 0, "magentic": 1, "society": 3}.get(kind, 2)] or clients[1:2]
    for withdrawn in (False, True):
        if withdrawn:
            await wrapped.withdraw_feedback(result)
        await wrapped.reset()
        await wrapped.run(task="something else")
        assert [OLD in str(one.last) for one in seats] == [not withdrawn] * len(seats)


async def test_a_staff_comment_is_shown_for_a_close_task_only(wrap):
    wrapped = wrap(a := agent("a"))
    await rate(wrapped, TOPICS[0], score=0, comment="Name the north depot.", by="staff")
    for text, shown in ((f"{TOPICS[0]} today", True), (TOPICS[1], False)):
        await wrapped.reset()
        await wrapped.run(task=text)
        assert ("north depot" in client(a).last[0]) == shown


class BadRequestError(Exception):
    pass


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("refused", ["Answer 0.", OLD])
async def test_a_refused_request_is_never_repeated_without_the_rules(wrap, streamed, refused):
    def picky(messages):
        if refused in str(messages):
            raise BadRequestError("Filtered.")
        return "done"

    wrapped = wrap(a := agent("a", picky, model_client_stream=streamed))
    wrapped.evolution.add_insight(OLD)
    wrapped.evolution.add_examples([(f"{TOPICS[0]} again", "Answer 0.")])
    if refused == OLD:
        with pytest.raises(BadRequestError):
            await wrapped.run(task=TOPICS[0])
    else:
        assert (await wrapped.run(task=TOPICS[0])).messages[-1].content == "done"
    assert [OLD in str(prompt) for prompt in client(a).prompts] == [True, True]


class Notes(ListMemory):
    def __init__(self, make):
        super().__init__()
        self.make, self.note, self.asked = make, "recovering from knee surgery", 0

    async def update_context(self, model_context):
        self.asked += 1
        if self.note:
            await model_context.add_message(self.make(self.note))


@pytest.mark.parametrize("make", [lambda t: SystemMessage(content=t), lambda t: UserMessage(content=t, source="notes")])
@pytest.mark.parametrize("echoed", [False, True])
@pytest.mark.parametrize("in_team", [False, True])
@pytest.mark.parametrize("reloaded", [False, True])
async def test_one_persons_memory_is_not_quoted_to_the_next(wrap, make, echoed, in_team, reloaded):
    notes = Notes(make)
    members = [agent("a", lambda _: f"facilities, as you are {notes.note}" if echoed else "facilities", memory=[notes])]
    members += [agent("b", "Facilities will come.")] * in_team
    wrapped = wrap(RoundRobinGroupChat(members, max_turns=2) if in_team else members[0])
    await wrapped.run(task="The lift is out of order")
    if reloaded:
        await wrapped.load_state(await wrapped.save_state())
    await rate(wrapped, "Who repairs the lift in block C?", score=1)
    notes.note = ""
    await wrapped.run(task="Who repairs the lift in block D?")
    assert "knee" not in str([client(one).last for one in members])


async def test_a_seat_that_speaks_before_and_after_a_memory_does_not_quote_it(wrap):
    notes = Notes(lambda text: SystemMessage(content=text))
    lead = agent("lead", lambda messages: f"So: {messages[-1].content}")
    members = [lead, agent("a", lambda _: f"facilities, as you are {notes.note}", memory=[notes])]
    wrapped = wrap(RoundRobinGroupChat(members, max_turns=3))
    await rate(wrapped, "Who repairs the lift in block C?", score=1)
    notes.note = ""
    await wrapped.run(task="Who repairs the lift in block D?")
    assert "knee" not in str(client(lead).last)


async def test_learning_never_asks_a_memory(wrap):
    notes = Notes(lambda text: SystemMessage(content=text))
    controls = Policy(extends="adaptive", settings={"proof": {"share": 1}}, budget=Budget(extra_calls=None))
    wrapped = wrap(agent("a", memory=[notes]), policy=controls)
    for number in range(3):
        await rate(wrapped, f"parcel {number}", expected="depot")
    assert notes.asked == 3


async def test_an_answer_is_not_shown_without_the_date_that_it_depended_on(wrap):
    first = wrap(agent("a", "2031-02-11", system_message="Today is 2031-02-10. Give the due date."))
    await rate(first, "Due tomorrow", score=1)
    later = agent("a", "2031-08-21", system_message="Today is 2031-08-20. Give the due date.")
    await coevolve(later, evolution=first.evolution).run(task="Due tomorrow")
    assert "2031-02-11" not in str(client(later).last) or "2031-02-10" in str(client(later).last)


async def test_a_call_that_was_refused_is_no_example(wrap):
    def pay_out(euros: int) -> str:
        if euros > 100:
            raise PermissionError("The reviewer refused.")
        return "paid"

    replies = iter([call("pay_out", euros=900), call("pay_out", euros=90), "Settled."])
    wrapped = wrap(agent("a", Client(lambda _: next(replies)), tools=[pay_out], max_tool_iterations=3))
    await rate(wrapped, "Settle my claim of 90 euros", score=1)
    assert [made.arguments for one in wrapped.evolution.insights() for made in one.tool_calls] == [{"euros": 90}]


@pytest.mark.slow
async def test_details_are_masked_in_what_a_teammate_heard(wrap):
    members = [agent("a", "Write to ann.vogel@example.com."), agent("b", "Sent.")]
    wrapped = wrap(RoundRobinGroupChat(members, max_turns=2))
    await rate(wrapped, "Send the invoice to ann.vogel@example.com", score=1)
    client(members[0]).reply = "Write to them."
    await wrapped.run(task="Send the invoice to me")
    assert ("Sent." in client(members[1]).last, "vogel" in str([client(one).last for one in members])) == (True, False)


async def test_a_running_team_keeps_its_rules_on_a_turn_that_was_planned_for_several(wrap):
    class Crowd(Plugin):
        name = "crowd"

        @hookimpl(tryfirst=True)
        def coevo_select_team(self, ctx, task, candidates):
            return candidates if task.earlier else candidates[:1]

    def team(name):
        members = [UserProxyAgent("me", input_func=lambda prompt: "and then?"), agent("bot", shared)]
        return RoundRobinGroupChat(members, name=name, max_turns=2)

    shared = Client("done")
    wrapped = wrap([team("x"), team("y")], plugins=[Crowd()], repeatable=True)
    wrapped.evolution.add_insight(OLD)
    await wrapped.run(task="hello")
    assert (len(wrapped.evolution.episodes()), [OLD in str(one) for one in shared.prompts]) == (0, [True])
