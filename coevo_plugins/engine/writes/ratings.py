"""Giving an episode its feedback, real or a judge's, and taking back what earlier feedback taught."""

from collections.abc import Callable
from functools import partial
from typing import Any

from coevo_plugins.engine.plugins.hooks import Hooks
from coevo_plugins.engine.services import stages
from coevo_plugins.engine.services.job_requirements import BUDGET
from coevo_plugins.engine.writes import repeats
from coevo_plugins.engine.writes.insights import keep_repeated
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.feedback import Feedback
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.limits import QUEUED_JOBS
from coevo_plugins.records.run import VERIFIER, Score
from coevo_plugins.store import credits, history, jobs, learned, switches
from coevo_plugins.store.database import Transaction

_JUDGING_BACKLOG = 1_000  # jobs; judging is optional, and must leave the queue to real feedback
_UNRATED: dict[str, Any] = {
    "feedback": None,
    "score": None,
    "critique": None,
    "seat_scores": {},
    "blame": None,
    "credits": {},
}


def rate(tx: Transaction, episode: Episode, given: Feedback, *, first: bool = False, **more: str | None) -> list[Event]:
    """`given` is all of the episode's feedback, the earlier parts included. `first` says that it never had any."""
    events = []
    # Feedback that was withdrawn may have been brought back by a rollback.
    rated = episode.feedback is not None or episode.judge is not None
    if rated or (not first and history.latest_feedback(tx, episode.id)[0] > 1):
        events = _unrate(tx, episode, "feedback_revised")
        if _revises(episode, given):
            gone = partial(_is_outdated, old=episode.feedback, new=given)
            events += withdraw_insights(tx, episode, "the feedback that it came from was revised", gone)
    score = None if given.corrected_later else given.score
    afresh = _UNRATED | {"feedback": given, "score": score, "judge": None} | more
    history.update_episode(tx, episode.model_copy(update=afresh))
    jobs.add(tx, jobs.Job(jobs.CREDIT, "", episode.id, history.needs_of(tx, episode.id)))
    return events


def take_back(tx: Transaction, episode: Episode, *, by_customer: bool) -> list[Event]:
    """Leave an episode unrated, and withdraw what it taught: its rules too, unless a customer is asking."""
    events = _unrate(tx, episode, "feedback_withdrawn")
    history.update_episode(tx, episode.model_copy(update=_UNRATED))
    gone = partial(_is_outdated, old=episode.feedback, new=Feedback(by="customer")) if by_customer else None
    events += withdraw_insights(tx, episode, "the feedback that it came from was withdrawn", gone)
    if (verdict := episode.runs[episode.chosen].verified) is not None:
        score_as(tx, episode.model_copy(update=_UNRATED), verdict, VERIFIER, first=True)
    return events


def _unrate(tx: Transaction, episode: Episode, kind: str) -> list[Event]:
    jobs.cancel(tx, episode.id, stages.FROM_FEEDBACK)
    credits.withdraw(tx, episode)
    reason = f"the score from {episode.judge} is withdrawn" if episode.judge else "the earlier credit is withdrawn"
    return [history.add_event(tx, Event(kind=kind, reason=reason, episode=episode.id))]


def _revises(episode: Episode, new: Feedback) -> bool:
    """Whether what was learned from the earlier parts may now be wrong. A part that only adds to them leaves it."""
    if (old := episode.feedback) is None or episode.judge is not None:
        return True
    parts = ("score", "expected", "expected_calls", "comment", "by", *["comment_by"] * bool(old.comment))
    changed = any(getattr(old, part) not in (None, getattr(new, part)) for part in parts)
    rescored = new.corrected_later != old.corrected_later or (
        old.score is None and new.score not in (None, episode.score)
    )
    return (
        changed
        or rescored
        or (old.seat, old.speaker, old.speaker_shared) != (new.seat, new.speaker, new.speaker_shared)
        or (old.share != new.share and bool(old.comment) == bool(new.comment))
    )


