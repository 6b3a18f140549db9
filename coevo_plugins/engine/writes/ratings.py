"""Giving an episode its feedback, real or a judge's, and taking back what earlier feedback taught."""

from typing import Any

from coevo_plugins.engine.plugins.hooks import Hooks
from coevo_plugins.engine.services import stages
from coevo_plugins.engine.services.job_requirements import BUDGET
from coevo_plugins.engine.writes import comments
from coevo_plugins.engine.writes.insights import keep_repeated
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode, Score
from coevo_plugins.records.feedback import Feedback
from coevo_plugins.records.insight import Insight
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


def rate(tx: Transaction, episode: Episode, given: Feedback, **more: str | None) -> list[Event]:
    events = []
    if episode.feedback is not None or episode.judge is not None:
        jobs.cancel(tx, episode.id, stages.FROM_FEEDBACK)
        credits.withdraw(tx, episode)
        reason = "the judge's score is withdrawn" if episode.judge else "the earlier credit is withdrawn"
        revised = history.add_event(tx, Event(kind="feedback_revised", reason=reason, episode=episode.id))
        events = [revised, *withdraw_insights(tx, episode, "the feedback that it came from was revised", given)]
    afresh = _UNRATED | {"feedback": given, "score": given.score, "judge": None} | more
    history.update_episode(tx, episode.model_copy(update=afresh))
    jobs.add(tx, episode.id, [(jobs.CREDIT, "", history.needs_of(tx, episode.id))])
    return events


def queue_judging(tx: Transaction, hooks: Hooks, episode: str, *needs: str) -> bool:
    judges = hooks.plugins("coevo_judge")
    if not judges or switches.is_on(tx, "frozen") or jobs.at_least(tx, _JUDGING_BACKLOG):
        return False
    # Under the judge's name, so that it isn't replaced in the middle of a verdict.
    wants = {*history.needs_of(tx, episode), *needs, *(f"plugin:{name}" for name in judges)}
    jobs.add(tx, episode, [(stages.JUDGE, judges[0], wants)])
    return True


def judge(tx: Transaction, id: str, verdict: Score, judge: str) -> list[Event]:
    episode = history.get_episode(tx, id)
    if episode is None or episode.feedback is not None:
        return []  # real feedback has come meanwhile
    history.add_judgement(tx, id, judge, given := Feedback(score=verdict.value))
    return rate(tx, episode, given, judge=judge, critique=verdict.comment)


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


def withdraw_insights(tx: Transaction, episode: Episode, reason: str, revised: Feedback | None = None) -> list[Event]:
    """Retire what an episode's earlier feedback taught, and bring back what that had replaced."""
    gone, same_comment = [], revised is not None and comments.is_unchanged(episode.feedback, revised)
    for insight in learned.derived_from(tx, episode.id):
        # Or one customer, or one scope of several, could take a rule away from all the others.
        outvoted = insight.origin.scopes > 1 or (revised and revised.by == "customer" and insight.scope is None)
        stays = (outvoted and _is_live_rule(insight)) or (same_comment and comments.comment_in(insight))
        if insight.status != "withdrawn" and not insight.protected and not stays:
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
