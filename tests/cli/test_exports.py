"""Other tools' exports give the right tasks, answers and ratings, or an error that names the cause."""

import json

import pytest

from coevo_plugins import SetupError
from coevo_plugins.files.header import StreamError
from coevo_plugins.files.rows import Reading
from coevo_plugins.streams.reader import read_stream

pytestmark = pytest.mark.filterwarnings("ignore::coevo_plugins.records.decoding.FileWarning")

ASKED, LANE = "The boiler hums", {"name": "book", "arguments": {"lane": 4}}
BOOKED = ("Lane 4, please", 'book({"lane": 4})')


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def shared(*turns):
    return [{"from": role, "value": text} for role, text in turns]


def annotated(*choices, data=None, **more):
    results = ([{"from_name": "desk", "type": "choices", "value": {"choices": [one]}}] for one in choices)
    return {"id": 1, "data": data or {"body": ASKED}, "annotations": [{"result": one, **more} for one in results]}


def constructed(kind, text):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", kind], "kwargs": {"content": text}}


@pytest.fixture
def file(tmp_path):
    def write(rows):
        (path := tmp_path / "export.json").write_text(json.dumps(rows))
        return path

    return write


@pytest.fixture
def taught(evolve, file):
    def read(rows, **options):
        (evolution := evolve(None)).add_examples(file(rows), **options)
        return [(one.text, ", ".join(map(str, one.tool_calls)) or one.output) for one in evolution.insights()]

    return read


CALLED = assistant(
    None, tool_calls=[{"id": "c", "type": "function", "function": {"name": "book", "arguments": '{"lane": 4}'}}]
)
ACTED = [user(BOOKED[0]), CALLED, {"role": "tool", "content": "ok"}, assistant("Booked.")]


@pytest.mark.parametrize(
    "rows",
    [
        [{"inputs": {"ticket": ASKED}, "outputs": {"desk": "heating"}}],
        [{"inputs": {"messages": [user(ASKED)]}, "outputs": {"message": assistant("heating")}}],
        [
            {
                "inputs": {"messages": [user(ASKED)], "model": "m"},
                "outputs": {"choices": [{"message": assistant("heating")}]},
            }
        ],
        [
            {
                "inputs": {"input": [{"type": "human", "data": {"content": ASKED}}]},
                "outputs": {"output": {"type": "ai", "data": {"content": "heating"}}},
            }
        ],
        [
            {
                "inputs": {"messages": [[constructed("HumanMessage", ASKED)]]},
                "outputs": {"messages": [constructed("HumanMessage", ASKED), constructed("AIMessage", "heating")]},
            }
        ],
        [{"input_question": ASKED, "output_answer": "heating"}],
        [annotated("heating", "heating")],
        [
            annotated("heating", data={"text": ASKED, "label": "imported"})
            | {"predictions": annotated("post")["annotations"]}
        ],
        [
            annotated("heating"),
            annotated(data={"body": "New"}),
            annotated("post", data={"body": "Odd"}, was_cancelled=True),
        ],
        [
            annotated()
            | {"annotations": annotated("post")["annotations"] + annotated("heating", ground_truth=True)["annotations"]}
        ],
        {"append_choices_to_input": False, "examples": [{"input": ASKED, "target_scores": {"post": 0, "heating": 1}}]},
        [{"messages": [user(ASKED), assistant("heating"), user("Thanks")]}],
        [{"prompt": [user(ASKED)], "chosen": [assistant("heating")], "rejected": [assistant("post")]}],
        [
            {"messages": [user(ASKED), assistant("heating")], "kto_tag": True},
            {"messages": [user("Hi"), assistant("post")], "kto_tag": False},
        ],
        [
            {"messages": [user(ASKED), assistant("heating", rating=1)]},
            {"messages": [user("Hi"), assistant("post", annotation={"rating": -1})]},
        ],
    ],
    ids=range(15),
)
def test_a_task_and_its_answer(taught, rows):
    assert taught(rows) == [(ASKED, "heating")]


