"""Writing feedback to the store, and queueing what is to be learned from it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from coevo_plugins.engine.plugins.redaction import redacted
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.writes import rules, targets
from coevo_plugins.engine.writes.ratings import rate, take_back
from coevo_plugins.records import limits
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.base import Record, explain, is_id
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import FeedbackError, StoreUnavailable, UnknownEpisode
from coevo_plugins.records.feedback import Feedback, added_up, is_empty, outranked, without_customers
from coevo_plugins.records.insight import Insight, Origin
from coevo_plugins.records.profile import agent_of
from coevo_plugins.store import history, jobs
from coevo_plugins.store.database import Transaction


class Part(Record):
    """What one call of `feedback` said."""

    feedback: Feedback
    old_rule: str | None = None
    """The id or the text of the rule that its rule replaces."""


def parse(
    score: Any = None,
    expected: Any = None,
    comment: Any = None,
    seat: Any = None,
    expected_calls: Any = None,
    by: Any = None,
    share: Any = False,
    rule: Any = None,
    replaces: Any = None,
    speaker: Any = None,
) -> Part:
    _check_teacher(by)
    if not isinstance(share, bool):
        raise FeedbackError(f"share= takes True or False, not {share!r:.80}.")
    if share and by == "customer":
        raise FeedbackError('Only staff can teach every scope, so share=True can\'t go with by="customer".')
    # A form sends the fields that were left blank. Its sender meant to share those words, and not the task.
    meant_words = comment is not None or rule is not None
    replaces = replaces.id if isinstance(replaces, Insight) else replaces
    expected, comment, seat, calls, rule, replaces, speaker = (
        None if isinstance(one, str) and not one.strip() else one
        for one in (expected, comment, seat, expected_calls, rule, replaces, speaker)
    )
    share = share and (not meant_words or bool(comment or rule))
    calls = targets.read_calls(calls)
    _check_rule(rule, replaces, by)
    if score is None and expected is None and calls is None and speaker is None and not comment and not rule:
        raise FeedbackError(
            "Feedback needs at least one of score=, expected=, expected_calls=, speaker=, comment= and rule=."
        )
    if not isinstance(speaker, str | None):
        raise FeedbackError(
            f"speaker= takes the name of the member who should have taken the task, not {speaker!r:.80}."
        )
    expected = as_json(expected)
    if (size := len(as_text(expected)) + len(str(comment or "")) + len(as_text(as_json(calls)))) > limits.TEXT_CHARS:
        raise FeedbackError(f"The feedback has {size:,} characters, and the limit is {limits.TEXT_CHARS:,}.")
    rating = {"score": score, "expected": expected, "expected_calls": calls, "seat": seat, "by": by or "staff"}
    rating["speaker"] = speaker and speaker.strip()
    words = {"comment": comment or None, "comment_by": by, "rules": [rule.strip()] if rule else [], "share": share}
    try:
        return Part(feedback=Feedback.model_validate(rating | words), old_rule=replaces and replaces.strip())
    except ValidationError as error:
        raise FeedbackError(f"Bad feedback ({explain(error)}). A score is a number from 0 to 1, or a bool.") from None


def _check_teacher(by: Any) -> None:
    if by is not None and (not isinstance(by, str) or by not in ("staff", "customer")):
        raise FeedbackError(f'by= takes "staff" or "customer", not {by!r:.80}.')


def _check_rule(rule: Any, replaces: Any, by: Any) -> None:
    if not isinstance(rule, str | None):
        raise FeedbackError(f"rule= takes one rule as text, not {rule!r:.80}.")
    if not isinstance(replaces, str | None):
        raise FeedbackError(f"replaces= takes an old rule's id or text, not {replaces!r:.80}.")
    if replaces and not rule:
        raise FeedbackError("replaces= needs the new rule in rule=. To take a rule out, use retire_insight.")
    if rule and by == "customer":
        raise FeedbackError('A customer can\'t give a rule. Pass their words as comment=, with by="customer".')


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
    try:
        part = await redacted(core.hooks, parse(**parts))
    except targets.MalformedCalls as error:
        episode = await core.read(lambda tx: _find(tx, core, id, key, scope)[1])
        raise FeedbackError(f"{error} {targets.list_tools(episode.attempts) if episode else ''}".strip()) from None
    return await _write(core, lambda tx: _record(tx, core, *_find(tx, core, id, key, scope), part))


async def withdraw(core: Core, id: str | None, key: str | None, scope: str | None, by: Any) -> list[Event]:
    _check_teacher(by)
    return await _write(core, lambda tx: _withdraw(tx, *_find(tx, core, id, key, scope), by == "customer"))


async def _write(core: Core, write: Callable[[Transaction], list[Event]]) -> list[Event]:
    """Wait while the store is making progress, and fail at once if it is known to have stalled."""
    timeout, wanted = core.ratings, True

    def change(tx: Transaction) -> list[Event]:
        return write(tx) if wanted else []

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


def _record(tx: Transaction, core: Core, id: str, episode: Episode | None, part: Part) -> list[Event]:
    given, running = part.feedback, None if episode else core.open.get(id)
    if episode and episode.purpose == "practice":
        raise FeedbackError(f"The episode {id} is practice, which takes no feedback. Edit or retire its example.")
    if episode:
        given = targets.checked(given, episode)
        task, number, pool = episode.task, episode.number, episode.pool
    elif running is None:
        raise UnknownEpisode(f"The episode {id} ended without an answer.")
    else:
        task, number, pool = running.task, running._step.number, tuple(running._step.seats)
        given = given.model_copy(update={"seat": given.seat and targets.find_seat(given.seat, pool)})
        given = targets.with_speaker(given, [one for one in pool if not running._step.seats[one].selects])
    origin = Origin(episodes=(id,), number=number)
    events = rules.from_feedback(tx, given, part.old_rule, task, origin, pool) if given.rules else []

    revision, earlier = history.latest_feedback(tx, id)
    if earlier and outranked(earlier, given):
        history.add_unused_feedback(tx, id, given)
        reason = "feedback that isn't staff's was stored and not used, since staff have given their own on this task"
        events.append(history.add_event(tx, Event(kind="note", reason=reason, episode=id)))
    total = added_up(earlier or Feedback(), given)
    if total == earlier and not history.rolled_back_since_feedback(tx, id):
        return events
    if jobs.at_least(tx, limits.QUEUED_JOBS):
        raise StoreUnavailable(
            f"The feedback was not recorded: {limits.QUEUED_JOBS:,} learning jobs are queued, which is the limit. "
            "Give it again once a process with the agents has worked through them. coevo status shows the queue."
        )
    history.add_feedback(tx, id, revision + 1, total)
    return events + (rate(tx, episode, total, first=not revision) if episode else [])


def _withdraw(tx: Transaction, id: str, episode: Episode | None, by_customer: bool) -> list[Event]:
    revision, earlier = history.latest_feedback(tx, id)
    if earlier is None or (left := without_customers(earlier) if by_customer else Feedback()) == earlier:
        return []
    if episode is None:
        raise FeedbackError(f"The episode {id} is still running. Withdraw its feedback once it has its answer.")
    history.add_feedback(tx, id, revision + 1, left)
    return take_back(tx, episode, by_customer=by_customer) if is_empty(left) else rate(tx, episode, left)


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
