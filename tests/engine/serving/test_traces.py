import json
import re
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coevo_plugins import Reply, Score, SetupError, ToolCall, hookimpl, shorten
from coevo_plugins.records import limits
from support import Advice, Clerk, teach
from tool_support import PROMPT, TOOLS, Desk, calls


def exported(evo, tmp_path):
    evo.export_store(tmp_path / "e.json")
    return (tmp_path / "e.json").read_text()


async def test_a_trace_has_each_call_and_result_in_order_and_no_briefing(coevo_engine):
    evo = coevo_engine({"desk": Desk("look_up", "refund")}, plugins=[Advice("Smile at people.")])
    await teach(evo, "Broken lamp A1", score=1)
    (attempt,) = evo.episode((await evo.solve("Broken vase B2", type="t", instructions="It is May.")).id).attempts
    assert [(step.input, step.output, step.continues) for step in attempt.trace] == [
        ([{"role": "user", "content": "Broken vase B2"}], None, False),
        (None, None, True),
        (None, "Done: refund done", True),
    ]
    assert [(one.name, one.arguments, one.result) for one in attempt.tool_calls] == [
        ("look_up", {"order": "B2"}, "look_up done"),
        ("refund", {"order": "B2"}, "refund done"),
    ]
    assert (attempt.setup.instructions, [tool.as_openai() for tool in attempt.tools_offered]) == (PROMPT, TOOLS)
    assert (len(attempt.insights), attempt.usage.calls) == (2, 3)


async def test_a_setup_is_stored_once_and_goes_with_its_last_episode(any_store, coevo_engine, tmp_path):
    evo = coevo_engine({"desk": Desk()}, store=any_store)
    episodes = [await teach(evo, f"Broken lamp A{n}", score=0) for n in range(2)]
    assert exported(evo, tmp_path).count(PROMPT) == 1
    evo.forget(episodes[0])
    assert evo.episode(episodes[1].id).attempts[0].setup.instructions == PROMPT
    evo.forget(episodes[1])
    assert PROMPT not in exported(evo, tmp_path)


async def test_traces_are_redacted_before_they_are_cut(coevo_engine, tmp_path):
    @hookimpl
    def coevo_redact(text):
        return re.sub(r"\bZ9\b|ann\S{40}@example.com|shop's", "[x]", text)

    desk, address = Desk(), f"ann{'q' * 40}@example.com"
    desk.result = lambda *_: f"{'a ' * (limits.TRACE_VALUE_CHARS // 4 - 10)}{address} {'b ' * 3_000_000}"[:60_000]
    evo = coevo_engine({"desk": lambda *given: desk(*given).model_copy(update={"text": "ok"})}, plugins=[coevo_redact])
    step = (await teach(evo, "Broken lamp Z9", expected_calls=calls("Z9", "escalate"))).attempts[0].trace[0]
    assert step.shortened
    assert len(step.tool_calls[0].result) <= limits.TRACE_VALUE_CHARS
    assert not re.search(r"\bZ9\b(?![+/=])|annq|shop's", exported(evo, tmp_path))


async def test_a_long_loop_with_huge_results_is_recorded_within_the_limits(coevo_engine):
    def agent(task, briefing):
        turn = [
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "read", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "c", "content": "x" * 100_000},
        ]
        return Reply(text="ok", messages=[*briefing.messages(task), *turn * 300])

    evo = coevo_engine(agent)
    trace = evo.episode((await evo.solve("go")).id).attempts[0].trace
    assert (len(trace), trace[-1].output, trace[-1].rehearsable) == (limits.TRACE_STEPS, "ok", False)
    assert sum(len(step.model_dump_json()) for step in trace) < limits.TRACE_CHARS


def test_a_privacy_switch_that_is_no_bool_is_refused(coevo_engine):
    with pytest.raises(SetupError, match="True or False"):
        coevo_engine(traces="false")


async def test_with_traces_off_none_is_stored_and_corrections_still_teach(coevo_engine, tmp_path):
    desk = Desk("look_up", "refund")
    evo = coevo_engine({"desk": desk}, traces=False)
    episode = await teach(evo, "Broken lamp A1", score=0, expected_calls=calls("A1", "escalate"))
    await evo.solve("Broken lamp B2", type="t")
    assert (episode.attempts[0].trace, desk.ran[-1]) == ((), ("escalate", "B2"))
    assert "look_up" not in exported(evo, tmp_path)


