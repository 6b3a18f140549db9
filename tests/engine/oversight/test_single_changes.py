"""Moving a rule, undoing one change, and rechecking rules after a prompt has changed."""

import pytest

from coevo_plugins import SetupError, write_report
from support import Clerk, teach


def rules(evo):
    return [one.text for book in evo.rulebooks() for one in book.rules]


def latest(evo):
    return evo.events(by="people")[-1].number


@pytest.mark.usefixtures("both_databases")
@pytest.mark.parametrize("change", ["add", "replace", "edit", "retire", "move", "feedback", "examples"])
async def test_one_change_is_undone_and_redone_and_later_learning_stays(evolve, change):
    evo = evolve({"a": Clerk()})
    first, second = evo.add_insight("First."), evo.add_insight("Second.")
    episode, before = await evo.solve("Hello"), rules(evo)
    {
        "add": lambda: evo.add_insight("New."),
        "replace": lambda: evo.add_insight("New.", replaces=first.id),
        "edit": lambda: evo.edit_insight(first.id, "New."),
        "retire": lambda: evo.retire_insight(first.id),
        "move": lambda: evo.move_rule(first.id, above=second.id),
        "feedback": lambda: evo.feedback_sync(episode, rule="New."),
        "examples": lambda: evo.add_examples([("Hi", "hello")]),
    }[change]()
    number, after = latest(evo), (rules(evo), len(evo.insights("example")))
    assert after != (before, 0)
    await teach(evo, "Where is my refund?", expected="refund")

    undone = evo.undo(number)
    assert (rules(evo), [one.answer for one in evo.insights("example")]) == (before, ["refund"])
    assert evo.insight(second.id).evidence.shown >= 1
    evo.undo(undone.number)
    assert (rules(evo), len(evo.insights("example")) - 1) == after


async def test_a_rejection_is_undone_back_into_the_inbox(evolve):
    evo = evolve({"a": Clerk()})
    await teach(evo, "Hello", comment="Be warmer.")
    (waiting,) = evo.status().pending
    evo.retire_insight(waiting.id)
    evo.undo(latest(evo))
    assert evo.status().pending == [waiting]


async def test_what_cannot_be_undone_alone_is_refused(evolve):
    evo = evolve({"a": Clerk()})
    rule, added = evo.add_insight("First."), latest(evo)
    evo.edit_insight(rule.id, "Second.")
    await teach(evo, "Hello", expected="hi")
    learned = evo.events(by="learning")[-1].number
    for number, error in ((added, "changed since"), (learned, r"coevo feedback \w+ --withdraw"), (999, "no event")):
        with pytest.raises(SetupError, match=error):
            evo.undo(number)
    evo.rollback(learned, just_before=True)
    assert (rules(evo), evo.insights("example")) == (["Second."], [])


async def test_a_staff_rule_can_be_put_above_the_operators_and_not_across_scopes(evolve):
    evo = evolve({"a": Clerk()})
    own = evo.add_insight("Operator's.")
    await teach(evo, "Hello", type=None, rule="Staff's.")
    evo.move_rule(evo.insights("lesson")[-1].id, above=own.id)
    assert rules(evo) == ["Staff's.", "Operator's."]
    with pytest.raises(SetupError, match="same scope"):
        evo.move_rule(evo.add_insight("Acme's.", scope="acme").id, above=own.id)


def desk(prompt):
    def clerk(task, briefing):
        return "ok"

    clerk.__doc__ = prompt
    return clerk


async def test_rules_are_listed_for_review_when_their_agents_prompt_changes(evolve, tmp_path):
    def started(prompt):
        return evolve({"clerk": desk(prompt), "other": desk("Other.")}, store=tmp_path / "s.db")

    evo = started("Today is 2026-01-01. Refund up to 200.")
    limit, brief = (evo.add_insight(text) for text in ("Never refund over 200.", "Be brief."))
    evo.add_insight("For the other.", agents="other")
    assert started("Today is 2026-01-02.  Refund up to 200.").status().recheck == []

    evo = started("Today is 2026-01-02. Refund up to 500.")
    evo.add_insight("Newer.")
    assert (evo.status().recheck, "prompt has changed" in evo.status().warnings[0]) == ([limit, brief], True)
    evo.edit_insight(limit.id, "Never refund over 500.")
    evo.approve_insight(brief.id)
    assert (evo.status().recheck, len(evo.insights())) == ([], 4)


async def test_a_prompt_that_is_built_for_each_customer_lists_nothing(evolve, tmp_path):
    for process in range(2):
        evo = evolve(store=tmp_path / "s.db")
        evo.add_insight(f"Rule {process}.")
        for customer in range(3):
            evo.bind({"clerk": desk(f"You serve customer {process} {customer}.")}).profiles()
        assert evo.status().recheck == []


async def test_thumbs_alone_give_a_trend_and_say_what_a_gain_needs(evolve, tmp_path):
    evo = evolve({"a": Clerk()})
    for number in range(40):
        await teach(evo, f"Task {number}", score=number >= 15)
    trend = evo.status().trend
    assert (trend.early, trend.late, trend.tasks, trend.low > 0) == (0.25, 1, 20, True)
    assert (evo.status(last=20).tasks, evo.status(last=20).trend.early) == (20, 1)
    write_report(evo, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert ("0.25 → 1.00" in page, "expected=" in page, "oo early" in page) == (True, True, False)
