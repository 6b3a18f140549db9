import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from coevo_plugins import Reply, answer_key
from coevo_plugins.models.replies import parse
from coevo_plugins.records.answers import compare

PROSE = "Thank you for writing in, we will look into this and get back to you."


@pytest.mark.parametrize(
    ("answer", "expected", "score"),
    [
        (" Travel Alert.", "travel_alert", 1),
        ("42", 42, 1),
        (42.0, "42", 1),
        ("-5", "5", 0),
        (".5", "5", 0),
        ("007", "7", 0),
        ("C++", "C", 0),
        ("?", "!", 0),
        (None, "x", 0),
        (PROSE, "billing", 0),
        ("There are two boxes with 21 each in them, so the answer is 42.", "42", 1),
        ("Other words entirely.", PROSE, None),
        (PROSE, PROSE, 1),
        ({"reasoning": PROSE, "label": "A"}, "a", 1),
        ({"a": 1, "b": 2, "c": 3}, {"a": 1, "b": 9}, 0.5),
        ('{"a": 1}', {"a": 1}, 1),
    ],
)
def test_the_default_scorer(answer, expected, score):
    assert compare(answer, expected) == score


def test_agreement_ignores_wording_and_prose():
    assert answer_key("First we add the two of them up.\n1,000 + 200 = 1,200") == answer_key("1200")
    assert answer_key({"why": PROSE, "label": "A"}) == answer_key("a")
    assert answer_key(PROSE) is None


class Lesson(BaseModel):
    lesson: str


@pytest.mark.parametrize(
    ("text", "lesson", "flaw"),
    [
        ('{"lesson": "Use {braces}."}', "Use {braces}.", None),
        ('<think>{"lesson": "no"}</think>{"lesson": "yes"}', "yes", None),
        ('```json\n{"lesson": "yes"}\n```', "yes", "fenced"),
        ("{'lesson': 'yes',}", "yes", "repair"),
        ('{"lesson": "Never refund unless', None, "cut off"),
        ('{"lesson": "Never refund unless}', None, "cut off"),
        ("I think the lesson is patience.", None, "prose"),
        ('{"lesson": ["a"]}', None, "wrong shape"),
        ("  ", None, "empty"),
    ],
)
def test_a_reply_gives_a_value_or_a_reason(text, lesson, flaw):
    value, found = parse(Reply(text=text), Lesson)
    assert (value and value.lesson) == lesson
    assert flaw in found if flaw else found is None


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"{}[]\"':,\\ \n", "lesson", "```", "1e999", "null", "é"])).map("".join))
def test_no_reply_is_without_a_value_and_a_reason(text):
    assert parse(Reply(text=text), Lesson) != (None, None)
