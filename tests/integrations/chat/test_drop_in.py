"""What each framework could do before, it can still do."""

import json

import pytest
from pydantic import BaseModel

from chat_support import PROMPT, Desk, Teaches, Votes, rate
from coevo_plugins import SetupError, tagged
from provider_support import TOO_LONG, call, text_of
from support import Raw


class Ticket(BaseModel):
    """Where a ticket goes."""

    queue: str


def answers_with(provider, queue):
    """In whichever way the request asks for a schema."""
    as_tool = lambda: "response_format" not in provider.requests[-1]  # noqa: E731
    return lambda messages: call("Ticket", queue=queue) if as_tool() else json.dumps({"queue": queue})


async def test_with_nothing_learned_every_request_is_the_plain_agents(framework, provider, engine):
    provider.reply = desk = Desk()
    for agent in (framework.build(desk.refund), framework.wrapped(engine(), desk.refund)):
        await framework.ask(agent, "refund A1")
    plain, wrapped = (json.dumps(one) for one in (provider.requests[:2], provider.requests[2:]))
    assert plain.replace("call_0", "call_2") == wrapped


async def test_each_call_of_a_tool_loop_is_briefed_once_and_nothing_is_saved(framework, provider, engine):
    provider.reply = desk = Desk()
    agent = framework.wrapped(engine(plugins=[Teaches()]), desk.refund)
    for order in ("A1", "B2"):
        await framework.ask(agent, f"refund {order}", "thread")
    assert desk.runs == ["A1", "B2"]
    for request in provider.requests:
        system, *chat = request["messages"]
        assert text_of(system).startswith(PROMPT)
        assert [json.dumps(request).count(one) for one in ("shown-rule", "shown-task", "shown-order")] == [1, 1, 1]
        assert text_of(chat[0]) == "shown-task"
    assert "refund B2" in framework.saved()
    assert "shown-" not in framework.saved()


async def test_a_stream_comes_in_pieces_without_the_check(framework, provider, engine):
    provider.reply = lambda messages: "<check>Rule 1 applies.</check>\nIt is refunded."
    agent = framework.wrapped(evolution := engine(plugins=[Teaches("Rule 1.")]))
    tokens = [framework.token(item) async for item in framework.stream(agent, "refund", "thread")]
    assert "<check>Rule 1.</check>" in provider.last
    assert "".join(tokens) == "It is refunded."
    assert len(list(filter(None, tokens))) > 3
    assert framework.text(await framework.ask(agent, "again", "thread")) == "It is refunded."
    assert "Rule 1" not in framework.saved()
    assert [(one.answer, one.usage.tokens) for one in evolution.episodes()] == [("It is refunded.", 10)] * 2


@pytest.mark.slow
async def test_a_reply_that_is_only_a_check_is_asked_again(framework, provider, engine):
    provider.reply = lambda messages: "<check>Hm.</check>" if "<check>" in json.dumps(messages) else "Refunded."
    agent = framework.wrapped(engine(plugins=[Teaches("Rule 1.")]))
    assert framework.text(await framework.ask(agent, "refund")) == "Refunded."
    assert "".join([framework.token(item) async for item in framework.stream(agent, "refund")]) == "Refunded."


async def test_a_streamed_token_takes_feedback_in_the_scope_that_started_the_stream(wrapping, engine):
    agent = wrapping.wrapped(evolution := engine())
    with tagged(scope="acme"):
        stream = wrapping.stream(agent, "hello")
    first, *_ = [item async for item in stream]
    await rate(agent, first, score=1)
    assert [(one.task.scope, one.score) for one in evolution.episodes()] == [("acme", 1)]


async def test_a_stream_that_is_closed_early_is_no_episode(wrapping, provider, engine):
    provider.reply = lambda messages: "word " * 50
    stream = wrapping.stream(agent := wrapping.wrapped(evolution := engine()), "hello")
    await anext(aiter(stream))
    await (stream.aclose if hasattr(stream, "aclose") else stream.close)()
    await evolution.settle()
    assert not evolution.episodes()
    assert evolution.events("abandoned")
    assert wrapping.text(await wrapping.ask(agent, "hello")).startswith("word")


async def test_a_stream_that_overflows_is_asked_again_without_the_briefing(framework, provider, engine):
    provider.reply = lambda messages: TOO_LONG if "shown-" in json.dumps(messages) else "It fits."
    agent = framework.wrapped(engine(plugins=[Teaches()]))
    assert "".join([framework.token(item) async for item in framework.stream(agent, "hello")]) == "It fits."


async def test_an_outage_raises_what_the_plain_agent_raises(framework, provider, engine):
    provider.reply = lambda messages: Raw(401, json.dumps({"error": {"message": "No such key."}}))
    raised = []
    for agent in (framework.build(), framework.wrapped(evolution := engine(plugins=[Teaches()]))):
        with pytest.raises(Exception, match="No such key") as caught:
            await framework.ask(agent, "hello")
        raised.append(caught.type)
    assert raised[0] is raised[1]
    assert len(provider.requests) == 2
    assert not evolution.episodes()


