"""Learning from what the agents do: examples of actions, blame, follow-ups and models with no system role."""

import json
from itertools import pairwise

import pytest
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import FunctionCall
from autogen_core.models import AssistantMessage, FunctionExecutionResultMessage, SystemMessage, UserMessage

from autogen_support import Client, agent, call, client, parrot, rate, refuse_unpaired
from coevo_autogen.client import as_model
from coevo_autogen.messages import to_openai
from coevo_plugins import Briefing, Budget, FeedbackError, Insight, Policy, ToolCall, hookimpl, tagged
from coevo_plugins.testing import ScriptedModel
from support import reasons

EAGER = Policy(extends="adaptive", settings={"proof": {"share": 1}}, budget=Budget(extra_calls=None))
RULE = "Send a replacement for anything that is broken."


class Shop:
    """Two tools that log their runs, and a clerk who refunds unless an example or the rule says otherwise."""

    def __init__(self):
        self.runs = []

    def refund(self, order: str) -> str:
        self.runs.append(("refund", order))
        return f"refunded {order}"

    def replace(self, order: str) -> str:
        self.runs.append(("replace", order))
        return f"replaced {order}"

    def clerk(self, reply=None, **options):
        return agent("clerk", reply or self.reply, tools=[self.refund, self.replace], **options)

    def reply(self, messages):
        refuse_unpaired(messages)
        if isinstance(messages[-1], FunctionExecutionResultMessage):
            return "Sorted."
        shown = [m.content[0].name for m in messages if isinstance(m.content, list) and isinstance(m, AssistantMessage)]
        tool = "replace" if RULE in messages[0].content or "replace" in shown else "refund"
        return call(tool, order=[m.content for m in messages if getattr(m, "source", "") == "user"][-1].split()[-1])


def replace(order):
    return [{"name": "replace", "arguments": {"order": order}}]


async def test_an_example_of_actions_is_rendered_as_the_core_renders_it(wrap):
    def example(*names, **fields):
        calls = tuple(ToolCall(name=name, arguments={"town": "Łódź", "days": 2}) for name in names)
        return Insight(kind="example", text="Go", tool_calls=calls, **fields)

    class Shows:
        @hookimpl
        def coevo_brief(self):
            return briefing

    briefing = Briefing(
        examples=[example("refund", "replace"), example("gone"), example(output="Hi"), example("refund", output="Ok")]
    )
    await wrap(clerk := Shop().clerk("done"), plugins=[Shows()]).run(task="go")
    turns = client(clerk).prompts[0][1:-1]
    rendered = [{k: v for k, v in one.items() if k != "name"} for message in turns for one in to_openai(message)]
    assert rendered == briefing.example_messages(["refund", "replace"])
    results = [one.content[0].name for one in turns if isinstance(one, FunctionExecutionResultMessage)]
    assert results == ["refund", "replace", "refund"]