@pytest.mark.parametrize(
    "rows",
    [
        [{"reward": 1.0, "traj": [*ACTED, user("Thanks")]}, {"reward": 0, "traj": [user("Hi"), assistant("No.")]}],
        [
            {
                "conversations": shared(
                    ("human", BOOKED[0]), ("function_call", json.dumps(LANE)), ("observation", "ok"), ("gpt", "Booked.")
                )
            }
        ],
        [
            {
                "conversations": shared(
                    ("human", BOOKED[0]), ("gpt", f"<tool_call>{json.dumps(LANE)}</tool_call>"), ("tool", "ok")
                )
            }
        ],
        [
            {
                "messages": [
                    user(BOOKED[0]),
                    assistant([{"type": "tool_use", "name": "book", "input": {"lane": 4}}]),
                    user([{"type": "tool_result", "content": "ok"}]),
                ]
            }
        ],
        [
            {
                "question": [[user(BOOKED[0])]],
                "function": [{"name": "book"}],
                "ground_truth": [{"book": {"lane": [4], "towel": ["", True]}}],
            }
        ],
    ],
    ids=["tau-bench", "sharegpt", "tagged", "claude", "bfcl"],
)
def test_a_task_and_its_tool_call(taught, rows):
    assert taught(rows) == [BOOKED]


def test_every_action_of_a_rewarded_trajectory_is_taught(taught):
    found = taught([{"reward": 1, "traj": [*ACTED, user("Thanks"), assistant("You're welcome."), user("###STOP###")]}])
    assert (found[0], found[1][1], len(found)) == (BOOKED, "You're welcome.", 2)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([annotated("heating", "post")], "annotators disagree"),
        (
            [annotated() | {"annotations": [{"result": [{"value": {"start": 0, "text": "The", "labels": ["x"]}}]}]}],
            "marks a span",
        ),
        ([annotated() | {"annotations": ["heating"]}], "malformed"),
        ([{"input": ASKED, "target_scores": {"a": 0, "b": 0}}], "no choice as better"),
        ([{"question": [[user("One")], [user("Two")]], "answer": "x"}], "several turns"),
        ([{"conversations": shared(("human", ASKED), ("function_call", "book(4"))}], "not JSON"),
    ],
    ids=range(6),
)
def test_what_cant_be_read_is_refused_with_its_cause(taught, rows, cause):
    with pytest.raises(SetupError, match=cause):
        taught(rows)


@pytest.mark.parametrize("path", ["votes[0].picks.0", "votes.-1.picks[0]", "votes.picks.*", "votes[*].picks[-1]"])
@pytest.mark.parametrize("as_cell", [lambda value: value, json.dumps])
def test_a_column_may_be_a_path(taught, path, as_cell):
    row = {"case": as_cell({"body": ASKED}), "votes": as_cell([{"picks": ["heating"]}])}
    assert taught([row], columns={"text": "case.body", "expected": path}) == [(ASKED, "heating")]


def test_a_run_is_shown_the_choices_in_an_order_that_gives_nothing_away(file):
    (item,) = read_stream(file({"examples": [{"input": ASKED, "target_scores": {"post": 1, "heating": 0}}]}))
    assert (item.text, item.expected) == (f"{ASKED}\n  choice: heating\n  choice: post", "post")


def test_a_run_gets_bfcls_tools_as_json_schema(file):
    schema = {"type": "dict", "properties": {"depth": {"type": "float"}, "type": {"type": "any"}}}
    (item,) = read_stream(file([{"question": [[user(ASKED)]], "function": [{"name": "book", "parameters": schema}]}]))
    assert item.tools[0].parameters == {"type": "object", "properties": {"depth": {"type": "number"}, "type": {}}}


def test_a_run_doesnt_score_against_a_reply_that_was_rated_bad(file):
    rows = [{"messages": [user(text), assistant("heating")], "reward": good} for text, good in ((ASKED, 1), ("Hi", 0))]
    assert [one.text for one in read_stream(file(rows))] == [ASKED]


def test_a_run_keeps_a_last_question_that_has_no_reply(file):
    (item,) = read_stream(file([{"messages": [user("Hi"), assistant("Hello."), user(ASKED)]}]))
    assert (item.text.endswith(ASKED), item.expected) == (True, None)


@pytest.mark.parametrize("delimiter", "\t;|")
def test_an_unknown_header_is_listed_whatever_the_delimiter(tmp_path, delimiter):
    (path := tmp_path / "a.csv").write_text(f'"subject"{delimiter}"desk"\n"Cold"{delimiter}"heating"\n')
    with pytest.raises(StreamError, match="only: subject, desk"):
        read_stream(path, Reading())
