"""Rollback, withdrawal and forgetting, one after another."""

import itertools

import pytest

from support import teach

pytestmark = pytest.mark.usefixtures("both_databases")


@pytest.fixture
def evo(coevo_engine):
    return coevo_engine({"a": lambda task, briefing: str(briefing.messages(task))})


async def prompt(evo, scope=None):
    await evo.settle()
    return (await evo.solve("where is my refund", type="t", scope=scope)).answer


@pytest.mark.parametrize("undone", [False, True])
async def test_a_later_thumb_adds_only_to_the_feedback_that_is_in_force(evo, undone):
    episode = await evo.solve("where is my refund", type="t", scope="ann")
    evo.checkpoint("clean")
    await evo.feedback(episode, expected="WRONG", comment="BAD", by="staff")
    await evo.settle()
    undo = evo.rollback("clean").data["undo"]
    if undone:
        evo.rollback(undo)
    await evo.feedback(episode, score=0)
    shown = await prompt(evo, "ann")
    assert ("WRONG" in shown, "BAD" in shown) == (undone, undone)


async def test_feedback_that_a_rollback_brought_back_can_be_withdrawn_again(evo):
    episode = await teach(evo, "where is my refund", rule="BAD", expected="WRONG")
    evo.checkpoint("taught")
    await evo.withdraw_feedback(episode)
    evo.rollback("taught")
    assert "BAD" in await prompt(evo)
    await evo.withdraw_feedback(episode)
    shown = await prompt(evo)
    assert ("WRONG" in shown, "BAD" in shown) == (False, False)


@pytest.mark.parametrize("order", [*itertools.permutations(["bob", "cat"]), ("bob",)])
async def test_forgetting_a_chain_of_rules_leaves_the_last_that_is_not_forgotten(evo, order):
    for scope, old in (("ann", None), ("bob", "Ask ann."), ("cat", "Ask bob.")):
        await teach(evo, "a task", scope=scope, rule=f"Ask {scope}.", replaces=old, share=True)
        evo.checkpoint(scope)
    for scope in order:
        evo.forget(scope=scope)
    left = ["Ask ann." if "cat" in order else "Ask cat."]
    assert [one.text for one in evo.insights("lesson")] == left
    for moment, rules in (("bob", ["Ask ann."]), ("cat", left)):
        evo.rollback(moment)
        assert [one.text for one in evo.insights("lesson")] == rules
