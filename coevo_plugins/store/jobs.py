"""The durable learning queue, and its past."""

import json
import time
from collections.abc import Collection, Container, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import sqlalchemy as sa

from coevo_plugins.records.base import new_id
from coevo_plugins.records.episode import Episode
from coevo_plugins.store import history
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import feedback, jobs, past_jobs

CREDIT, LEARN = "credit", "learn"
"""Feedback is scored by one job, and learned from by a second. That has a part for each plugin."""
LEASE_SECONDS = 20.0
_ASIDE = "(aside)"
_FEW = 8
_RATING = {"feedback", "judge", "score", "critique", "seat_scores", "blame", "credits"}
_KEPT = ("id", "stage", "plugin", "episode", "needs", "parked", "added", "rating", "done")

_OPEN = ~jobs.c.parked
_NOW = sa.bindparam("now", type_=sa.Float)
_others = jobs.alias()
# Each distinct value is found by one step through the index, so a long queue costs no more than a short one.
_first = sa.select(sa.func.min(jobs.c.needs).label("needs")).cte("kinds", recursive=True)
_after = sa.select(sa.func.min(_others.c.needs)).where(_others.c.needs > _first.c.needs).scalar_subquery()
_kinds = _first.union_all(sa.select(_after).where(_first.c.needs.is_not(None)))
_NEEDS = sa.select(_kinds.c.needs).where(_kinds.c.needs.is_not(None))
# A plugin's jobs run one at a time, so that two processes can't overwrite each other's changes to its state.
_RUNNING_HERE = sa.bindparam("running", type_=sa.String, expanding=True)
_TAKEN = (_others.c.lease > "") & ((_others.c.not_before > _NOW) | _others.c.lease.in_(_RUNNING_HERE))
_BUSY = sa.select(_others.c.plugin).where(_TAKEN, _others.c.plugin != _ASIDE)
_FREE = (jobs.c.not_before <= _NOW) & sa.func.coalesce(jobs.c.lease, "").not_in(_RUNNING_HERE)
# The empty suffix keeps the planner off that index, after which it would have to sort the whole queue.
_MINE = _OPEN & (jobs.c.needs + "").in_(sa.bindparam("met", expanding=True))
_NEXT = jobs.select().where(_MINE, _FREE, jobs.c.plugin.not_in(_BUSY)).order_by(jobs.c.id).limit(sa.bindparam("most"))
_NEXT_AT = _NEXT.where(jobs.c.stage == sa.bindparam("at"))
# Whoever holds a job to learn from may be running any plugin.
_NEXT_OWN = _NEXT.where(~sa.exists().where(_TAKEN, _others.c.stage == LEARN))
_DUE_AT = jobs.c.stage.in_(sa.bindparam("stages", expanding=True)) & _MINE & _FREE
_BEHIND = sa.union(_BUSY, sa.select(jobs.c.plugin).where(_DUE_AT))
_PAST = sa.select(jobs.c.id).offset(sa.bindparam("length")).limit(1)
_HELD = jobs.c.lease == sa.bindparam("held")
_ADD, _CHANGE, _KEEP = jobs.insert(), jobs.update().where(_HELD), past_jobs.insert()
_LEASED = jobs.c.lease.in_(sa.bindparam("leases", expanding=True))
_REMOVE = jobs.delete().returning(*jobs.c[_KEPT])
_ROWS, _FINISH = jobs.select().where(_LEASED), jobs.delete().where(_LEASED)
_GIVE_BACK = jobs.update().where(_LEASED).values(lease=None, not_before=0.0)
_TAKE = jobs.update().where(jobs.c.id == sa.bindparam("job"))
_DUE = sa.select(sa.func.min(sa.case((jobs.c.lease.is_(None), jobs.c.not_before), else_=0.0))).where(_MINE)
_COUNTS = sa.select(jobs.c.parked, sa.func.count()).group_by(jobs.c.parked)


class Job(NamedTuple):
    """A row of the queue, or one part of a row."""

    stage: str
    plugin: str
    episode: str
    needs: Sequence[str]
    failures: int = 0
    lease: str = ""
    rating: str | None = None
    done: Sequence[str] = ()
    parts: int = 0
    """For a part: how many share its row and its lease, those that are done included."""

    @property
    def name(self) -> str:
        return f"{self.stage}/{self.plugin}"

    def about(self, episode: Episode) -> Episode:
        """The episode with the feedback that this job is to learn from."""
        if self.rating is None:
            return episode
        return Episode.model_validate(episode.model_dump() | json.loads(self.rating), extra="ignore")