@pytest.mark.slow
async def test_structured_output_is_kept_scored_and_shown_as_an_example(framework, provider, engine):
    provider.reply = answers_with(provider, "billing")
    agent = framework.wrapped(evolution := engine(), schema=Ticket)
    result = await framework.ask(agent, "my parcel is lost")
    assert framework.value(result) == Ticket(queue="billing")
    await rate(agent, result, expected=Ticket(queue="shipping"))
    (episode,) = evolution.episodes()
    assert (episode.answer, episode.score, episode.attempts[0].tool_calls) == ({"queue": "billing"}, 0, [])
    await framework.ask(agent, "my parcel is lost again")
    assert "shipping" in provider.last


@pytest.mark.parametrize("restarted", [False, True])
async def test_a_run_that_pauses_for_approval_is_one_task_with_all_its_calls(framework, provider, engine, restarted):
    provider.reply = desk = Desk()
    agent = framework.wrapped(evolution := engine(plugins=[Teaches()]), desk.refund, approve=True)
    paused = await framework.ask(agent, "refund A1", "thread")
    assert desk.runs == []
    agent = framework.wrapped(evolution, desk.refund, approve=True) if restarted else agent
    result = await framework.approve(agent, paused, "thread")
    assert (desk.runs, framework.text(result)) == (["A1"], "Done.")
    assert "shown-rule" in provider.last
    await rate(agent, result, expected_calls=[{"name": "refund", "arguments": {"order": "A1"}}])
    (rated,) = [one for one in evolution.episodes() if one.score is not None]
    assert (rated.task.text, rated.task.earlier, rated.score) == ("refund A1", (), 1)
    assert [one.result for one in rated.attempts[0].tool_calls] == ["refunded A1"]


async def test_a_call_that_waits_for_approval_can_be_corrected(framework, provider, engine):
    provider.reply = desk = Desk()
    agent = framework.wrapped(engine(), desk.refund, approve=True)
    paused = await framework.ask(agent, "refund A1", "thread")
    await rate(agent, paused, expected_calls=[{"name": "refund", "arguments": {"order": "RIGHT"}}])
    await framework.ask(agent, "refund A2", "other")
    assert "RIGHT" in provider.last
    assert desk.runs == []


async def test_a_pool_shares_a_thread_and_an_approval_goes_to_the_member_that_asked(wrapping, provider, engine):
    provider.reply, desks = Desk(), [Desk(), Desk()]
    members = [
        wrapping.build(one.refund, name=f"d{at}", prompt=f"I am {at}", approve=True) for at, one in enumerate(desks)
    ]
    pool = wrapping.wrap(members, evolution=engine(seed=0))
    for thread in range(8):
        paused = await wrapping.ask(pool, f"refund {thread}", f"t{thread}")
        asker = int(text_of(provider.requests[-1]["messages"][0])[5])
        assert wrapping.text(await wrapping.approve(pool, paused, f"t{thread}")) == "Done."
        assert desks[asker].runs[-1] == str(thread)
    assert all(one.runs for one in desks)
    assert sum(len(one.runs) for one in desks) == 8


async def test_where_several_members_compete_the_thread_and_the_stream_get_one_answer(wrapping, provider, engine):
    provider.reply = lambda messages: "blue" if "odd" in text_of(messages[0]) else "green"
    members = [wrapping.build(name=name, prompt=name) for name in ("odd", "usual", "common")]
    pool = wrapping.wrap(members, evolution=(evolution := engine(plugins=[Votes()])))
    assert "".join([wrapping.token(item) async for item in wrapping.stream(pool, "Which?", "thread")]) == "green"
    assert (len(provider.requests), len(evolution.episodes())) == (3, 1)
    await wrapping.ask(pool, "Sure?", "thread")
    assert [text_of(one) for one in provider.requests[-1]["messages"][1:]] == ["Which?", "green", "Sure?"]


@pytest.mark.slow
def test_what_cannot_be_wrapped_is_refused_with_advice(wrapping, engine):
    wrapped = wrapping.wrapped(engine())
    refusals = {
        "already wrapped": wrapped,
        "empty list": [],
        "apart by name": [wrapping.build(), wrapping.build()],
        "coevo_plugins.Evolution": print,
    }
    for message, given in refusals.items():
        with pytest.raises(SetupError, match=message):
            wrapping.wrap(given, evolution=engine())
    with pytest.raises(SetupError, match="Did you mean"):
        wrapping.wrap(wrapping.build(), stor=":memory:")
    with pytest.raises(SetupError, match="not a seat"):
        wrapping.wrap(wrapping.build(), evolution=engine(), answer="nobody")