@pytest.mark.parametrize("mistral", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
async def test_expected_calls_teach_in_a_form_that_strict_providers_accept(wrap, mistral, streamed):
    def reply(messages):
        kinds = list(map(type, messages))
        if mistral and (FunctionExecutionResultMessage, UserMessage) in pairwise(kinds):
            raise ValueError("Unexpected role 'user' after role 'tool'")
        return shop.reply(messages)

    shop = Shop()
    clerk = shop.clerk(reply, reflect_on_tool_use=True, model_client_stream=streamed)
    wrapped = wrap(clerk)
    await rate(wrapped, "broken mug A1", expected_calls=replace("A1"))
    await wrapped.run(task="broken jug B2")
    assert shop.runs == [("refund", "A1"), ("replace", "B2")]
    acting, wording = client(clerk).prompts[-2:]
    assert [m.content for m in acting[4:]] == ["Done."] * mistral + ["broken jug B2"]
    assert "A1" not in str(wording)  # that request offers no tools
    assert "A1" not in str(await wrapped.save_state())


async def test_a_thumbs_up_teaches_the_call_and_never_its_result(wrap):
    shop = Shop()
    clerk = shop.clerk(lambda m: call("replace", order="A1") if "replace it" in m[-1].content else shop.reply(m))
    wrapped = wrap(clerk)
    with tagged(type="t"):
        await rate(wrapped, "broken mug, replace it A1", score=1)
        await wrapped.run(task="broken mug B2")
    assert shop.runs == [("replace", "A1"), ("replace", "B2")]
    assert "replaced" not in str(client(clerk).last)


async def test_a_handoff_is_taught_by_example(wrap):
    def triage(messages):
        refuse_unpaired(messages)
        return call(shown[0].name if isinstance(shown := parrot(messages), list) else "transfer_to_sales")

    members = [agent("triage", triage, handoffs=["sales", "repairs"]), agent("sales", "buy"), agent("repairs", "fix")]
    team = wrap(Swarm(members, max_turns=2))
    first = await rate(team, "broken mug", expected_calls=[{"name": "transfer_to_repairs"}])
    second = await rate(team, "broken jug", score=1)
    assert (first.answer, first.blame.seats, second.answer) == ("buy", ("triage",), "fix")


@pytest.mark.slow
async def test_with_learning_and_rehearsal_on_tools_run_only_for_serving(wrap):
    shop = Shop()
    clerk = shop.clerk(max_tool_iterations=3)
    wrapped = wrap(clerk, policy=EAGER, model=ScriptedModel(default={"add": [{"rule": RULE}]}))
    with tagged(type="t"):
        episodes = [await rate(wrapped, f"broken mug A{n}", expected_calls=replace(f"A{n}")) for n in range(8)]
    assert shop.runs == [("refund", "A0"), *(("replace", f"A{n}") for n in range(1, 8))]
    assert wrapped.evolution.rehearsed_gain().controls == 8
    assert len(client(clerk).prompts) == sum(one.usage.calls for one in episodes) + 8
    assert reasons(wrapped.evolution, "failure") == []


@pytest.mark.parametrize("how", ["seat", "tool", "reading"])
async def test_only_the_seat_at_fault_is_marked_down_and_taught_and_the_score_recovers(wrap, how):
    shop = Shop()
    members = [agent("greeter", "A complaint."), shop.clerk(), agent("writer", lambda m: f"We {m[-1].content}")]
    model = ScriptedModel(
        {"Whose mistake": {"seat": "clerk", "reason": "It refunded."}}, default={"add": [{"rule": RULE}]}
    )
    team, episodes = wrap(RoundRobinGroupChat(members, max_turns=3), model=model, policy=EAGER), []
    for order in ("A1", "A2", "A3", "A4"):
        with tagged(type="t"):
            result = await team.run(task=f"broken mug {order}")
        complaint = {
            "seat": {"seat": "clerk", "rule": RULE},
            "tool": {"expected_calls": replace(order)},
            "reading": {"comment": RULE, "by": "staff"},
        }[how]
        right = result.messages[-1].content == f"We replaced {order}"
        await team.feedback(result, score=right, **({} if right else complaint))
        await team.evolution.settle()
        await team.reset()
        episodes += team.evolution.episodes(1)
        if len(episodes) == 1:
            assert {holder.split("#")[0] for one in team.evolution.insights() for holder in one.holders} == {"clerk"}
    assert (episodes[0].blame.seats, episodes[0].credits) == (("clerk",), {"clerk#1": 0})
    assert [one.score for one in episodes] == [0, 1, 1, 1]
    assert any("Whose mistake" in asked[-1]["content"] for asked in model.calls) == (how == "reading")
    others = [prompt for one in (members[0], members[2]) for prompt in client(one).prompts]
    assert (RULE in str(others), "FunctionCall" in str(others), len(shop.runs)) == (False, False, 4)


@pytest.mark.parametrize(
    ("given", "valid"),
    [
        ({"seat": "cleric", "score": 0}, "clerk, writer"),
        ({"expected_calls": [{"name": "repair"}]}, "refund, replace"),
        ({"expected_calls": "replace it"}, "refund, replace"),
    ],
)
async def test_feedback_on_an_unknown_seat_or_tool_lists_the_valid_ones(wrap, given, valid):
    team = wrap(RoundRobinGroupChat([Shop().clerk(), agent("writer")], max_turns=2))
    result = await team.run(task="broken mug A1")
    with pytest.raises(FeedbackError, match=valid):
        await team.feedback(result, **given)
    assert team.evolution.episodes()[0].feedback is None


async def test_one_scopes_calls_never_reach_another(wrap):
    shop = Shop()
    clerk = shop.clerk()
    wrapped = wrap(clerk, policy=EAGER)
    for scope, order in [("ann", "ANN1"), ("bob", "BOB1"), (None, "ANY1"), ("ann", "ANN2")]:
        with tagged(scope=scope, type="t"):
            await rate(wrapped, f"broken mug {order}", **{"expected_calls": replace(order)} if scope else {"score": 0})
    assert [tool for tool, _ in shop.runs] == ["refund", "refund", "refund", "replace"]
    assert {sum(name in str(prompt) for name in ("ANN", "BOB", "ANY")) for prompt in client(clerk).prompts} == {1}


async def test_a_follow_up_teaches_without_the_end_of_the_turn_before(wrap):
    shop = Shop()
    clerk = shop.clerk(lambda m: "Which order?" if m[-1].content == "My mug is broken" else shop.reply(m))
    stop = TextMentionTermination("APPROVE")
    team = wrap(RoundRobinGroupChat([clerk, agent("critic", "APPROVE")], termination_condition=stop))
    for order in ("A1", "B2"):
        await team.run(task="My mug is broken")
        await rate(team, f"It is {order}", expected_calls=replace(order))
    assert shop.runs == [("refund", "A1"), ("replace", "B2")]
    example = team.evolution.insights("example")[0]
    assert ("My mug is broken" in example.task, "Which order?" in example.task) == (True, True)
    assert not example.task.startswith("APPROVE")


async def test_the_briefing_is_fixed_within_a_tool_loop_and_fresh_on_the_next_turn(wrap):
    def note() -> str:
        wrapped.evolution.add_insight(RULE)
        return "noted"

    a = agent("a", lambda m: call("note") if m[-1].content == "go" else "done", tools=[note], max_tool_iterations=2)
    wrapped = wrap(a)
    await wrapped.run(task="go")
    await wrapped.run(task="and now?")
    assert [RULE in str(prompt) for prompt in client(a).prompts] == [False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("pinned", [False, True])
async def test_a_lesson_is_shown_on_the_turn_after_a_greeting(wrap, pinned):
    a = agent("a")
    wrapped = wrap(a, model=ScriptedModel(default={"add": [{"rule": RULE}]}))
    await rate(wrapped, "My mug is broken", rule=RULE)
    if pinned:
        wrapped.evolution.pin_insight(wrapped.evolution.insights("lesson")[0].id)
    for question in (
        "My mug is broken",
        "The vase came broken",
        "The plate that I ordered last week arrived in pieces",
    ):
        await wrapped.run(task="Hi there")
        await wrapped.run(task=question)
        assert RULE in client(a).last[0]
        await wrapped.reset()


def no_system_role(reply):
    def checked(messages):
        if any(isinstance(message, SystemMessage) for message in messages):
            raise ValueError("System role not supported")
        return reply(messages)

    return checked


async def test_with_no_system_message_the_lesson_goes_in_the_first_user_message(wrap):
    shop = Shop()
    reply = no_system_role(
        lambda m: json.dumps({"add": [{"rule": RULE}]}) if "JSON" in m[-1].content else shop.reply(m)
    )
    clerk = shop.clerk(reply, system_message=None)
    wrapped = wrap(clerk)
    await rate(wrapped, "broken mug A1", rule=RULE)
    await wrapped.run(task="broken mug B2")
    (first,) = client(clerk).last
    assert (RULE in first, first.endswith("\n\nbroken mug B2"), shop.runs[-1]) == (True, True, ("replace", "B2"))
    assert RULE not in str(await wrapped.save_state())


@pytest.mark.parametrize(("system_role", "requests"), [(False, 2), (True, 3)])
async def test_our_own_calls_do_without_the_system_role_where_it_is_refused(system_role, requests):
    strict = Client(no_system_role(lambda messages: messages[0].content))
    model = as_model(strict, system_role)
    for _ in range(2):
        reply = await model([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}])
    assert (reply.text, len(strict.prompts)) == ("Be brief.\n\nWhy?", requests)


@pytest.mark.parametrize(("rounds", "shown"), [(1, [2]), (3, [1, 1])])
async def test_an_agent_with_one_round_of_calls_is_shown_them_in_one_reply(wrap, rounds, shown):
    clerk = Shop().clerk(max_tool_iterations=rounds)
    wrapped = wrap(clerk, policy=Policy(extends="adaptive", without=["proof"]))
    await rate(
        wrapped, "broken mug A1", expected_calls=[*replace("A1"), {"name": "refund", "arguments": {"order": "A1"}}]
    )
    seen = []
    client(clerk).reply = lambda messages: seen.extend(messages) or "Sorted."
    await wrapped.run(task="broken mug A2")
    refuse_unpaired(seen)
    assert [len(one.content) for one in seen if isinstance(one, AssistantMessage)] == shown


@pytest.mark.parametrize("kind", ["agent", "team", "agent in a tool"])
@pytest.mark.parametrize("next_scope", ["bob", None])
async def test_a_history_from_another_scope_is_never_stored_or_taught(wrap, tmp_path, kind, next_scope):
    def echo(messages):
        return f"noted {[m.content for m in messages if isinstance(m, UserMessage)][-1]}"

    original = {
        "agent": lambda: agent("a", echo),
        "team": lambda: RoundRobinGroupChat([agent("a", echo), agent("b", echo)], max_turns=2),
        "agent in a tool": lambda: agent(
            "a", lambda m: call("inner", task=f"find {m[-1].content}"), tools=[AgentTool(agent("inner", echo))]
        ),
    }[kind]()
    wrapped = wrap(original)
    with tagged(scope="ann"):
        await wrapped.run(task="my zebra is ill")
    with tagged(scope=next_scope):
        for text in ("opening hours?", "and Sundays?"):
            await wrapped.feedback(await wrapped.run(task=text), score=1)
    await wrapped.evolution.settle()
    assert wrapped.evolution.episodes()[-1].task.earlier == ("opening hours?",)
    assert wrapped.evolution.insights("example")
    wrapped.evolution.forget(scope="ann")
    wrapped.evolution.export_store(tmp_path / "e.json")
    assert "zebra" not in (tmp_path / "e.json").read_text()


async def test_a_seat_that_hears_a_tools_result_learns_an_example_only_from_a_correction(wrap):
    team = wrap(RoundRobinGroupChat([Shop().clerk(), agent("writer", "All done.")], max_turns=2))
    await rate(team, "broken mug A1", score=1)
    assert [one.holders for one in team.evolution.insights()] == [("clerk",)]
    await rate(team, "broken jug A2", seat="writer", expected="Refunded A2.")
    assert [one.answer for one in team.evolution.insights(holder="writer")] == ["Refunded A2."]


def routed():
    triage = agent("triage", call("transfer_to_clerk"), handoffs=["clerk"])
    return Swarm([triage, Shop().clerk()], max_turns=2)


async def test_a_handoff_is_no_search_and_is_not_blamed_for_a_corrected_answer(wrap):
    episode = await rate(
        wrap(routed(), model=ScriptedModel()), "broken mug A1", score=0, expected="A manager will phone."
    )
    assert episode.blame.seats == ("clerk",)


async def test_confirming_a_handoff_says_nothing_of_the_seat_that_took_over(wrap):
    team = wrap(routed())
    episode = await rate(team, "broken mug A1", expected_calls=[{"name": "transfer_to_clerk"}])
    holders = [one.holders for one in team.evolution.insights() if not one.is_route]
    assert (episode.credits, holders) == ({"triage#1": 1}, [("triage",)])


@pytest.mark.parametrize("has_tool", [True, False])
async def test_a_seat_isnt_marked_down_because_the_next_one_rewords_it(wrap, has_tool):
    def book() -> str:
        """Books it."""
        return "The train to Nantes is booked."

    wordings = iter([book(), "Your train is booked."])
    first = (
        agent("clerk", lambda _: [FunctionCall("1", "{}", "book")], tools=[book])
        if has_tool
        else agent("clerk", book())
    )
    team = wrap(RoundRobinGroupChat([first, agent("writer", lambda _: next(wordings))], max_turns=2))
    for _ in range(2):
        await team.feedback(await team.run(task="Get me to Nantes."), score=1)
        await team.evolution.settle()
        await team.reset()
    assert [one.credits["clerk#1"] for one in team.evolution.episodes()] == [1, 1]
