"""The durable learning queue."""

import json
import time
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from coevo_plugins.records.base import new_id
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import jobs

CREDIT = "credit"
LEASE_SECONDS = 20.0

_OPEN = ~jobs.c.parked
_NEEDS = sa.select(jobs.c.needs).where(_OPEN).distinct()
_NOW = sa.bindparam("now", type_=sa.Float)
_others = jobs.alias()
# A plugin's jobs run one at a time, so that two processes can't overwrite each other's changes to its state.
_BUSY = sa.select(_others.c.plugin).where(_others.c.lease.is_not(None), _others.c.not_before > _NOW)
_MINE = _OPEN & jobs.c.needs.in_(sa.bindparam("met", expanding=True))
_NEXT = (
    jobs.select()
    .where(_MINE, jobs.c.not_before <= _NOW, jobs.c.plugin.not_in(_BUSY))
    .order_by(jobs.c.stage != CREDIT, jobs.c.id)
    .limit(1)
)
_HELD = (jobs.c.id == sa.bindparam("job")) & (jobs.c.lease == sa.bindparam("held"))
_ADD, _CHANGE, _FINISH = jobs.insert(), jobs.update().where(_HELD), jobs.delete().where(_HELD)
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


def add(
    tx: Transaction, episode: str, new: Iterable[tuple[str, str, Collection[str]]], *, parked: bool = False
) -> None:
    """Each job is a stage, a plugin and its needs."""
    fresh = {"episode": episode, "failures": 0, "parked": parked, "not_before": 0.0}
    if rows := [{"stage": at, "plugin": by, "needs": json.dumps(sorted(needs)), **fresh} for at, by, needs in new]:
        tx.execute(_ADD, rows)


def cancel(tx: Transaction, episode: str, stages: Collection[str]) -> None:
    """A job that is already running finds its row gone, and so commits nothing."""
    tx.execute(jobs.delete().where(jobs.c.episode == episode, jobs.c.stage.in_(stages)))


def claim(tx: Transaction, has: Container[str]) -> Job | None:
    row = tx.execute(_NEXT, {"met": _met(tx, has), "now": time.time()}).first()
    if row is None:
        return None
    job = Job(row.id, row.stage, row.plugin, row.episode, json.loads(row.needs), row.failures, new_id())
    tx.execute(_TAKE, {"job": job.id, "lease": job.lease, "not_before": time.time() + LEASE_SECONDS})
    return job


def renew(tx: Transaction, job: Job) -> None:
    _update(tx, job, not_before=time.time() + LEASE_SECONDS)


def release(tx: Transaction, job: Job, *, delay: float = 0.0, failed: bool = False, park: bool = False) -> None:
    _update(tx, job, lease=None, not_before=time.time() + delay, failures=job.failures + failed, parked=park)


def postpone(tx: Transaction, job: Job, need: str) -> None:
    """Put a job back until some process has one more thing."""
    _update(tx, job, lease=None, not_before=0.0, needs=json.dumps(sorted({*job.needs, need})))


def finish(tx: Transaction, job: Job) -> bool:
    """False when the job was cancelled or claimed by another, and its results must be dropped."""
    return bool(tx.execute(_FINISH, {"job": job.id, "held": job.lease}).rowcount)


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


def backlog(tx: Transaction, has: Container[str]) -> tuple[int, int, list[str]]:
    """How many jobs wait, how many are parked, and what this process lacks for the waiting ones."""
    counts = dict(tx.execute(_COUNTS).all())
    lacks = {need for needs in tx.execute(_NEEDS).scalars() for need in json.loads(needs) if need not in has}
    return counts.get(False, 0), counts.get(True, 0), sorted(lacks)


def _met(tx: Transaction, has: Container[str]) -> list[str]:
    return [needs for needs in tx.execute(_NEEDS).scalars() if all(need in has for need in json.loads(needs))]


def _update(tx: Transaction, job: Job, **values: object) -> None:
    tx.execute(_CHANGE, {"job": job.id, "held": job.lease, **values})
