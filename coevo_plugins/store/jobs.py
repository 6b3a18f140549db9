"""The durable learning queue, and its past."""

import json
import time
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from coevo_plugins.records.base import new_id
from coevo_plugins.records.episode import Episode
from coevo_plugins.store import history
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import feedback, jobs, past_jobs

CREDIT = "credit"
LEASE_SECONDS = 20.0
_ASIDE = "(aside)"
_FEW = 4
_RATING = {"feedback", "judge", "score", "critique", "seat_scores", "blame", "credits"}
_KEPT = ("id", "stage", "plugin", "episode", "needs", "parked", "added", "rating")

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
_BUSY = sa.select(_others.c.plugin).where(
    _others.c.lease > "", (_others.c.not_before > _NOW) | _others.c.lease.in_(_RUNNING_HERE), _others.c.plugin != _ASIDE
)
_FREE = (jobs.c.not_before <= _NOW) & sa.func.coalesce(jobs.c.lease, "").not_in(_RUNNING_HERE)
# The empty suffix keeps the planner off that index, after which it would have to sort the whole queue.
_MINE = _OPEN & (jobs.c.needs + "").in_(sa.bindparam("met", expanding=True))
_NEXT = jobs.select().where(_MINE, _FREE, jobs.c.plugin.not_in(_BUSY)).order_by(jobs.c.id).limit(sa.bindparam("most"))
_NEXT_CREDIT = _NEXT.where(jobs.c.stage == CREDIT)
_NEXT_PROMPT = _NEXT.where(jobs.c.plugin.not_in(sa.bindparam("behind", expanding=True)))
_PAST = sa.select(jobs.c.id).offset(sa.bindparam("length")).limit(1)
_HELD = (jobs.c.id == sa.bindparam("job")) & (jobs.c.lease == sa.bindparam("held"))
_ADD, _CHANGE, _KEEP = jobs.insert(), jobs.update().where(_HELD), past_jobs.insert()
_LEASED = jobs.c.lease.in_(sa.bindparam("leases", expanding=True))
_REMOVE = jobs.delete().returning(*jobs.c[_KEPT])
_LEASES, _FINISH = sa.select(jobs.c.lease).where(_LEASED), _REMOVE.where(_LEASED)
_TAKE = jobs.update().where(jobs.c.id == sa.bindparam("job"))
_DUE = sa.select(sa.func.min(sa.case((jobs.c.lease.is_(None), jobs.c.not_before), else_=0.0))).where(_MINE)
_COUNTS = sa.select(jobs.c.parked, sa.func.count()).group_by(jobs.c.parked)


@dataclass(frozen=True)
class Job:
    id: int
    stage: str
    plugin: str
    episode: str
    needs: list[str]
    failures: int
    lease: str
    rating: str | None = None

    def about(self, episode: Episode) -> Episode:
        """The episode with the feedback that this job is to learn from."""
        if self.rating is None:
            return episode
        return Episode.model_validate(episode.model_dump() | json.loads(self.rating), extra="ignore")


def add(
    tx: Transaction, episode: str, new: Iterable[tuple[str, str, Collection[str]]], *, parked: bool = False
) -> None:
    """Each job is a stage, a plugin and its needs."""
    fresh = {"episode": episode, "failures": 0, "parked": parked, "not_before": 0.0}
    if rows := [{"stage": at, "plugin": by, "needs": json.dumps(sorted(needs)), **fresh} for at, by, needs in new]:
        tx.execute(_ADD, rows)


def cancel(tx: Transaction, episode: str, stages: Collection[str]) -> None:
    """Before an episode's rating changes. A job that is already running finds its row gone, and so commits nothing."""
    _keep(tx, tx.execute(_REMOVE.where(jobs.c.episode == episode, jobs.c.stage.in_(stages))).all())
    if rated := history.get_episode(tx, episode):
        theirs = (past_jobs.c.episode == episode) & past_jobs.c.rating.is_(None)
        tx.execute(past_jobs.update().where(theirs).values(rating=rated.model_dump_json(include=_RATING)))


