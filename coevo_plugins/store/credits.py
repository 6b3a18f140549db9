"""The credit ledger. Skills and insights' evidence are sums over it, so a credit can be taken back."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import sqlalchemy as sa

from coevo_plugins.records.changes import RecordControl
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.insight import TRIAL_KEPT, Insight
from coevo_plugins.records.profile import RECENT_KEPT, Skill, rows_of, with_rows
from coevo_plugins.records.raters import ANONYMOUS, anchors_of, rater_of, window
from coevo_plugins.records.run import VERIFIER
from coevo_plugins.store import history, learned
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import controls, credits, episodes

_ADD = credits.insert()
_LIVE = credits.c.ended.is_(None)


def grant(tx: Transaction, episode: Episode) -> None:
    """Add an episode's credits to its members' skills, and to the evidence of the insights they were shown."""
    for id, score in episode.credits.items():
        if profile := learned.survivor(tx, id):
            _credit(tx, episode, profile.agent, profile.id, score)
    _count_evidence(tx, episode, +1)


def reward(tx: Transaction, profile: str, type: str, score: float, plugin: str) -> None:
    _add(tx, 0, profile, type, score, f"reward {plugin}", None, False)


def void(tx: Transaction, judge: str, scored: Sequence[Episode]) -> None:
    """Like `withdraw` for each, but counting each skill only once."""
    practice = sa.select(episodes.c.number).where(episodes.c.practice)
    rows = _end(tx, (credits.c.judge == judge) & credits.c.episode.not_in(practice))
    for profile, type in sorted({(row.profile, row.type) for row in rows}):
        _recount(tx, profile, type)
    numbers = {row.episode for row in rows}
    for episode in scored:
        if episode.number in numbers:
            _count_evidence(tx, episode, -1)


def add_control(tx: Transaction, episode: Episode, change: RecordControl) -> bool:
    """The unwrapped agent's skill is stored under the agent's name. False if the episode already has a control."""
    if tx.execute(controls.select().where(controls.c.episode == episode.number)).first():
        return False
    tx.execute(controls.insert(), {"episode": episode.number, **change.model_dump(exclude={"agent", "reason"})})
    if change.control is not None:
        _credit(tx, episode, change.agent, change.agent, change.control)
    return True


def withdraw(tx: Transaction, *rated: Episode) -> None:
    skills = set[tuple[str, str]]()
    for episode in rated:
        rows = _end(tx, credits.c.episode == episode.number)
        skills |= {(row.profile, row.type) for row in rows}
        tx.execute(controls.delete().where(controls.c.episode == episode.number))
        # The ledger says what was granted: after a rollback, the episode may show the credits of later feedback.
        scores, granted = {row.profile: row.score for row in rows}, {}
        for id in {attempt.profile for attempt in episode.attempts} if rows else ():
            if (heir := learned.survivor(tx, id)) and heir.id in scores:
                granted[id] = scores[heir.id]
        judge = next((row.judge for row in rows), None)
        _count_evidence(tx, episode.model_copy(update={"credits": granted, "judge": judge}), -1)
    for profile, type in sorted(skills):
        _recount(tx, profile, type)


def move(tx: Transaction, source: str, target: str) -> None:
    rows = _end(tx, credits.c.profile == source)
    _copy(tx, rows, profile=target)
    for type in sorted({row.type for row in rows}):
        _recount(tx, target, type)


def restore(tx: Transaction, revision: int) -> None:
    """The ledger as it was at a revision."""
    gone = tx.execute(credits.select().where(credits.c.added <= revision, credits.c.ended > revision)).all()
    _end(tx, credits.c.added > revision)
    _copy(tx, gone)
    if tx.counters(history.HIGHEST)[history.HIGHEST]:  # the skills of that time may count forgotten episodes
        for skill in learned.every(tx, Skill):
            _recount(tx, skill.profile, skill.type)


def reset(tx: Transaction, profile: str) -> None:
    """Make a profile's skills uncertain again: what it showed so far becomes only a prior."""
    _end(tx, credits.c.profile == profile)
    for skill in learned.every(tx, Skill, mentioning=profile):
        if skill.profile == profile and skill.count:
            learned.put(tx, Skill(profile=profile, type=skill.type, prior=skill.seen_from(None).mean))


def fold(tx: Transaction, revision: int) -> None:
    """Sum up the credits of deleted episodes, where no rollback could tell them apart. Skills stay as they are."""
    tx.execute(credits.delete().where(credits.c.ended <= revision))
    old = _LIVE & (credits.c.added <= revision) & credits.c.episode.not_in(sa.select(episodes.c.number))
    for profile, type in tx.execute(sa.select(*credits.c["profile", "type"]).where(old).distinct()).all():
        theirs = (credits.c.profile == profile) & (credits.c.type == type)
        newest = sa.select(credits.c.episode).where(theirs, old).order_by(credits.c.episode.desc())
        edge = newest.offset(RECENT_KEPT).limit(1).scalar_subquery()
        # Or one busy scope would push the others' scores out of the ledger.
        skill = _skill(tx, profile, type)
        unused = credits.c.episode.not_in([number for number, _ in skill.recent if skill.raters])
        folded = credits.delete().where(theirs, old, unused, credits.c.episode <= edge)
        sums: dict[tuple[str | None, int], tuple[float, int]] = {}
        for row in tx.execute(folded.returning(credits)).all():
            total, count = sums.get(source := (row.judge, row.rater and ANONYMOUS), (0.0, 0))
            sums[source] = (total + row.score, count + row._mapping["count"])
        for (judge, rater), (total, count) in sums.items():
            place = {"episode": 0, "profile": profile, "type": type, "judge": judge, "rater": rater}
            tx.execute(_ADD, place | {"score": total, "count": count, "added": revision})


