"""Each flaw here is one that SmolLM3-3B showed, on other rules and tasks."""

import pytest

from coevo_plugins.policies.rules import faithful

BOTH = "Insure a parcel when it goes abroad and it is worth over $1,500."
UNLESS = "Don't insure a parcel unless it is worth over $1,500."


@pytest.mark.parametrize(
    ("rule", "written", "kept"),
    [
        (BOTH, "Going abroad, and worth over $1,500?", "Going abroad, and worth over $1,500?"),
        (BOTH, "Does it go abroad?", "It goes abroad and it is worth over $1,500?"),
        (UNLESS, "Is the deposit unpaid?", "It is worth over $1,500?"),
        ("Glass always goes by courier.", "Is the deposit unpaid?", None),
        ("Glass always goes by courier.", "is it glass.", "Is it glass?"),
    ],
)
def test_a_question_keeps_its_rules_conditions(rule, written, kept):
    assert faithful.question_for(rule, written) == kept


def test_a_rules_own_exception_is_asked_the_other_way_round():
    assert faithful.is_inverted(UNLESS, faithful.question_for(UNLESS, "Is the deposit unpaid?"))


@pytest.mark.parametrize(
    ("note", "sound"),
    [
        ("To Lima, worth $900.", True),
        ("Worth $900, which is under $1,500: Yes.", True),
        ("To Lima, worth $4,000.", False),
        ("Going to Oslo.", False),
    ],
)
def test_a_note_has_no_facts_of_another_task(note, sound):
    tasks = ["Send a $900 lamp to Lima.", "Send a $4,000 cello to Oslo."]
    assert faithful.is_about(note, tasks[0], " ".join(tasks), "Is it worth over $1,500?") == sound


def test_a_figure_that_the_writer_left_out_is_added_only_where_a_question_needs_it():
    task, by_worth = "Send a $900 lamp to Lima, order A17.", "Is it worth over $1,500?"
    assert faithful.with_figures("To Lima.", task, by_worth) == "$900. To Lima."
    assert faithful.with_figures("Worth $900.", task, by_worth) == "Worth $900."
    assert faithful.with_figures("To Lima.", task, "Does it go abroad?") == "To Lima."


@pytest.mark.parametrize(
    ("note", "task", "kept"),
    [
        ("A buyer, trip under 600 km, flight requested.", "Lisbon, 1,450 km", "A buyer, flight requested."),
        ("A buyer; 1,450 km, which is under 600.", "Lisbon, 1,450 km", "A buyer; 1,450 km"),
        ("A buyer, 600 km.", "Lyon, 600 km", "A buyer, 600 km."),
    ],
)
def test_a_note_loses_its_guess_at_a_questions_answer(note, task, kept):
    assert faithful.without_verdicts(note, task, "Is the trip under 600 km?") == kept
