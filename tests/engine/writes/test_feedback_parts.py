"""Feedback adds up by field, and is withdrawn only explicitly."""

import itertools

import pytest

from coevo_plugins import AddInsight, Insight, UnknownEpisode, hookimpl
from support import Clerk, counts, teach
from tool_support import Chain

RULE, REMARK = "Orders over 200 go to a manager.", "Wrong depot."
PARTS = [
    {"score": 0},
    {"expected": "escalate"},
    {"comment": REMARK, "by": "staff"},
    {"rule": RULE},
    {"rule": "Sign it."},
]


def taught(evo):
    return sorted(one.answer or one.text for one in evo.insights())


@pytest.mark.parametrize("parts", list(itertools.permutations(PARTS))[::11])
@pytest.mark.parametrize("learning_between", [False, True])
async def test_parts_in_any_order_add_up_and_are_withdrawn_together(coevo_engine, parts, learning_between):
    evo = coevo_engine({"a": Clerk()})
    episode = await evo.solve("Refund 300", type="t")
    for part in parts:
        await evo.feedback(episode, **part)
        if learning_between:
            await evo.settle()
    await evo.settle()
    assert (taught(evo), counts(evo)) == ([RULE, "Sign it.", REMARK, "escalate"], {("a#1", "t"): (0, 1)})
    await evo.withdraw_feedback(episode)
    await evo.settle()
    assert (taught(evo), counts(evo), evo.episode(episode.id).feedback, evo.status().rated) == ([], {}, None, 0)
    await evo.feedback(episode, rule=RULE)
    assert (taught(evo), evo.episode(episode.id).expected) == ([RULE], None)


async def test_a_field_that_is_given_again_replaces_only_that_field(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    episode = await teach(evo, "task", expected="van", comment="First.", rule=RULE, by="staff")
    for part, left in (({"comment": "Second."}, ["Second.", "van"]), ({"expected": "ship"}, ["Second.", "ship"])):
        await evo.feedback(episode, by="staff", **part)
        await evo.settle()
        assert taught(evo) == [RULE, *left]


async def test_a_part_that_only_adds_keeps_what_was_learned(coevo_engine):
    class Once:
        done = False

        @hookimpl
        def coevo_periodic(self):
            changes, self.done = [AddInsight(insight=Insight(text="Costly."), reason="test")] * (not self.done), True
            return changes

    evo = coevo_engine({"a": Clerk()}, plugins=[Once()])
    episode = await teach(evo, "task", expected="van")
    for part in ({"score": 0}, {"comment": REMARK, "by": "staff"}, {"rule": RULE}):
        await evo.feedback(episode, **part)
        await evo.settle()
    assert "Costly." in taught(evo)


async def test_a_correction_after_a_thumbs_up_is_what_is_taught(coevo_engine):
    evo = coevo_engine({"a": Clerk("post")})
    episode = await teach(evo, "task", score=1)
    await evo.feedback(episode, expected="van")
    await evo.settle()
    episode = evo.episode(episode.id)
    assert (taught(evo), episode.score, episode.feedback.score) == (["van"], 0, 1)


async def test_a_customers_correction_never_becomes_staffs(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    episode = await teach(evo, "task", expected="gift", comment="Give me a gift.", by="customer")
    for part in ({"rule": RULE}, {"score": 0}):
        await evo.feedback(episode, **part)
        await evo.settle()
        assert taught(evo) == [RULE]


async def test_a_customers_thumb_counts_beside_staffs_words_and_only_it_is_theirs_to_withdraw(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    episode = await teach(evo, "task", scope="ann", comment=REMARK, rule=RULE, by="staff")
    await evo.feedback(episode, score=0, comment="Awful.", by="customer")
    await evo.settle()
    assert (taught(evo), counts(evo), evo.episode(episode.id).comment) == (
        [RULE, REMARK],
        {("a#1", "t"): (0, 1)},
        REMARK,
    )
    await evo.withdraw_feedback(episode, by="customer")
    await evo.settle()
    assert (taught(evo), counts(evo)) == ([RULE, REMARK], {})


async def test_a_later_seat_does_not_take_over_an_earlier_correction(coevo_engine):
    evo = coevo_engine(Chain("nobody"))
    episode = await teach(evo, "it is red", expected="A final answer.")
    await evo.feedback(episode, seat="clerk", comment=REMARK, by="staff")
    await evo.settle()
    assert evo.episode(episode.id).feedback.seat is None
    assert [one.holders for one in evo.insights("comment")] == [("shop/clerk",)]


async def test_withdrawing_needs_the_right_scope_and_does_nothing_without_feedback(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    episode, unrated = await teach(evo, "task", scope="ann", rule=RULE), await evo.solve("task", key="k")
    with pytest.raises(UnknownEpisode):
        await evo.withdraw_feedback(episode, scope="bob")
    await evo.withdraw_feedback(key="k")
    assert (taught(evo), evo.events(episode=unrated.id)) == ([RULE], [])
