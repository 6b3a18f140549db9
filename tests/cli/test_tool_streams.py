import csv
import json
import pickle

import openpyxl
import pytest

from coevo_plugins import Attempt, Evolution, Run, Setup, Tool, ToolCall, TraceStep
from coevo_plugins.streams import scoring
from coevo_plugins.streams.reader import Item, read_stream
from tool_stream_support import TOOLS, copy_last_call, rows, write


@pytest.fixture
def stream(tmp_path, server):
    server.reply = copy_last_call
    return write(tmp_path / "tasks.jsonl", rows(4))


def given(tmp_path):
    with Evolution(store=tmp_path / "s.db", policy="none", learning="off") as evolution:
        return [
            evolution.episode(number).feedback.model_dump(exclude_defaults=True, exclude={"comment_by"})
            for number in (1, 2)
        ]


@pytest.mark.slow
def test_a_model_is_offered_the_tools_and_learns_from_the_right_calls(run, server, tmp_path):
    facts = run()
    assert (facts["score"], facts["examples"], facts["failures"], facts["serving"]["calls"]) == (0.75, 4, 0, 4)
    first = server.requests[0]
    assert (first["tools"], first["max_tokens"]) == (TOOLS, 512)
    assert first["messages"] == [
        {"role": "system", "content": "Use one tool."},
        {"role": "user", "content": "The parcel never came for order A0"},
    ]
    assert [set(one) for one in given(tmp_path)] == [{"score", "expected_calls"}] * 2
    assert "manager" not in json.dumps(server.requests)
    asked = len(server.requests)
    assert (run()["resumed"], run()["score"], len(server.requests)) == (4, 0.75, asked)


@pytest.mark.slow
def test_the_summary_shows_the_rehearsed_gain(coevo, stream, server, tmp_path):
    write(stream, rows(16))
    command = "run", stream, "--store", tmp_path / "s.db", "--model", "m", "--base-url", server.url
    assert "\nrehearsed gain  " in coevo(*command)[1]
    assert json.loads(coevo(*command, "--json")[1])["rehearsed_gain"]["controls"] > 0
    unbriefed = [one for one in server.requests[1:] if len(one["messages"]) == 2 and one.get("tools") == TOOLS]
    assert unbriefed


@pytest.mark.slow
def test_score_feedback_gives_no_calls(run, tmp_path):
    assert run("--feedback", "score")["score"] == 0
    assert given(tmp_path) == [{"score": 0}] * 2


@pytest.mark.slow
def test_comment_feedback_comes_only_after_a_failure(run, server, tmp_path):
    run("--feedback", "comment")
    failed, passed = given(tmp_path)
    assert (failed["comment"], failed["expected_calls"][0]["name"]) == ("Lost parcels go to a manager.", "escalate")
    assert passed == {"score": 1}
    assert "manager" not in json.dumps(server.requests[0])


def test_comment_feedback_works_on_a_stream_without_tools(run, stream, server, tmp_path):
    server.reply = lambda messages: "yes"
    write(stream, [{"text": f"Is it {word}?", "expected": word, "comment": "Say no."} for word in ("no", "yes")])
    run("--feedback", "comment")
    assert given(tmp_path) == [{"score": 0, "expected": "no", "comment": "Say no."}, {"score": 1}]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_cells_hold_json_text(stream, tmp_path, suffix):
    table = [list(rows(1)[0]), *([v if isinstance(v, str) else json.dumps(v) for v in r.values()] for r in rows(4))]
    path = tmp_path / f"tasks.{suffix}"
    if suffix == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(table)
    else:
        book = openpyxl.Workbook()
        for line in table:
            book.active.append(line)
        book.save(path)
    assert [item.as_row() for item in read_stream(path)] == rows(4)
    assert pickle.loads(pickle.dumps(read_stream(path))) == read_stream(path)  # as Ray sends them


def test_a_dry_run_prints_the_rows_as_they_were_read(run, server):
    assert (run("--dry-run")["read"], server.requests) == (rows(4), [])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"tools": "refund, escalate"}, "this is not JSON"),
        ({"tools": ["refund"]}, "tools takes a list"),
        ({"tools": [{"type": "web_search"}]}, "malformed"),
        ({"tools": TOOLS * 2}, "two tools are called 'refund'"),
        ({"tools": None}, 'no "tools"'),
        ({"expected_calls": "escalate(A1)"}, "not JSON"),
        ({"expected_calls": "null"}, "Write []"),
        ({"expected_calls": None}, "Write []"),
        ({"expected_calls": [{"name": "refund", "arguments": "{"}]}, "malformed"),
        ({"expected_calls": [{"name": "ship"}]}, "doesn't offer. Its tools are: refund, escalate"),
        ({"expected_calls": [{"name": "refund", "arguments": {"id": 1}}]}, "has no argument 'id'"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_before_any_model_call(run, stream, server, change, problem):
    write(stream, [*rows(1), rows(2)[1] | change])
    error = " ".join(run().split())
    assert problem in error
    assert "line 2" in error.lower()
    assert server.requests == []


def test_a_local_model_cannot_be_given_tools(run, server):
    assert "local:nothing can't be given any" in run("--model", "local:nothing")
    assert server.requests == []


def test_the_calls_scorer_reads_the_trace_of_every_seat():
    def call(name, order="A1"):
        return ToolCall(name=name, arguments={"order": order})

    def score(wanted, *seats):
        setup = Setup(tools=(Tool(name="transfer", handoff=True),))
        attempts = [Attempt(agent="a", setup=setup, trace=(TraceStep(tool_calls=made),)) for made in seats]
        run = Run(number=0, profile="a", step="answer", answer="Done.", attempts=attempts)
        return scoring.score_run(scoring.calls, Item(text="", line=1, expected_calls=wanted), run)

    both = [call("find"), call("refund")]
    assert score(both, [call("refund", "a1"), call("transfer")], [call("find")]) == 1
    assert score([], []) == 1
    assert score(both, [call("find")]) == score(both, [*both, call("find")]) == 0
    assert score([call("find")], [call("Find")]) == score([call("find")], [call("find", "A2")]) == 0
    assert score([call("transfer")], []) == 0


AGENT = """
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient

def refund(order: str) -> str:
    return "Refunded."

def escalate(order: str) -> str:
    return "Passed on."

info = dict(vision=False, function_calling=True, json_output=False, structured_output=False, family="unknown")
client = OpenAIChatCompletionClient(model="m", base_url={url!r}, api_key="none", model_info=info)
agent = AssistantAgent("clerk", client, tools=[refund, escalate])
"""


@pytest.mark.slow
def test_an_autogen_agent_is_scored_by_the_calls_in_its_trace(run, stream, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("own_tools", "same_tools"):  # a client can't outlive its run's event loop
        (tmp_path / f"{module}.py").write_text(AGENT.format(url=server.url))
    write(stream, [row | {"tools": None} for row in rows(4)])
    facts = run("--agent", "own_tools:agent")
    assert (facts["score"], facts["failures"]) == (0.75, 0)
    write(stream, [{"text": "The parcel of A9", "expected_calls": [{"name": "ship"}]}])
    assert "Line 1: expected_calls= names the tool 'ship'" in run("--agent", "same_tools:agent")