def add(tx: Transaction, job: Job, *, parked: bool = False) -> None:
    row = {name: getattr(job, name) for name in ("stage", "plugin", "episode", "failures", "rating")}
    row |= {"lease": job.lease or None, "not_before": time.time() + LEASE_SECONDS if job.lease else 0.0}
    tx.later(_ADD, row | {"needs": json.dumps(sorted(job.needs)), "parked": parked})


def cancel(tx: Transaction, episode: str, stages: Collection[str]) -> None:
    """Before an episode's rating changes. A job that is already running finds its row gone, and so commits nothing."""
    _keep(tx, tx.execute(_REMOVE.where(jobs.c.episode == episode, jobs.c.stage.in_(stages))).all())
    if rated := history.get_episode(tx, episode):
        theirs = (past_jobs.c.episode == episode) & past_jobs.c.rating.is_(None)
        tx.execute(past_jobs.update().where(theirs).values(rating=rating_of(rated)))


def rating_of(episode: Episode) -> str:
    return episode.model_dump_json(include=_RATING)


def date_from_feedback(tx: Transaction, episode: str) -> None:
    """Feedback that came before its episode was recorded counts as queued from when it was given."""
    given = sa.select(sa.func.max(feedback.c.added)).where(feedback.c.episode == episode).scalar_subquery()
    tx.execute(jobs.update().where(jobs.c.episode == episode).values(added=given))


def restore(tx: Transaction, revision: int) -> int:
    """The queue as it was at a revision. Returns how many later jobs that takes out.

    A running job finds its row gone, and commits nothing.
    """
    later: int = tx.execute(sa.select(sa.func.count()).where(jobs.c.added > revision)).scalar_one()
    _keep(tx, tx.execute(_REMOVE).all())
    then = sa.select(*past_jobs.c[_KEPT[1:]]).where(past_jobs.c.added <= revision, past_jobs.c.ended > revision)
    fresh = {"failures": 0, "not_before": 0.0, "added": tx.revision}
    if rows := [row._asdict() | fresh for row in tx.execute(then.order_by(past_jobs.c.id))]:
        tx.execute(_ADD, rows)
    return later


def drop_stage(tx: Transaction, stage: str) -> None:
    tx.execute(jobs.delete().where(jobs.c.stage == stage, jobs.c.lease.is_(None)))


def at_least(tx: Transaction, count: int) -> bool:
    return tx.execute(_PAST, {"length": count - 1}).first() is not None


def claim(
    tx: Transaction, has: Container[str], running: Collection[str] = (), most: int = 1, alone: Collection[str] = ()
) -> list[Job]:
    """The next jobs in order, up to `most`. Credit goes first, so that the rest works from skills that are up to date.

    Plugins' own jobs go last, and a few at a time, so that new feedback passes a backlog of them.

    `running` has the leases of this process's own jobs, which it must not claim again if they have run out. A job with
    one of the needs in `alone` is claimed by itself. So is one that has failed, lest it take others down with it.
    """
    wanted = _wanted(tx, has, running)
    tries = [(_NEXT_AT, wanted | {"at": stage, "most": most}) for stage in (CREDIT, LEARN)]
    tries.append((_NEXT_OWN, wanted | {"most": min(most, _FEW)}))
    if not wanted["met"] or not (rows := next(filter(None, (tx.execute(*one).all() for one in tries)), None)):
        return []
    found = list(takewhile(lambda job: not job.failures and not set(job.needs) & set(alone), map(_leased, rows)))
    found, until = found or [_leased(rows[0])], time.time() + LEASE_SECONDS
    taken = [
        {"job": row.id, "plugin": job.plugin, "lease": job.lease, "failures": job.failures, "not_before": until}
        for row, job in zip(rows, found, strict=False)
    ]
    tx.execute(_TAKE, taken)
    return found


def behind(tx: Transaction, has: Container[str], running: Collection[str], stages: Collection[str]) -> set[str]:
    """The plugins that have a job of their own running, or one due at these stages."""
    return set(tx.execute(_BEHIND, _wanted(tx, has, running) | {"stages": list(stages)}).scalars()) - {""}


def _wanted(tx: Transaction, has: Container[str], running: Collection[str]) -> dict[str, Any]:
    return {"met": _met(tx, has), "now": time.time(), "running": list(running) or ["none"]}


