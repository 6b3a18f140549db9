"""Reading a store for a person: how it is doing, and why an episode went as it did."""

import time
from collections import Counter, defaultdict
from math import inf
from statistics import fmean
from typing import get_args

from coevo_plugins.engine.oversight.gain import measure, measure_rehearsed, trend, unpaired
from coevo_plugins.engine.oversight.story import story
from coevo_plugins.engine.oversight.verdicts import tested
from coevo_plugins.engine.oversight.workload import workloads
from coevo_plugins.engine.work.scoring import UNREADABLE
from coevo_plugins.engine.work.trials import is_record
from coevo_plugins.engine.writes.trust import UNSIGNED
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.describing import reason_of
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.gain import CONTROL
from coevo_plugins.records.insight import ANY, Insight, Status
from coevo_plugins.records.run import Attempt, Run
from coevo_plugins.records.status import WARNINGS, Explanation, Health, Prompted, Tested
from coevo_plugins.store import costs, history, jobs, spending, summary, switches
from coevo_plugins.store.database import Transaction

_WINDOW = 50
_TRIALS = 500  # the latest, among which an episode's are looked for
_FAILURES, _PENDING = 5, 50
_SHOWN = ("lesson", "comment", "example")
_RECHECK = (
    "An agent's own prompt has changed, and {} of its rules, which are still in force, may contradict the new one."
)
_REASONS = ("note", "verdict", "insight_rejected", "bad_reply", "refused", "failure")


def health(tx: Transaction, knowledge: Knowledge, trouble: str | None) -> Health:
    tasks, (waiting, parked) = summary.tasks(tx), jobs.counts(tx)
    counts = {
        f"{kind} {status}": count
        for kind in _SHOWN
        for status in get_args(Status)
        if (count := knowledge.count(kind=[kind], status=[status], in_use=None))
    }
    voided = None if tasks.judged else _voided(tx)
    found = Health(
        tasks=tasks.served,
        rated=tasks.rated,
        judged=tasks.judged,
        practiced=tasks.practiced,
        gain=measure(tx),
        rehearsed_gain=measure_rehearsed(tx),
        trend=trend(tx),
        usage=spending.totals(tx),
        savings=costs.savings(tx),
        work=workloads(tx),
        insights=dict(sorted(counts.items())),
        pending=(pending := _pending(knowledge)),
        recheck=(stale := recheck(knowledge)),
        waiting=waiting,
        lag=max(0.0, time.time() - (jobs.oldest_feedback(tx) or inf)),
        parked=parked,
        frozen=switches.is_on(tx, "frozen"),
        review=switches.is_on(tx, "review"),
        failures=history.read_events(tx, ["failure"], limit=_FAILURES),
        idle=[],
        warnings=[one for one in (trouble, voided, _unusable(tx), _falling(tx), _collapsed(tx, knowledge)) if one]
        + [*filter(None, [_unsigned(pending), stale and _RECHECK.format(len(stale))]), *_from_plugins(knowledge)],
    )
    idle = _idle_agents(tx, knowledge) if knowledge.has(kind=_SHOWN) else _idle(tx, found)
    return found.model_copy(update={"idle": idle})


def _pending(knowledge: Knowledge) -> list[Insight]:
    kinds = ("lesson", "comment", "example")
    found = (knowledge.insights(_PENDING, kind=[kind], in_use=[False], status=["pending"]) for kind in kinds)
    return [one for some in found for one in some][:_PENDING]


def recheck(knowledge: Knowledge) -> list[Insight]:
    ids = dict.fromkeys(id for agent in knowledge.agents() for id in agent.recheck)
    return [one for one in map(knowledge.insight, ids) if one and one.in_use]


def _unsigned(pending: list[Insight]) -> str | None:
    if not any(one.evidence.verdict == UNSIGNED for one in pending):
        return None
    return (
        "Comments that came with no by= wait for approval, since they may be an end user's. For a standing order, "
        'pass rule= instead. For a remark from staff, add by="staff".'
    )


def _from_plugins(knowledge: Knowledge) -> list[str]:
    scopes: dict[str, list[str | None]] = defaultdict(list)
    for entry in knowledge.state_in_all_scopes(WARNINGS):
        if entry.value:
            scopes[str(entry.value)].append(entry.scope)

    def where(own: list[str | None]) -> str:
        return "" if None in own else f" (In the scope {own[0]!r}.)" if len(own) == 1 else f" (In {len(own)} scopes.)"

    return [message + where(own) for message, own in scopes.items()]


def _idle_agents(tx: Transaction, knowledge: Knowledge) -> list[str]:
    """Why an agent or team that has lately had feedback holds no insight, while others on the store do."""
    latest = {episode.pool: episode for episode in history.recent_episodes(tx, _WINDOW, rated=True)[::-1]}
    reasons = []
    for pool, episode in latest.items():
        holders = [*pool, ANY, *(profile.id for profile in knowledge.profiles() if profile.agent in pool)]
        if not knowledge.has(kind=_SHOWN, holder=holders):
            logged = [reason_of(event) for event in history.read_events(tx, _REASONS, episode.id)]
            reasons.append(
                f"Nothing has been learned for {', '.join(pool)}. {logged[-1] if logged else _what_it_takes(episode)}"
            )
    return reasons


def _what_it_takes(episode: Episode | None) -> str:
    tools = episode and any(attempt.tools for attempt in episode.attempts)
    example = "a tool call that was rated good, or one in expected_calls=" if tools else "a success or expected="
    return f"An example needs {example}. A rule needs rule=, or a model and several failures."