def _is_outdated(insight: Insight, old: Feedback | None, new: Feedback) -> bool:
    """A rule goes only when it is withdrawn, and a comment only when it changes."""
    if insight.kind == "comment":
        return old is None or any(
            getattr(old, part) != getattr(new, part) for part in ("comment", "comment_by", "comment_seat", "share")
        )
    # Or one customer could take a rule away from all the others.
    outvoted = new.by == "customer" and insight.scope is None and _is_live_rule(insight)
    return not outvoted and repeats.words_in(insight) is None


def queue_judging(tx: Transaction, hooks: Hooks, episode: str, *needs: str) -> bool:
    judges = hooks.plugins("coevo_judge")
    if not judges or switches.is_on(tx, "frozen") or jobs.at_least(tx, _JUDGING_BACKLOG):
        return False
    # Under the judge's name, so that it isn't replaced in the middle of a verdict.
    wants = {*history.needs_of(tx, episode), *needs, *(f"plugin:{name}" for name in judges)}
    jobs.add(tx, jobs.Job(stages.JUDGE, judges[0], episode, [*wants]))
    return True


def judge(tx: Transaction, id: str, verdict: Score, judge: str) -> list[Event]:
    episode = history.get_episode(tx, id)
    if episode is None or episode.feedback is not None:
        return []  # real feedback has come meanwhile
    return score_as(tx, episode, verdict, judge)


def take_verdict(tx: Transaction, episode: Episode) -> bool:
    """Give a new episode the verifier's score, if it has one. Half of the queue is left to real feedback."""
    verdict = episode.runs[episode.chosen].verified
    if verdict is None or jobs.at_least(tx, QUEUED_JOBS // 2):
        return False
    score_as(tx, episode, verdict, VERIFIER, first=True)
    return True


def score_as(tx: Transaction, episode: Episode, verdict: Score, judge: str, first: bool = False) -> list[Event]:
    history.add_judgement(tx, episode.id, judge, given := Feedback(score=verdict.value))
    return rate(tx, episode, given, first=first, judge=judge, critique=verdict.comment)


def void(tx: Transaction, hooks: Hooks, judge: str) -> int:
    """The newest answers are judged again first, as the budget allows. Returns how many scores went."""
    scored = history.judged_by(tx, judge)
    credits.void(tx, judge, scored)
    for episode in scored:
        jobs.cancel(tx, episode.id, stages.FROM_FEEDBACK)
        withdraw_insights(tx, episode, "the judge that it came from was replaced")
        # It keeps the judge's name: a rollback may bring the credit back, for the next feedback to withdraw.
        history.update_episode(tx, episode.model_copy(update=_UNRATED))
        queue_judging(tx, hooks, episode.id, BUDGET)
    return sum(episode.feedback is not None for episode in scored)


def withdraw_insights(
    tx: Transaction, episode: Episode, reason: str, only: Callable[[Insight], bool] | None = None
) -> list[Event]:
    """Retire what an episode's earlier feedback taught, and bring back what that had replaced."""
    gone = []
    for insight in filter(only, learned.derived_from(tx, episode.id)):
        outvoted = insight.origin.scopes > 1 and _is_live_rule(insight)  # one scope can't take it from the others
        if insight.status != "withdrawn" and not insight.protected and not outvoted:
            learned.put(tx, insight.model_copy(update={"status": "withdrawn"}))
            learned.bring_back(tx, insight.replaces if insight.in_use else ())
            gone.append(insight)
    events = [
        Event(kind="insight_withdrawn", reason=reason, episode=episode.id, data={"insight": one.id}) for one in gone
    ]
    events = [history.add_event(tx, event) for event in events]
    keep_repeated(tx, gone)
    return events


def _is_live_rule(insight: Insight) -> bool:
    return insight.kind == "lesson" and insight.in_use
