"""What may be recorded of a task that was running, or waiting to be written, while something was forgotten."""

from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes.insights import keep_repeated
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.profile import Profile
from coevo_plugins.store import erasure, history, learned, tombstones
from coevo_plugins.store.database import Transaction


def forgotten_at(tx: Transaction, step: Step, episode: Episode | None) -> int | None:
    """The revision that has forgotten the task itself, its scope or an earlier turn, if one has since it began."""
    marks = [step.episode, *([tombstones.of_scope(step.scope)] if step.scope else [])]
    if task := episode.task if episode else step.task:
        # A conversation that paused for approval resumes with the same text.
        marks += [tombstones.of_turn(task, text) for text in (*task.earlier, *[task.text] * bool(task.conversation))]
    return max(tombstones.among(tx, marks, step.revision).values(), default=None)


def discard(tx: Transaction, step: Step, episode: Episode | None, revision: int) -> bool:
    """Returns whether the store held anything of it: feedback that came early, and the rules in that."""
    if held := bool(history.latest_feedback(tx, step.episode)[0]):
        keep_repeated(tx, erasure.erase(tx, [], None, [step.episode]).insights)
    turn = [tombstones.of_turn(episode.task, episode.task.text)] if episode else []
    tombstones.add(tx, [step.episode, *turn], revision)
    return held


def was_shown_erased_text(tx: Transaction, step: Step, episode: Episode) -> bool:
    """That text is gone, so the answer can't be compared with it."""
    made = {one.id for attempt in episode.attempts for one in attempt.unstored}
    shown = {id for attempt in episode.attempts for id in attempt.insights} - made
    earlier = {ref.partition(":")[0] for one in episode.plan.additions for ref in one.insights} - made - {""}
    profiles = [learned.get(tx, Profile, one.profile) for one in episode.attempts if one.persona]
    return bool(
        episode.recalled
        or (shown | earlier) - learned.insights_among(tx, shown | earlier).keys()
        or any(profile and not profile.persona for profile in profiles)
        or tombstones.among(tx, step.provenance.sources, step.revision)
    )