@pytest.mark.parametrize("tag", ["c", None])
async def test_forgetting_the_first_of_many_turns_takes_every_trace_that_holds_it(coevo_engine, tmp_path, tag):
    history = []

    def agent(task, briefing):
        history.extend([{"role": "user", "content": task.text}, {"role": "assistant", "content": "ok"}])
        return Reply(text="ok", messages=list(history))

    evo = coevo_engine(agent)
    turns = [await evo.solve(f"turn {n or 'zebra'}", conversation=tag) for n in range(25)]
    assert "zebra" in str(evo.episode(turns[-1].id).attempts[0].trace)
    evo.forget(turns[0])
    assert ("zebra" in exported(evo, tmp_path), len(evo.episodes())) == (False, 0 if tag else 24)


async def test_a_scorers_comments_are_redacted(coevo_engine, tmp_path):
    @hookimpl
    def coevo_redact(text):
        return text.replace("ann@example.com", "[email]")

    said = Score(value=0, comment="Write to ann@example.com")
    evo = coevo_engine(
        {"a": Clerk()}, plugins=[coevo_redact], scorer=lambda *_: said.model_copy(update={"seats": {"a": said}})
    )
    episode = await teach(evo, "hello", expected="hi")
    assert (episode.seat_scores["a"].comment, "ann@" in exported(evo, tmp_path)) == ("Write to [email]", False)


@pytest.mark.parametrize(
    "messages", [[{"role": "assistant", "tool_calls": ["odd"]}], [7, None], [{"role": "user", "content": "\ud83d"}]]
)
async def test_odd_messages_never_cost_the_answer_or_the_episode(coevo_engine, messages):
    evo = coevo_engine({"a": lambda task, briefing: Reply(text="fine", messages=messages)})
    assert (await teach(evo, "hello", score=1)).answer == "fine"


async def test_a_function_that_hides_its_calls_is_not_scored_as_making_none(coevo_engine):
    assert (await teach(coevo_engine({"a": Clerk()}), "Lamp A1", expected_calls=calls("A1", "refund"))).score is None


async def test_unreadable_arguments_are_a_failed_call(coevo_engine):
    asked = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "refund", "arguments": "{oops"}}]}
    evo = coevo_engine({"a": lambda task, briefing: Reply(text="sorry", messages=[*briefing.messages(task), asked])})
    (call,) = (await evo.solve("go")).attempts[0].tool_calls
    assert (call.name, "{oops" in call.error) == ("refund", True)


def chunks(task, briefing):
    yield "a"


async def async_chunks(task, briefing):
    yield "a"


@pytest.mark.parametrize("agent", [chunks, async_chunks, lambda task, briefing: async_chunks(task, briefing)])
async def test_a_generator_is_refused_and_never_learned(coevo_engine, agent):
    with pytest.raises(SetupError, match="is a generator"):
        await coevo_engine({"a": agent}).solve("go")


@pytest.mark.parametrize(
    "fields",
    [
        {"input": {"x": np.arange(3)}},
        {"input": [np.zeros((2, 2)), np.float32(1)]},
        {"instructions": "half an emoji \ud83d"},
        {"scope": uuid.UUID(int=7), "key": uuid.UUID(int=8), "conversation": uuid.UUID(int=9)},
    ],
)
async def test_values_that_applications_really_pass_work(coevo_engine, fields):
    evo = coevo_engine({"a": Clerk()})
    await evo.feedback(await evo.solve("hello", **fields), expected="hi", scope=fields.get("scope"))
    await evo.settle()
    assert (await evo.solve("hello", **fields)).answer == "hi"


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ({"name": "f", "args": {"a": "X", "n": 2.0, "b": None}}, True),
        ({"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"n": 2, "a": "x"}'}}, True),
        ({"name": "F", "arguments": {"a": "x", "n": 2}}, False),
        ({"name": "f", "arguments": {"a": "x", "n": "2"}}, False),
        ({"name": "f", "arguments": {"a": "x"}}, False),
    ],
)
def test_which_calls_match(other, same):
    assert ToolCall(name="f", arguments={"a": "x", "n": 2}).matches(ToolCall.model_validate(other)) == same


VALUES = st.recursive(
    st.none() | st.integers(0, 99) | st.integers(0, 3000).map("x".__mul__),
    lambda inner: st.lists(inner, max_size=40) | st.dictionaries(st.text("abc", max_size=6), inner, max_size=12),
    max_leaves=60,
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None)
@given(VALUES, st.integers(500, 4000))
def test_a_shortened_value_keeps_its_shape_and_about_fits(value, limit):
    short = shorten(value, limit)
    assert type(short) is type(value)
    assert len(json.dumps(short, separators=(",", ":"))) <= 2 * limit
    assert short == value or len(json.dumps(value)) > limit