def record_scores(tx: Transaction, job: Job, scored: Episode) -> None:
    """Store what a credit job worked out: on its episode, or on the next jobs if the episode has newer feedback."""
    if job.rating is None:
        history.update_episode(tx, scored)
    else:
        following = (jobs.c.episode == job.episode) & (jobs.c.added == tx.revision)
        tx.execute(jobs.update().where(following).values(rating=scored.model_dump_json(include=_RATING)))


def date_from_feedback(tx: Transaction, episode: str) -> None:
    """Feedback that came before its episode was recorded counts as queued from when it was given."""
    given = sa.select(sa.func.max(feedback.c.added)).where(feedback.c.episode == episode).scalar_subquery()
    tx.execute(jobs.update().where(jobs.c.episode == episode).values(added=given))


def restore(tx: Transaction, revision: int) -> int:
    """The queue as it was at a revision. Returns how many later jobs that takes out.

    A running job finds its row gone, and commits nothing.
    """
    later = tx.execute(sa.select(sa.func.count()).where(jobs.c.added > revision)).scalar_one()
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
    tx: Transaction,
    has: Container[str],
    running: Collection[str] = (),
    most: int = 1,
    alone: Collection[str] = (),
    behind: Collection[str] = (),
) -> list[Job]:
    """The next jobs in order, up to `most`. Credit goes first, so that the rest works from skills that are up to date.

    `running` has the leases of this process's own jobs, which it must not claim again if they have run out. A job with
    one of the needs in `alone` is claimed by itself. So is one that has failed, lest it take others down with it. The
    plugins in `behind` have a backlog, which goes last, and a few jobs at a time.
    """
    wanted = {"met": _met(tx, has), "now": time.time(), "running": list(running) or ["none"], "most": most}
    tries = [(_NEXT_CREDIT, wanted), (_NEXT, wanted)]
    if behind:
        tries[1:] = [(_NEXT_PROMPT, wanted | {"behind": list(behind)}), (_NEXT, wanted | {"most": min(most, _FEW)})]
    if not wanted["met"] or not (rows := next(filter(None, (tx.execute(*one).all() for one in tries)), None)):
        return []
    # A lease that ran out counts, or a job that kills its process would kill every one.
    found = [
        Job(
            row.id,
            row.stage,
            row.plugin.removeprefix(_ASIDE),
            row.episode,
            json.loads(row.needs),
            row.failures + (row.lease is not None),
            new_id(),
            row.rating,
        )
        for row in rows
    ]
    found = list(takewhile(lambda job: not job.failures and not set(job.needs) & set(alone), found)) or found[:1]
    until = time.time() + LEASE_SECONDS
    taken = [{"job": j.id, "plugin": j.plugin, "lease": j.lease, "failures": j.failures} for j in found]
    tx.execute(_TAKE, [row | {"not_before": until} for row in taken])
    return found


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


def finish(tx: Transaction, done: Sequence[Job]) -> list[Job]:
    """Returns the first of them, up to any that was cancelled or claimed by another. Only their results may be kept.

    The rest go back in the queue, since they may have built on the results of that one.
    """
    held = set(tx.execute(_LEASES, {"leases": [job.lease for job in done]}).scalars()) if len(done) > 1 else None
    kept = list(takewhile(lambda job: held is None or job.lease in held, done))
    give_back(tx, done[len(kept) :])
    return kept if _keep(tx, tx.execute(_FINISH, {"leases": [job.lease for job in kept]}).all()) else []


def give_back(tx: Transaction, claimed: Sequence[Job]) -> None:
    if claimed:
        tx.execute(_CHANGE, [{"job": job.id, "held": job.lease, "lease": None, "not_before": 0.0} for job in claimed])


def holds(tx: Transaction, job: Job) -> bool:
    return tx.execute(jobs.select().where(_HELD), {"job": job.id, "held": job.lease}).first() is not None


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


def _keep(tx: Transaction, removed: Sequence[Any]) -> bool:
    if removed:
        tx.execute(_KEEP, [row._asdict() | {"ended": tx.revision} for row in removed])
    return bool(removed)


def _met(tx: Transaction, has: Container[str]) -> list[str]:
    return [needs for needs in tx.execute(_NEEDS).scalars().all() if all(need in has for need in json.loads(needs))]


def _update(tx: Transaction, job: Job, **values: object) -> None:
    tx.execute(_CHANGE, {"job": job.id, "held": job.lease, **values})
