from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from coevo_plugins import Reply, answer_key, as_json
from coevo_plugins.models.replies import parse
from coevo_plugins.records.thinking import without_thinking
from coevo_plugins.scorers.matching import compare
from support import teach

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
        ("There are two boxes with 21 each in them, so the answer is 42.", "42", None),
        ("Other words entirely.", PROSE, None),
        (PROSE, PROSE, 1),
        ({"reasoning": PROSE, "label": "A"}, "a", 1),
        ({"a": 1, "b": 2, "c": 3}, {"a": 1, "b": 9}, 0.5),
        ('{"a": 1}', {"a": 1}, 1),
        ("The answer is billing.", "billing", None),
        ("Yes. The parties agreed.", "Yes", None),
        ("Oui. Les parties sont d'accord.", "oui", None),
        ("The answer is 42, I think.", "42", None),
        ("It comes to $1,200.00 in all", 1200, None),
        ("答案是退款", "退款", None),
        ("It is a refund status", "refund_status", None),
        ("12.50", "12.5", None),
        ("„Ja“", "Ja", 1),
        ("« Oui »", "Oui", 1),
        ("¡Sí!", "sí", 1),
        ("The answer is 420.", "42", 0),
        ("No. The parties never agreed.", "Yes", 0),
        ("card_payment_fee", "card_payment", 0),
        ("non-refundable", "refundable", 0),
        ("They are from different states, and the claim is large enough.\n\n**Yes**", "yes", 1),
        ("Gleicher Staat. Nein.", "nein", 1),
        ("Is it login? Or is it not. Billing?", "billing", None),
        (r"It isn't 42, but \boxed{41}", "42", 0),
        ("#### Working\nI make it 42 or so", "42", None),
        ('{"answer": "42", "sure": true}', "42", 1),
        ({"answer": "41", "rejected": "42"}, "42", 0),
        ({"label": "A", "confidence": 0.9}, "A", None),
        ({"team": "I'd say billing", "level": 2}, {"team": "billing", "level": 2}, None),
        ({"team": "I'd say billing", "level": 1}, {"team": "billing", "level": 2}, 0),
        ('Sure: {"a": 1, "b": 2}, as asked', {"a": 1, "b": 2}, None),
        ("No idea", {"a": 1, "b": 2}, 0),
        ("red and blue", ["red", "blue"], None),
        ("I do not think the answer is Paris", "Paris", None),
        ("<think>x</think><answer>A</answer>", "A", 1),
        ("\u22125", -5, 1),
        ('Here:\n```json\n{"a": 1}\n```', {"a": 1}, 1),
        ("(B)", "b", 1),
        ("B)", "b", 1),
        ("[0,1)", "[0, 1)", 1),
        ("[0, 1)", "(0, 1]", 0),
        ("(0, 1)", "[0, 1]", 0),
        ("] }", ") }", 0),
        ("1,000", 1000, 1),
        ("1.50", 1.5, 1),
        (True, 1, 0),
        ({"found": {"city": "Oslo", "person": "Invented"}}, {"found": {"city": "Oslo"}}, 0),
        ({"found": {"city": "Oslo", "person": None}}, {"found": {"city": "oslo"}}, 1),
        ({"found": {"town": "Oslo"}}, {"found": {"city": "Oslo"}}, 0),
        ({"found": {"city": "Oslo"}}, {"found": {}}, 0),
        ({"found": []}, {"found": []}, 1),
        ({"found": ["a"]}, {"found": []}, 0),
        ({"found": ["a", "b"]}, {"found": ["b", "a"]}, 0),
        ("['a', 'b']", ["A", "B"], 1),
        ('{"b": 2, "a": 1}', '{"a":1,"b":2}', 1),
        ('```json\n{"a": false}\n```', {"a": False}, 1),
        ("<think>billing?</think>\n\nlogin", "login", 1),
        ("It may be login.\n</think>\nbilling", "login", 0),
        ("<think>The answer is login", "login", 0),
        ("24", "There are 4 crates of 6 jars, so 4 * 6 = 24 jars in all.\n#### 24", 1),
        ("25", "There are 4 crates of 6 jars, so 4 * 6 = 24 jars in all.\n#### 24", 0),
        (r"So it is \boxed{\frac{1}{2}}", r"Halving it gives \boxed{\frac{1}{2}} as the share that is left over.", 1),
        (r"So it is \boxed{\frac{1}{3}}", r"Halving it gives \boxed{\frac{1}{2}} as the share that is left over.", 0),
        ("我们会在收到包裹之后的两天内把钱退给您", "收到您寄回的包裹以后我们两天之内就会退款", None),
        ("退款", "物流", 0),
    ],
)
def test_the_default_scorer(answer, expected, score):
    assert compare(answer, expected) == score


class Bill(BaseModel):
    total: Decimal = Field(serialization_alias="Total")
    lines: frozenset[int]


@dataclass
class Visit:
    at: datetime
    bills: list[Bill]


def visit(at, total, lines):
    return Visit(datetime.fromisoformat(f"2026-01-02T{at}"), [Bill(total=total, lines=lines)])


