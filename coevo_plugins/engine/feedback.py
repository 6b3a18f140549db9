"""Writing feedback to the ledger, and queueing what is to be learned from it."""

from typing import Any

from pydantic import ValidationError

from coevo_plugins.engine.core import Core
from coevo_plugins.engine.ratings import rate
from coevo_plugins.records import limits
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.base import explain, is_id
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode, Feedback
from coevo_plugins.records.errors import FeedbackError
from coevo_plugins.store import history, jobs
from coevo_plugins.store.database import Transaction


def parse(score: Any, expected: Any, comment: Any) -> Feedback:
    if score is None and expected is None and not comment:
        raise FeedbackError("Feedback needs at least one of score=, expected= and comment=.")
    expected = as_json(expected)
    if (size := len(as_text(expected)) + len(str(comment or ""))) > limits.TEXT_CHARS:
        raise FeedbackError(f"The feedback has {size:,} characters, and the limit is {limits.TEXT_CHARS:,}.")
    try:
        return Feedback(score=score, expected=expected, comment=comment or None)
    except ValidationError as error:
        raise FeedbackError(f"Bad feedback ({explain(error)}). A score is a number from 0 to 1, or a bool.") from None


def needs(core: Core, episode: Episode) -> set[str]:
    """What a process must have to learn from an episode as the one that served it would."""
    agent = episode.runs[episode.chosen].profile.rpartition("#")[0]
    return {
        f"agent:{agent}",
        *(f"plugin:{name}" for name in core.hooks.plugins("coevo_score", "coevo_assign_credit")),
        *(["scorer"] if core.scorer else []),
        *(["model"] if core.models else []),
    }


def record(
    tx: Transaction, core: Core, id: str | None, key: str | None, scope: str | None, given: Feedback
) -> list[Event]:
    if key is not None:
        running = [t for t in list(core.open.values()) if t.task.key == key and scope in (None, t.task.scope)]
        found = running[-1] if len(running) == 1 else history.by_key(tx, key, scope)
        if found is None:
            raise FeedbackError(f"No episode in {core.database.name} has the key {key!r:.80}.")
        id = found.id
    assert id is not None
    episode = history.get_episode(tx, id)
    if episode is None and id not in core.open:
        hint = "It may be past the retention." if is_id(id) and core.retention else "For a key of your own, write key=."
        raise FeedbackError(f"There is no episode {id!r:.80} in {core.database.name}. {hint}")
    revision, earlier = history.latest_feedback(tx, id)
    if given == earlier and not history.rolled_back_since_feedback(tx, id):
        return []
    if jobs.at_least(tx, limits.QUEUED_JOBS):
        raise FeedbackError(
            f"The feedback was not recorded: {limits.QUEUED_JOBS:,} learning jobs are queued, which is the limit. "
            "Give it again once a process with the agents has worked through them. coevo status shows the queue."
        )
    history.add_feedback(tx, id, revision + 1, given)
    return rate(tx, episode, given) if episode else []


def catch_up(tx: Transaction, episode: Episode) -> bool:
    """Apply feedback that came while the episode was still running."""
    _, given = history.latest_feedback(tx, episode.id)
    if given is not None:
        rate(tx, episode, given)
    return given is not None
