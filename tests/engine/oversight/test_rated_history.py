import json
import warnings

import pytest

from coevo_plugins import SetupError
from coevo_plugins.records.decoding import FileWarning


def rows_with(column, good, bad):
    return [{"input": "pay", "output": "Paid.", column: good}, {"input": "cancel", "output": "Gone.", column: bad}]


def taught(evo, rows, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", FileWarning)
        evo.add_examples(rows, **options)
    return sorted(one.answer for one in evo.insights()), " ".join(str(one.message) for one in seen)


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("score", 1, 0),
        ("User Rating", "5/5", "2/5"),
        ("correctnessScore", "90%", "0,5"),
        ("thumbs", "👍🏽", "👎🏽"),
        ("reward", 1, -1),
        ("feedback", {"type": "thumbs_up", "comment": "Thanks a lot"}, {"type": "thumbs_down"}),
        ("feedback", '{"rating": "like"}', '{"rating": "dislike"}'),
        ("feedback_stats", {"tone": {"n": 1, "avg": 1, "errors": 0}}, {"tone": {"n": 2, "avg": 0.5, "errors": 0}}),
        ("isUpvoted", True, False),
        ("is_correct", True, False),
        ("thumbs_down", 0, 3),
        ("flagged", None, "yes"),
        ("metadata", {"rating": 1, "tokens": 0}, {"rating": 0, "tokens": 0}),
        ("scores", [{"name": "a", "value": 1}], [{"name": "a", "value": 1}, {"name": "b", "value": 0}]),
    ],
)
def test_a_row_that_was_rated_bad_is_skipped_and_counted(coevo_engine, tmp_path, in_file, column, good, bad):
    rows = rows_with(column, good, bad)
    (file := tmp_path / "export.jsonl").write_text("\n".join(map(json.dumps, rows)))
    answers, said = taught(coevo_engine(), file if in_file else rows)
    assert answers == ["Paid."]
    assert f"Skipped 1 of 2 rows, which are rated bad in the column '{column}" in said


@pytest.mark.parametrize(("column", "good", "bad"), [("rating", 5, 1), ("stars", 1, 1), ("score", "great", "meh")])
def test_ratings_on_an_unknown_scale_load_nothing(coevo_engine, column, good, bad):
    with pytest.raises(SetupError, match=rf"rows\[0\]: the column '{column}' holds .* can't be known"):
        coevo_engine().add_examples(rows_with(column, good, bad))


def test_a_label_that_may_be_a_rating_is_never_taught_as_the_answer(coevo_engine):
    evo, rows = coevo_engine(), rows_with("label", True, False)
    with pytest.raises(SetupError, match="or a rating of the output"):
        evo.add_examples(rows)
    chat = [{"role": "user", "content": "cancel"}, {"role": "assistant", "content": "Gone."}]
    with pytest.raises(SetupError, match="a rating of its last reply"):
        evo.add_examples([{"messages": chat, "label": False}])
    assert taught(evo, rows, columns={"expected": "output"})[0] == ["Paid."]


def test_the_number_of_a_class_is_no_rating(coevo_engine):
    rows = [{"text": f"film {n}", "label": n % 2, "name": ("dull", "fun")[n % 2]} for n in range(4)]
    assert taught(coevo_engine(), rows, columns={"expected": "name"}) == (["dull", "dull", "fun", "fun"], "")


def test_the_correction_of_a_bad_output_is_loaded_and_a_later_thumbs_down_takes_an_answer_back(coevo_engine):
    rows = [
        {"input": "cancel", "output": "Gone.", "expected": "Too late.", "score": 0},
        {"input": "pay", "output": "Paid.", "score": 1},
        {"input": "pay", "output": "Paid.", "response": "200 OK", "score": 0},
        {"input": "crash", "output": "", "score": 0},
    ]
    assert taught(coevo_engine(), rows)[0] == ["Too late."]
    with pytest.raises(SetupError, match="Skipped 2 of 2"):
        coevo_engine().add_examples(rows[2:])


@pytest.mark.parametrize(("column", "good", "bad"), [("feedback", "Lovely", "Useless"), ("toxicity_score", 0, 0.9)])
def test_a_rating_that_could_mean_either_is_refused(coevo_engine, column, good, bad):
    with pytest.raises(SetupError, match=column):
        coevo_engine({"a": lambda task, briefing: ""}).add_examples(rows_with(column, good, bad))


def judged(response, choice):
    result = [{"from_name": "quality", "value": {"choices": [choice]}}]
    return {"data": {"prompt": f"Say {response}", "response": response}, "annotations": [{"result": result}]}


@pytest.mark.parametrize(
    ("rows", "examples"),
    [
        ([judged("one", "Good"), judged("two", "Bad")], [("Say one", "one")]),
        (
            [{"inputs": {"q": "Peru?"}, "outputs": {"a": "Rome"}, "reference_outputs": {"a": "Lima"}}],
            [("Peru?", "Lima")],
        ),
        (
            [
                {"inputs.question": "Peru?", "outputs.answer": "Rome", "reference.answer": "Lima", "score": 0},
                {"inputs.question": "Mali?", "outputs.answer": "Oslo", "reference.answer": "Oslo", "score": 0},
            ],
            [("Peru?", "Lima")],
        ),
        ([{"input": "2+2", "target": ["4", "four"]}], [("2+2", "4")]),
        ([{"input": "Sort 3, 1", "target": [1, 3]}], [("Sort 3, 1", "[1, 3]")]),
        (
            [judged("", "Closed") | {"data": {"text": "We shut at 5.", "question": "At 6?"}}],
            [("text: We shut at 5.\n\nquestion: At 6?", "Closed")],
        ),
        (
            [
                {"instruction": told, "input": "cat", "output": said}
                for told, said in [("Count", "3"), ("French", "chat")]
            ],
            [("Count\n\ncat", "3"), ("French\n\ncat", "chat")],
        ),
    ],
)
def test_other_tools_rows_teach_the_right_answer(coevo_engine, tmp_path, rows, examples):
    (file := tmp_path / "export.json").write_text(json.dumps(rows))
    taught(evo := coevo_engine({"a": lambda task, briefing: ""}), file)
    assert sorted((one.task, one.answer) for one in evo.insights()) == examples


@pytest.mark.parametrize("failure", [{"content": "Error: no such order"}, {"content": "Unknown", "status": "error"}])
def test_a_call_that_failed_in_a_good_conversation_is_not_taught(coevo_engine, failure):
    chat = [{"role": "user", "content": "Cancel W1"}]
    for order, result in [("W1x", failure), ("W1", {"content": "Cancelled"})]:
        call = {"id": order, "function": {"name": "cancel", "arguments": json.dumps({"order": order})}}
        chat += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": order, **result}]
    taught(evo := coevo_engine({"a": lambda task, briefing: ""}), [{"traj": chat, "reward": 1}])
    assert [call.arguments for one in evo.insights() for call in one.tool_calls] == [{"order": "W1"}]
