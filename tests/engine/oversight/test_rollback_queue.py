"""A rollback restores the learning queue too, so that no feedback is lost and none is learned twice."""

import pytest

from coevo_plugins import Task, hookimpl
from support import Clerk, counts, teach

pytestmark = pytest.mark.usefixtures("both_databases")


def taught(evo):
    return [(one.kind, one.answer or one.text) for one in evo.insights()]


@pytest.mark.parametrize("learned_meanwhile", [False, True])
async def test_feedback_from_before_the_checkpoint_is_learned_once(coevo_engine, learned_meanwhile):
    evo = coevo_engine({"a": Clerk()})
    parts = [{"expected": "dock"}, {"score": 0}, {"comment": "Use the side door.", "by": "staff"}, {"expected": "late"}]
    episodes = [await evo.solve(f"task {at}", type="t") for at in range(4)]
    for episode, part in zip(episodes[:3], parts, strict=False):
        await evo.feedback(episode, **part)
    evo.checkpoint("then")
    await evo.feedback(episodes[3], **parts[3])
    for _ in range(2):
        if learned_meanwhile:
            await evo.settle()
        evo.rollback("then")
    await evo.settle()
    assert (taught(evo), counts(evo)) == (
        [("example", "dock"), ("comment", "Use the side door.")],
        {("a#1", "t"): (0, 2)},
    )


async def test_undoing_a_rollback_brings_back_the_queue(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    evo.checkpoint("then")
    await evo.feedback(await evo.solve("task", type="t"), expected="dock")
    undo = evo.rollback("then").data["undo"]
    await evo.settle()
    assert taught(evo) == []
    evo.rollback(undo)
    await evo.settle()
    assert (taught(evo), counts(evo)) == ([("example", "dock")], {("a#1", "t"): (0, 1)})


async def test_half_learned_feedback_is_finished(coevo_engine):
    class Tally:
        @hookimpl
        def coevo_periodic(self, ctx):
            ctx.state.add("rated")
            self.rated = ctx.state.get("rated")

    evo = coevo_engine({"a": Clerk()}, plugins=[tally := Tally()])
    await teach(evo, "task", expected="dock")
    evo.rollback(evo.events("credited")[0].number)
    assert taught(evo) == []
    await evo.settle()
    assert (taught(evo), counts(evo), tally.rated) == ([("example", "dock")], {("a#1", "t"): (0, 1)}, 1)


@pytest.mark.parametrize("half", [False, True])
async def test_a_later_revision_is_not_learned_in_its_place(coevo_engine, half):
    evo = coevo_engine({"a": Clerk("dock")})
    episode = await evo.solve("task", type="t")
    await evo.feedback(episode, expected="dock")
    moment = evo.checkpoint("then").data["name"]
    if half:
        await evo.settle()
        moment = evo.events("credited")[0].number
    await evo.feedback(episode, expected="poison")
    await evo.settle()
    undo = evo.rollback(moment).data["undo"]
    await evo.settle()
    assert (taught(evo), counts(evo)) == ([("example", "dock")], {("a#1", "t"): (1, 1)})
    assert evo.episode(episode.id).expected == "poison"
    evo.rollback(undo)
    await evo.settle()
    assert (taught(evo), counts(evo)) == ([("example", "poison")], {("a#1", "t"): (0, 1)})


async def test_feedback_after_a_withdrawal_that_was_rolled_back_counts_once(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    await teach(evo, "first task", expected="dock")
    episode = await teach(evo, "second task", score=1)
    evo.checkpoint("then")
    await evo.withdraw_feedback(episode)
    evo.rollback("then")
    await evo.feedback(episode, score=0)
    await evo.settle()
    [example] = evo.insights()
    assert (counts(evo), example.evidence.shown, example.evidence.total) == ({("a#1", "t"): (0, 2)}, 1, 0)


async def test_feedback_on_a_task_that_was_running_at_the_checkpoint_is_kept(coevo_engine):
    evo = coevo_engine({})
    turn = await evo.bind({"a": Clerk()}).begin(Task(text="task", type="t"))
    await evo.feedback(turn.id, expected="dock")
    evo.checkpoint("then")
    await turn.solve()
    await evo.settle()
    evo.rollback("then")
    await evo.settle()
    assert taught(evo) == [("example", "dock")]


async def test_retention_keeps_an_episode_that_a_checkpoint_has_yet_to_learn_from(coevo_engine):
    evo = coevo_engine({"a": Clerk()}, retention=10)
    first, *_ = [await evo.solve("task", type="t") for _ in range(10)]
    await evo.feedback(first, expected="dock")
    evo.checkpoint("then")
    for _ in range(3):
        await evo.settle()
        await evo.solve("more", type="t")
    evo.rollback("then")
    await evo.settle()
    assert taught(evo) == [("example", "dock")]