def _leased(row: Any) -> Job:
    # A lease that ran out counts, or a job that kills its process would kill every one.
    failures, plugin = row.failures + (row.lease is not None), row.plugin.removeprefix(_ASIDE)
    needs, done = json.loads(row.needs), json.loads(row.done) if row.done else ()
    return Job(row.stage, plugin, row.episode, needs, failures, new_id(), row.rating, done)


def renew(tx: Transaction, job: Job) -> None:
    _update(tx, job, not_before=time.time() + LEASE_SECONDS)


def set_aside(tx: Transaction, job: Job) -> None:
    """Jobs that belong to no one plugin share a lock. A slow one gives it up, or it would hold up all feedback."""
    _update(tx, job, plugin=_ASIDE)


def release(tx: Transaction, job: Job, *, delay: float = 0.0, failed: bool = False, park: bool = False) -> None:
    _update(tx, job, lease=None, not_before=time.time() + delay, failures=job.failures + failed, parked=park)


def postpone(tx: Transaction, job: Job, need: str) -> None:
    """Put a job back until some process meets one more requirement."""
    _update(tx, job, lease=None, not_before=0.0, needs=json.dumps(sorted({*job.needs, need})))


def finish(tx: Transaction, ended: Sequence[Job]) -> int | None:
    """Returns how many rows that takes out of the queue.

    None if any was cancelled or claimed by another. Then none is finished, since they have seen each other's results.
    """
    leases = list({job.lease for job in ended})
    if len(rows := tx.execute(_ROWS, {"leases": leases}).all()) < len(leases):
        return None
    done = {row.lease: json.loads(row.done or "[]") for row in rows}
    for job in ended:
        done[job.lease].append(job.name)
    begun = {job.lease for job in ended if len(done[job.lease]) < job.parts}
    _keep(tx, rows)
    tx.later(_CHANGE, *({"held": lease, "done": json.dumps(done[lease]), "added": tx.revision} for lease in begun))
    tx.execute(_FINISH, {"leases": [lease for lease in leases if lease not in begun]})
    return len(leases) - len(begun)


def give_back(tx: Transaction, leases: Collection[str]) -> None:
    if leases:
        tx.execute(_GIVE_BACK, {"leases": list(leases)})


def holds(tx: Transaction, job: Job) -> bool:
    return tx.execute(_ROWS, {"leases": [job.lease]}).first() is not None


def retry(tx: Transaction) -> None:
    tx.execute(jobs.update().where(jobs.c.lease.is_(None)).values(parked=False, failures=0, not_before=0.0))


def due_in(tx: Transaction, has: Container[str]) -> float | None:
    """Seconds until a job that this process could run is due. One that is running counts as due."""
    if not (met := _met(tx, has)):
        return None
    soonest = tx.execute(_DUE, {"met": met}).scalar()
    return None if soonest is None else max(0.0, float(soonest) - time.time())


def counts(tx: Transaction) -> tuple[int, int]:
    """How many jobs wait, and how many are parked."""
    found = dict(tx.execute(_COUNTS).all())
    return found.get(False, 0), found.get(True, 0)


def oldest_feedback(tx: Transaction) -> float | None:
    """When the feedback was given that has waited longest to be learned from."""
    given = sa.select(sa.func.max(feedback.c.created)).where(feedback.c.episode == jobs.c.episode).scalar_subquery()
    return tx.execute(
        sa.select(given).select_from(jobs).where(_OPEN, given.is_not(None)).order_by(jobs.c.id).limit(1)
    ).scalar()


def lacking(tx: Transaction, has: Container[str]) -> list[str]:
    """What the waiting jobs need, and this process doesn't have."""
    waiting = tx.execute(sa.select(jobs.c.needs).where(_OPEN).distinct()).scalars().all()
    return sorted({need for needs in waiting for need in json.loads(needs) if need not in has})


def _keep(tx: Transaction, removed: Sequence[Any]) -> None:
    tx.later(_KEEP, *({name: getattr(row, name) for name in _KEPT} | {"ended": tx.revision} for row in removed))


def _met(tx: Transaction, has: Container[str]) -> list[str]:
    return [needs for needs in tx.execute(_NEEDS).scalars().all() if all(need in has for need in json.loads(needs))]


def _update(tx: Transaction, job: Job, **values: object) -> None:
    tx.execute(_CHANGE, {"held": job.lease, **values})
