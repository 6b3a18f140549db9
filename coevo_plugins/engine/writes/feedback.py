"""Writing feedback to the store, and queueing what is to be learned from it."""

from functools import partial
from typing import Any

from pydantic import ValidationError

from coevo_plugins.engine.plugins.redaction import redacted
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.writes import targets
from coevo_plugins.engine.writes.ratings import rate
from coevo_plugins.records import limits
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.base import explain, is_id
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import FeedbackError, StoreUnavailable, UnknownEpisode
from coevo_plugins.records.feedback import Feedback
from coevo_plugins.records.profile import agent_of
from coevo_plugins.store import history, jobs
from coevo_plugins.store.database import Transaction


def parse(
    score: Any = None,
    expected: Any = None,
    comment: Any = None,
    seat: Any = None,
    expected_calls: Any = None,
    by: Any = "staff",
    share: Any = False,
) -> Feedback:
    if not isinstance(by, str) or by not in ("staff", "customer"):
        raise FeedbackError(f'by= takes "staff" or "customer", not {by!r:.80}.')
    if not isinstance(share, bool):
        raise FeedbackError(f"share= takes True or False, not {share!r:.80}.")
    if share and by == "customer":
        raise FeedbackError('Only staff can teach every scope, so share=True can\'t go with by="customer".')
    # A form sends the fields that were left blank.
    parts = (expected, comment, seat, expected_calls)
    expected, comment, seat, calls = (None if isinstance(one, str) and not one.strip() else one for one in parts)
    calls = targets.read_calls(calls)
    if score is None and expected is None and calls is None and not comment:
        raise FeedbackError("Feedback needs at least one of score=, expected=, expected_calls= and comment=.")
    expected = as_json(expected)
    if (size := len(as_text(expected)) + len(str(comment or "")) + len(as_text(as_json(calls)))) > limits.TEXT_CHARS:
        raise FeedbackError(f"The feedback has {size:,} characters, and the limit is {limits.TEXT_CHARS:,}.")
    try:
        return Feedback(
            score=score, expected=expected, comment=comment or None, seat=seat, expected_calls=calls, by=by, share=share
        )
    except ValidationError as error:
        raise FeedbackError(f"Bad feedback ({explain(error)}). A score is a number from 0 to 1, or a bool.") from None


def needs(core: Core, episode: Episode) -> set[str]:
    """What a process must have to learn from an episode as the one that served it would."""
    agent = agent_of(episode.runs[episode.chosen].profile)
    hooks = [
        "coevo_redact",
        "coevo_score",
        "coevo_assign_credit",
        *["coevo_assign_blame"] * (len(episode.attempts) > 1),
    ]
    return {
        f"agent:{agent}",
        *(f"plugin:{name}" for name in core.hooks.plugins(*hooks)),
        *(["scorer"] if core.scorer else []),
        *(["model"] if core.models else []),
    }


async def give(core: Core, id: str | None, key: str | None, scope: str | None, parts: dict[str, Any]) -> list[Event]:
    """Record feedback. Wait while the store is making progress, and fail at once if it is known to have stalled."""
    timeout, wanted = core.ratings, True
    try:
        given = await redacted(core.hooks, parse(**parts))
    except targets.MalformedCalls as error:
        episode = await core.read(lambda tx: _find(tx, core, id, key, scope)[1])
        raise FeedbackError(f"{error} {targets.list_tools(episode.attempts) if episode else ''}".strip()) from None

    def change(tx: Transaction) -> list[Event]:
        return _record(tx, core, id, key, scope, given) if wanted else []

    if written := await timeout.attempt(partial(core.write_now, change)):
        return written.result()
    wanted = False  # or it might land after the caller's next try, and replace that
    raise StoreUnavailable(
        f"The store {core.database.name} has been locked or silent for {timeout.seconds:g} seconds. "
        "Give the feedback again later."
    )


def _find(
    tx: Transaction, core: Core, id: str | None, key: str | None, scope: str | None
) -> tuple[str, Episode | None]:
    """The episode's id, and the episode unless it is still running."""
    place = core.database.name if scope is None else f"the scope {scope!r} of {core.database.name}"
    if key is not None:
        running = [t for t in list(core.open.values()) if t.task.key == key and scope in (None, t.task.scope)]
        found = running[-1] if len(running) == 1 else history.by_key(tx, key, scope)
        if found is None:
            raise UnknownEpisode(f"No episode in {place} has the key {key!r:.80}.")
        id = found.id
    assert id is not None
    episode = history.get_episode(tx, id)
    if (known := episode or core.open.get(id)) is None or scope not in (None, known.task.scope):
        why = "" if known else f" {_why_unknown(tx, id)}"
        raise UnknownEpisode(f"There is no episode {id!r:.80} in {place}.{why}")
    return id, episode


def _record(
    tx: Transaction, core: Core, id: str | None, key: str | None, scope: str | None, given: Feedback
) -> list[Event]:
    id, episode = _find(tx, core, id, key, scope)
    if episode:
        given = targets.checked(given, episode)
    elif given.seat is not None and (running := core.open.get(id)):
        given = given.model_copy(update={"seat": targets.find_seat(given.seat, running._step.seats)})
    if episode and episode.purpose == "practice":
        raise FeedbackError(f"The episode {id} is practice, which takes no feedback. Edit or retire its example.")
    revision, earlier = history.latest_feedback(tx, id)
    if given == earlier and not history.rolled_back_since_feedback(tx, id):
        return []
    if given.by == "customer" and earlier and earlier.by == "staff":
        history.add_unused_feedback(tx, id, given)
        reason = "a customer's feedback was stored and not used, since staff have rated this task"
        return [history.add_event(tx, Event(kind="note", reason=reason, episode=id))]
    if jobs.at_least(tx, limits.QUEUED_JOBS):
        raise StoreUnavailable(
            f"The feedback was not recorded: {limits.QUEUED_JOBS:,} learning jobs are queued, which is the limit. "
            "Give it again once a process with the agents has worked through them. coevo status shows the queue."
        )
    history.add_feedback(tx, id, revision + 1, given)
    return rate(tx, episode, given) if episode else []


def _why_unknown(tx: Transaction, id: str) -> str:
    if not is_id(id):
        return "For a key of your own, write key=."
    if failures := history.read_events(tx, ["failure"], id, 1):
        return failures[0].reason
    if not history.last_number(tx):
        return "That store has no episodes: is it the right one?"
    return "It may have been erased by forget() or retention=, or not yet saved by the process that served it."


def catch_up(tx: Transaction, episode: Episode) -> bool:
    """Apply feedback that came while the episode was still running."""
    _, given = history.latest_feedback(tx, episode.id)
    if given is None:
        return False
    try:
        rate(tx, episode, targets.checked(given, episode))
    except FeedbackError as error:  # it couldn't be checked when it came, and there is no caller to tell now
        history.add_event(tx, Event(kind="failure", reason=f"Early feedback was not used: {error}", episode=episode.id))
    return True