def _end(tx: Transaction, which: sa.ColumnElement[bool]) -> Sequence[Any]:
    return tx.execute(credits.update().where(which, _LIVE).values(ended=tx.revision).returning(credits)).all()


def _copy(tx: Transaction, rows: Sequence[Any], **changes: str) -> None:
    kept = [name for name in credits.c.keys() if name not in ("position", "ended")]  # noqa: SIM118
    if rows:
        tx.execute(
            _ADD, [{name: row._mapping[name] for name in kept} | changes | {"added": tx.revision} for row in rows]
        )


def _skill(tx: Transaction, profile: str, type: str) -> Skill:
    return learned.get(tx, Skill, profile, type) or Skill(profile=profile, type=type)


def _recount(tx: Transaction, profile: str, type: str) -> None:
    theirs = _LIVE & (credits.c.profile == profile) & (credits.c.type == type)
    columns = sa.select(*credits.c["episode", "score", "count", "rater"], credits.c.judge.is_not(None))
    rows: list[Any] = sorted(tx.execute(columns.where(theirs)).all())
    scores = [(episode, score, None if judged else rater) for episode, score, _, rater, judged in rows if episode]
    counts = {
        "count": sum(count for _, _, count, _, _ in rows),
        "total": float(sum(score for _, score, _, _, _ in rows)),
        "judged_count": sum(count for _, _, count, _, judged in rows if judged),
        "judged_total": float(sum(score for _, score, _, _, judged in rows if judged)),
        **with_rows(window(scores, RECENT_KEPT), any(row.rater for row in rows)),
    }
    _put(tx, _skill(tx, profile, type).model_copy(update=counts))


def _put(tx: Transaction, skill: Skill) -> None:
    """The skills of one task type are compared with each other, so they have the same anchors."""
    learned.put(tx, skill)
    if skill.raters:
        alike = [one for one in learned.every(tx, Skill, mentioning=skill.type) if one.type == skill.type]
        anchors = anchors_of(row for one in alike for row in rows_of(one))
        for one in (one for one in alike if one.raters and one.anchors != anchors):
            learned.put(tx, one.model_copy(update={"anchors": anchors}))


def _credit(tx: Transaction, episode: Episode, agent: str, holder: str, score: float) -> None:
    known, type = learned.get(tx, learned.Agent, agent), episode.task.type or ""
    if known is not None and episode.number > known.since:
        _add(tx, episode.number, holder, type, score, episode.judge, episode.task.scope, episode.from_customer)


def _add(
    tx: Transaction,
    number: int,
    profile: str,
    type: str,
    score: float,
    judge: str | None,
    scope: str | None,
    customer: bool,
) -> None:
    rater, skill = 0 if judge else rater_of(scope, customer), _skill(tx, profile, type)
    row = {"episode": number, "profile": profile, "type": type, "score": score, "judge": judge, "rater": rater}
    tx.later(_ADD, row | {"count": 1, "added": tx.revision})
    if rater and not skill.raters:  # only the ledger knows which of the earlier scores were a judge's
        _recount(tx, profile, type)
    else:
        _put(tx, skill.credited(number, score, judge is not None, scope=scope, customer=customer))


def _count_evidence(tx: Transaction, episode: Episode, sign: int) -> None:
    """One episode counts once for an insight, with the mean credit of those who saw it, or might have."""
    credited = [attempt for attempt in episode.attempts if attempt.profile in episode.credits]
    for id in dict.fromkeys(id for attempt in credited for id in (*attempt.insights, *attempt.trials)):
        if (insight := learned.get(tx, Insight, id)) is None:
            continue
        old, new = insight.evidence, dict[str, object]()
        if readers := {a.profile: episode.credits[a.profile] for a in credited if id in a.insights}:
            shown, total = ("judged_shown", "judged_total") if episode.judge else ("shown", "total")
            new = {shown: getattr(old, shown) + sign, total: getattr(old, total) + sign * fmean(readers.values())}
        drawn = {a.profile: a for a in credited if id in a.trials}
        if drawn and episode.number > old.since and episode.judge in (None, VERIFIER):
            rows = [row for row in old.trial if row[0] != episode.number]
            if sign > 0:
                first, score = next(iter(drawn.values())), fmean(episode.credits[profile] for profile in drawn)
                rows.append((episode.number, first.trials[id], id in first.insights, score))
            rows = sorted(rows)[-TRIAL_KEPT:]
            new["trial"] = tuple(rows)
            if insight.scope is None and (episode.task.scope or old.trial_scopes):
                new["trial_scopes"] = _trial_scopes(tx, episode, [row[0] for row in rows], old.trial_scopes)
        learned.put(tx, insight.model_copy(update={"evidence": old.model_copy(update=new)}))


def _trial_scopes(tx: Transaction, episode: Episode, numbers: list[int], known: dict[int, int]) -> dict[int, int]:
    """A scope goes by the number of its first episode in the test, so that its name isn't in a shared insight."""
    if episode.task.scope is not None and episode.number in numbers:
        same = (episodes.c.scope == episode.task.scope) & episodes.c.number.in_(known)
        earlier = tx.execute(sa.select(episodes.c.number).where(same).limit(1)).scalar()
        known = known | {episode.number: episode.number if earlier is None else known[earlier]}
    return {number: known[number] for number in numbers if number in known}