@pytest.mark.parametrize(
    ("first", "second", "other"),
    [
        ({8, 0}, {0, 8}, {0, 9}),
        (Decimal("12.50"), Decimal("12.5"), Decimal("12.05")),
        (Decimal("1E+2"), Decimal("100.0"), Decimal(10)),
        (Decimal("0.1234567890123456789010"), Decimal("0.123456789012345678901"), Decimal("0.123456789012345678902")),
        (time.fromisoformat("10:00Z"), time.fromisoformat("11:00+01:00"), time.fromisoformat("10:00+01:00")),
        (visit("10:00Z", "1.10", [8, 0]), visit("11:00+01:00", "1.1", [0, 8]), visit("11:00Z", "1.1", [0, 8])),
    ],
)
def test_values_that_are_equal_in_python_match(first, second, other):
    assert first == second != other
    first, second, other = (as_json({"value": one}) for one in (first, second, other))
    assert (compare(first, second), answer_key(first)) == (1, answer_key(second))
    assert compare(first, other) == 0


@pytest.mark.parametrize(
    "text",
    [
        "Close the block with </think> and then answer.",
        "The tag is </think>.",
        "Strip everything up to </think>\nThen parse the rest.",
        "The closing tag is:\n\n</think>\n\nIt ends the block.",
        "Like so\n```\nsome text\n</think>\nthe reply\n```",
        "</think> ends the block.",
        "It ends with this\n</think>",
        "请用</think>结束思考。",
        "Mistral writes [/THINK] instead.",
        "<think> is the tag that opens it.",
        "Write <think>\nfirst.\n</think>\nThen reply.",
    ],
)
def test_a_reply_that_mentions_a_thinking_tag_is_whole(text):
    assert without_thinking(text) == without_thinking(f"Hm.\n</think>\n\n{text}") == text


@pytest.mark.parametrize(
    "thought",
    [
        "<think>Hm</think> ",
        "Hm\n</think>\n\n",
        "Hm.</think>",
        "嗯。</think>",
        "</think>\n",
        "A </think> tag?\n</think>",
    ],
)
def test_thinking_is_left_out_with_or_without_its_opening_tag(thought):
    assert without_thinking(f"{thought}billing") == "billing"


async def test_an_answer_that_cant_be_read_is_not_marked_down_and_is_still_corrected(coevo_engine):
    evo = coevo_engine({"clerk": lambda task, briefing: "Yes. The parties agreed."})
    episode = await teach(evo, "Is there a contract?", expected="Yes")
    assert (episode.score, episode.credits) == (None, {})
    assert [one.output for one in evo.insights("example")] == ["Yes"]
    assert "the answer got no score" in " ".join(evo.status().warnings)


async def test_a_label_that_holds_the_right_one_is_wrong_once_it_is_known_as_a_label(coevo_engine):
    evo = coevo_engine({"clerk": lambda task, briefing: "not spam"})
    labels = ("spam", "not spam", "spam")
    assert [(await teach(evo, f"mail {at}", expected=one)).score for at, one in enumerate(labels)] == [None, 1, 0]


def test_agreement_ignores_wording_and_prose():
    assert answer_key("First we add the two of them up.\n1,000 + 200 = 1,200") == answer_key("1200")
    assert answer_key({"why": PROSE, "label": "A"}) == answer_key("a")
    assert answer_key(PROSE) is None


def test_a_link_is_not_a_sum():
    assert answer_key("You may not return it, as https://shop.example/terms?v=30 says, even within 30 days") is None
    assert answer_key("With gift=true in the form that we sent to you, you can return it within 30 days") is None


def test_the_names_inside_a_field_are_part_of_its_value():
    assert answer_key({"found": {"city": "Oslo"}}) != answer_key({"found": {"person": "Oslo"}})


@pytest.mark.parametrize("wrap", [lambda part: [part, "a"], lambda part: {"a": part, "b": "c"}])
def test_a_key_grows_no_faster_than_its_answer(wrap):
    answer = '"'
    for _ in range(60):
        answer = wrap(answer)
    assert len(answer_key(answer)) < 2000
    assert compare(answer, answer) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["9" * 2_000_000 + " = 1", "[" * 50_000 + "]" * 50_000, "x = " + "9" * 2_000_000], ids=len
)
def test_a_hostile_answer_is_simply_wrong(text):
    assert compare(text, [2]) == compare(text, 2) == 0


class Lesson(BaseModel):
    lesson: str


@pytest.mark.parametrize(
    ("text", "lesson", "flaw"),
    [
        ('{"lesson": "Use {braces}."}', "Use {braces}.", None),
        ('<think>{"lesson": "no"}</think>{"lesson": "yes"}', "yes", None),
        ('Perhaps {"lesson": "no"}\n</think>\n{"lesson": "yes"}', "yes", None),
        ('{"lesson": "Never write `</think>`."}', "Never write `</think>`.", None),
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


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"{}[]\"':,\\ \n", "lesson", "```", "1e999", "null", "é"])).map("".join))
def test_no_reply_is_without_a_value_and_a_reason(text):
    assert parse(Reply(text=text), Lesson) != (None, None)
