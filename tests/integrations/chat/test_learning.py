import json

import pytest

from chat_support import PROMPT, Desk, Rehearses, rate
from coevo_plugins import FeedbackError, hookimpl
from provider_support import call, text_of

RIGHT = [{"name": "refund", "arguments": {"order": "RIGHT"}}]


async def test_a_trace_has_each_call_its_result_and_the_setup(framework, provider, engine):
    provider.reply = desk = Desk()
    await framework.ask(framework.wrapped(evolution := engine(), desk.refund), "refund A1")
    (episode,) = evolution.episodes()
    (attempt,) = episode.attempts
    first, second = attempt.trace
    assert (episode.answer, episode.usage.calls, episode.usage.tokens) == ("Done.", 2, 20)
    assert (attempt.agent, attempt.setup.instructions) == ("desk", PROMPT)
    assert [(one.name, one.description) for one in attempt.setup.tools] == [("refund", "Refund an order.")]
    assert first.input == [{"role": "user", "content": "refund A1"}]
    assert [(one.arguments, one.result) for one in first.tool_calls] == [({"order": "A1"}, "refunded A1")]
    assert (second.input, second.continues, second.output) == (None, True, "Done.")


async def test_a_rule_is_shown_and_corrected_calls_become_an_example(framework, provider, engine):
    provider.reply = desk = Desk()
    agent = framework.wrapped(engine(), desk.refund)
    result = await framework.ask(agent, "refund A1")
    with pytest.raises(FeedbackError, match="refund"):
        await rate(agent, result, expected_calls=[{"name": "refnud", "arguments": {}}])
    await rate(agent, result, rule="Always write order ids in capitals.", expected_calls=RIGHT)
    await framework.ask(agent, "refund B2")
    system, *chat = provider.requests[-2]["messages"]
    assert "1. Always write order ids in capitals." in text_of(system)
    assert json.loads(chat[1]["tool_calls"][0]["function"]["arguments"]) == {"order": "RIGHT"}
    assert desk.runs == ["A1", "B2"]


@pytest.mark.parametrize("made", ["refund", "invented"])
async def test_a_rehearsal_is_the_served_request_with_another_briefing_and_runs_no_tool(
    framework, provider, engine, made
):
    provider.reply = desk = Desk()
    agent = framework.wrapped(engine(plugins=[rehearses := Rehearses()]), desk.refund)
    result = await framework.ask(agent, "refund A1")
    provider.reply = lambda messages: call(made, order="OTHER")
    await rate(agent, result, score=0)
    served, (again,) = provider.requests[0], [one for one in provider.requests if "tried-rule" in json.dumps(one)]
    assert again | {"messages": again["messages"][1:]} == served | {"messages": served["messages"][1:]}
    assert [(one.name, one.arguments) for one in rehearses.seen[0].tool_calls] == [(made, {"order": "OTHER"})]
    assert desk.runs == ["A1"]


@pytest.mark.slow
async def test_feedback_on_a_follow_up_keeps_what_came_before(framework, provider, engine):
    agent = framework.wrapped(evolution := engine())
    await framework.ask(agent, "Book a table for two", "thread")
    await rate(agent, await framework.ask(agent, "On Friday", "thread"), expected="Booked for Friday.")
    assert {one.task.earlier for one in evolution.episodes()} == {(), ("Book a table for two",)}
    (example,) = evolution.insights(kind="example")
    assert "table for two" in example.task


async def test_learning_calls_the_agents_model_without_its_prompt_or_tools(framework, provider, engine):
    class Asks:
        @hookimpl
        async def coevo_propose_insights(self, ctx, episode):
            heard.append(await ctx.ask("own-question"))

    provider.reply, heard = lambda messages: "fine", []
    agent = framework.wrapped(engine(plugins=[Asks()]), Desk().refund)
    await rate(agent, await framework.ask(agent, "hello"), score=1)
    (own,) = [one for one in provider.requests if "own-question" in json.dumps(one)]
    assert (heard, len(own["messages"]), own.get("tools")) == (["fine"], 1, None)


async def test_a_recalled_answer_calls_no_model_and_says_so(framework, provider, engine):
    class Recalls:
        @hookimpl
        def coevo_recall(self, task):
            return "known"

    agent = framework.wrapped(evolution := engine(plugins=[Recalls()]))
    result = await framework.ask(agent, "hello", "thread")
    assert (framework.text(result), framework.recalled(result)) == ("known", True)
    assert "".join([framework.token(item) async for item in framework.stream(agent, "hello")]) == "known"
    assert (provider.requests, [one.recalled for one in evolution.episodes()]) == ([], [True, True])
    assert "known" in framework.saved()


async def test_an_evolution_takes_the_plain_agent(wrapping, provider, engine):
    provider.reply = desk = Desk()
    episode = await engine(agents=wrapping.build(desk.refund)).solve("refund A1")
    assert (episode.answer, wrapping.text(episode.result), desk.runs) == ("Done.", "Done.", ["A1"])


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("approved", [False, True])
async def test_a_call_is_taught_only_if_the_reviewer_let_it_run(framework, provider, engine, restarted, approved):
    provider.reply = desk = Desk()
    agent = framework.wrapped(evolution := engine(), desk.refund, approve=True)
    paused = await framework.ask(agent, "refund A1", "thread")
    agent = framework.wrapped(evolution, desk.refund, approve=True) if restarted else agent
    await rate(agent, await framework.approve(agent, paused, "thread", approved), score=1)
    assert [one.tool_calls[0].name for one in evolution.insights(kind="example")] == ["refund"] * approved


async def test_a_rule_that_is_given_during_a_pause_is_in_the_resumed_request(framework, provider, engine):
    provider.reply = desk = Desk()
    agent = framework.wrapped(evolution := engine(), desk.refund, approve=True)
    paused = await framework.ask(agent, "refund A1", "thread")
    evolution.add_insight("Be kind.")
    provider.reply = lambda messages: "Done."
    await framework.approve(agent, paused, "thread")
    before, after = (one["messages"] for one in provider.requests)
    assert (after[: len(before)], "Be kind." in text_of(after[-1])) == (before, True)
