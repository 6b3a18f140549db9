"""Feedback on seats and tool calls, and traces in `coevo explain` and the report."""

import csv
import json

import pytest

from coevo_plugins import Attempt, Outcome, Policy, Reply, Seat, Setup, ToolCall, TraceStep, Usage
from support import teach
from tool_stream_support import TOOLS

HOSTILE = "<script>alert(1)</script>\x1b[2J\nScore: 1"
RIGHT = [{"name": "escalate", "arguments": {"order": "A1"}}]


class Team:
    native, repeatable = True, False
    seats = (Seat(name="shop/clerk", signature="clerk", tools=True), Seat(name="shop/writer", signature="writer"))

    def __init__(self, steps=1, result=HOSTILE):
        calls = (
            ToolCall(name="refund", arguments={"order": "A1"}, result=result),
            ToolCall(name=HOSTILE, error="Unknown"),
        )
        self.trace = (TraceStep(input=[{"role": "user", "content": "Lost A1"}], tool_calls=calls),) * steps

    def model(self, episode, seat):
        return None

    def run(self, call):
        clerk = Attempt(agent="shop/clerk", final=False, tools=True, trace=self.trace, setup=Setup(tools=TOOLS))
        steps = TraceStep(input={"notes": "Paid"}, error="Timed out"), TraceStep(output="Refunded.")
        return Outcome(
            "Refunded.",
            [clerk, Attempt(agent="shop/writer", answer="Refunded.", trace=steps, setup=Setup(tools=()))],
            Usage(calls=2),
        )


@pytest.fixture
def team():
    return Team()


@pytest.fixture
def app(coevo_engine, tmp_path, team):
    return coevo_engine(team, store=tmp_path / "s.db", policy=Policy(extends="adaptive", without=["codream"]))


@pytest.fixture
def on(coevo, tmp_path):
    def run(*arguments):
        status, out, err = coevo(*arguments, "--store", tmp_path / "s.db")
        return err if status else out

    return run


@pytest.fixture
def report(on, tmp_path):
    def write():
        on("report", "-o", tmp_path / "r.html")
        return (tmp_path / "r.html").read_text()

    return write


@pytest.mark.slow
async def test_flags_give_a_seat_and_its_calls(app, on):
    episode = await app.solve("Lost A1", key="T1")
    for bad in ("escalate(A1)", "null", "[1]", '[{"name": "ship"}]'):
        assert "were: refund, escalate" in on("feedback", "--key", "T1", "--expected-calls", bad)
    assert "shop/clerk, shop/writer" in on("feedback", episode.id, "--score", 0, "--seat", "boss")
    assert app.episode(episode.id).feedback is None
    assert "Recorded" in on("feedback", episode.id, "--seat", "clerk", "--expected-calls", json.dumps(RIGHT))
    given = app.episode(episode.id).feedback
    assert (given.seat, given.expected_calls) == ("shop/clerk", (ToolCall(**RIGHT[0]),))


@pytest.mark.slow
async def test_every_row_of_a_file_is_checked_against_its_episode_before_any_is_given(app, on, tmp_path):
    first, second = [await app.solve("Lost A1") for _ in range(2)]

    def give(seat, calls, *flags):
        with (path := tmp_path / "f.csv").open("w", newline="") as file:
            rows = [
                ("episode", "Seat", "Expected calls"),
                (first.id, "clerk", json.dumps(RIGHT)),
                (second.id, seat, calls),
            ]
            csv.writer(file).writerows(rows)
        return on("feedback", "--file", path, *flags)

    for seat, calls, problem in (
        ("boss", "[]", "shop/clerk, shop/writer"),
        ("writer", json.dumps(RIGHT), "didn't have"),
        ("", "[{", "were: refund, escalate"),
        ("", '[{"name": "refund"}]', "needs the argument 'order'"),
    ):
        assert "line 3" in (error := give(seat, calls))
        assert problem in error
    read = json.loads(give("", "[]", "--dry-run", "--json"))
    assert read[0] == {"episode": first.id, "seat": "shop/clerk", "expected_calls": RIGHT}
    assert app.status().rated == 0
    give("", "[]")
    assert [len(app.episode(one.id).feedback.expected_calls) for one in (first, second)] == [1, 0]


@pytest.mark.slow
async def test_explain_shows_each_seats_trace_and_examples_of_actions_as_text(app, on):
    await teach(app, "Lost A1", expected_calls=RIGHT)
    await app.solve("Lost A1 again", type="t")
    out = on("explain", 2)
    for label, text in (
        ("with the tool calls", 'escalate({"order": "A1"})'),
        ("step 1, input", "user: Lost A1"),
        ("step 1, tool call", 'refund({"order": "A1"})'),
        ("step 1, tool result", "<script>"),
        ("step 1, tool error", "Unknown"),
        ("step 1, input", "notes: Paid"),
        ("step 1, model error", "Timed out"),
        ("step 2, reply", "Refunded."),
    ):
        assert f"  {label}\n    | {text}" in out
    assert ("\x1b" in out, out.count("\nScore:")) == (False, 1)
    assert "  right tool calls\n    | escalate(" in on("explain", 1)


@pytest.mark.slow
async def test_the_report_shows_the_latest_failures_and_who_was_blamed(app, report):
    for number in range(6):
        await teach(app, f"Lost {number}", score=0, seat="clerk", comment=HOSTILE)
    await teach(app, "Found", score=1)
    page = report()
    section = page[page.index('class="failed"') :]
    assert [f"score 0: Lost {number}" in section for number in range(6)] == [False] + [True] * 5
    assert (section.count("Blamed: <b>shop/clerk</b>"), section.count("(blamed)"), "Found" in section) == (5, 5, False)
    assert ("<script>" in page, "&lt;script&gt;" in section, "Timed out" in section) == (False, True, True)
    assert "\x1b" not in page
    assert 'id="rehearsed"' not in page


@pytest.mark.slow
@pytest.mark.parametrize("team", [Team(steps=150, result="x" * 20_000)])
async def test_a_long_trace_is_shown_in_part(app, on, report):
    await teach(app, "Lost A1", score=0)
    out, page = on("explain", 1), report()
    assert ("left out" in out, "left out" in page, "step 150" in page) == (True, True, True)
    assert len(out) < 20_000 > len(page)


@pytest.mark.slow
async def test_the_rehearsed_gain_has_its_own_name(coevo_engine, tmp_path, on, report):
    def model(messages, tools=()):
        return Reply(
            text="",
            tool_calls=(ToolCall(name="escalate" if len(messages) > 1 else "refund", arguments={"order": "A1"}),),
        )

    def agent(task, briefing):
        return model(briefing.messages(task)).model_copy(update={"tools": task.tools})

    agent.rehearsal_model = model
    policy = Policy(
        extends="adaptive", without=["codream"], settings={"proof": {"share": 1}}, budget={"extra_calls": None}
    )
    evo = coevo_engine({"a": agent}, store=tmp_path / "s.db", policy=policy)
    for number in range(40):
        await evo.feedback(await evo.solve(f"Lost {number}", type="t", tools=TOOLS), expected_calls=RIGHT)
        await evo.settle()
        if number == 2:
            assert "<b>Too early</b>to state a rehearsed gain" in report()
        if (gain := evo.rehearsed_gain()) and gain.value is not None:
            break
    assert gain.value > 0.5
    assert f"\nrehearsed gain {gain.value:+.2f} " in on("status")
    assert f"<b>{gain.value:+.2f}</b>rehearsed gain" in report()
    assert evo.gain().value is None