def _idle(tx: Transaction, found: Health) -> list[str]:
    if not (found.rated or found.judged or found.practiced or history.read_events(tx, _REASONS, limit=1)):
        return ["No task has had feedback, which learning needs." if found.tasks else "No task has been served."]
    pending = sum(count for name, count in found.insights.items() if name.endswith("pending"))
    plain = {
        "Learning is frozen.": found.frozen,
        f"{pending} insights wait for approval.": pending,
        f"{found.waiting} jobs wait for a retry, or for a process that has the agents and is learning.": found.waiting,
    }
    logged = Counter(reason_of(event) for event in history.read_events(tx, _REASONS, limit=500))
    reasons = [text for text, holds in plain.items() if holds] + [
        f"{why} ({n} times)" for why, n in logged.most_common(3)
    ]
    latest = history.recent_episodes(tx, 1, rated=True)
    return reasons or [_what_it_takes(latest[0] if latest else None)]


def _voided(tx: Transaction) -> str | None:
    events = history.read_events(tx, ["scores_voided"], limit=1)
    return f"No judged score is left, since {events[0].reason}." if events else None


def _unusable(tx: Transaction) -> str | None:
    """Why the latest right answers teach nothing: the scorer raises, or their fields are no seat's."""
    latest = [one for one in history.recent_episodes(tx, _FAILURES, rated=True) if one.expected is not None]
    if latest and all(one.score is None for one in latest):
        failures = (event.reason for one in latest for event in history.read_events(tx, ["failure"], one.id))
        if reason := next((reason for reason in failures if "The scorer failed" in reason), None):
            return f"None of the latest answers with expected= could be scored. {reason}"
    notes = (event for one in latest if one.score is None for event in history.read_events(tx, ["note"], one.id))
    if unread := {event.episode for event in notes if event.reason == UNREADABLE}:
        return f"On {len(unread)} of the latest {len(latest)} tasks with expected=, {UNREADABLE}."
    for episode in latest:
        if isinstance(episode.expected, dict) and isinstance(episode.answer, dict) and episode.answer:
            owned = any(episode.expected_of(attempt) is not None for attempt in episode.attempts)
            if not owned and not episode.expected.keys() & episode.answer.keys():
                return (
                    f"expected= has only {', '.join(episode.expected)}, and the answer's fields are: "
                    f"{', '.join(episode.answer)}. To correct an answer, give the label the name of its field."
                )
    return None


def _falling(tx: Transaction) -> str | None:
    scores = [score for _, score, variant in summary.scores(tx, 5 * _WINDOW) if variant != CONTROL]
    for size in (_WINDOW // 2, _WINDOW):
        late, early = scores[-size:], scores[:-size]
        if len(early) >= size and unpaired(late, early)[2] < -0.05:
            return (
                f"The score has fallen from {fmean(early):.2f} to {fmean(late):.2f} over the last {size} rated tasks."
            )
    return None


def _collapsed(tx: Transaction, knowledge: Knowledge) -> str | None:
    recent = [e for e in history.recent_episodes(tx, 2 * _WINDOW, purpose="live") if e.structure != "native"]
    if len(recent) < 2 * _WINDOW:
        return None
    agents = {agent for episode in recent for agent in episode.pool}
    pool = [profile for profile in knowledge.profiles() if profile.active and profile.agent in agents]
    ((profile, count),) = Counter(episode.runs[episode.chosen].profile for episode in recent).most_common(1)
    if len(pool) < 3 or count < 0.95 * len(recent):
        return None
    return f"Diversity has collapsed: {profile} gave {count} of the last {len(recent)} answers."


def explanation(tx: Transaction, knowledge: Knowledge, episode: Episode) -> Explanation:
    prompts = [_prompted(knowledge, run, attempt) for run in episode.runs for attempt in run.attempts]
    events = history.read_events(tx, episode=episode.id)
    decided = {str(event.data.get("insight")) for event in events if event.kind == "verdict"}
    parts = [(one, _part_in(one, episode)) for one in tested(knowledge, _TRIALS)]
    return Explanation(
        episode=episode,
        why=story(knowledge, episode) + [part for _, part in parts if part],
        prompts=prompts,
        events=events,
        trials=[one for one, part in parts if part or one.id in decided],
    )


def _part_in(trial: Tested, episode: Episode) -> str | None:
    for attempt in episode.attempts:
        if (chance := attempt.trials.get(trial.id, 1)) < 1:
            drawn = "shown" if trial.id in attempt.insights else "withheld"
            return f"The candidate {trial.id} was {drawn} at random. It had a {chance:.0%} chance of being shown."
    for pair in trial.pairs:
        if pair.episode == episode.number:
            scores = f"{pair.before:.2g} without it and {pair.after:.2g} with it"
            return f"It was among the {pair.how} that screened the candidate {trial.id}, and scored {scores}."
    return None


def _prompted(knowledge: Knowledge, run: Run, attempt: Attempt) -> Prompted:
    made = {insight.id for insight in attempt.unstored}
    left_out = (knowledge.insight(id) for id in attempt.trials if id not in attempt.insights)
    return Prompted(
        run=run.number,
        step=run.step,
        profile=attempt.profile,
        briefing=attempt.briefing(knowledge.insight),
        withheld=[one.task for one in left_out if one and not is_record(one)],
        forgotten=sum(id not in made and knowledge.insight(id) is None for id in attempt.insights),
        answer=attempt.answer,
        trace=attempt.trace,
    )
