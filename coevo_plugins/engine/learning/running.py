"""Running one claimed job, up to the write that ends it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from coevo_plugins.engine.learning import handlers
from coevo_plugins.engine.runtime.loops import JobDeferred, JobDelayed
from coevo_plugins.engine.runtime.threads import submit
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.work.meter import OverBudget
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes.changes import commit, set_state
from coevo_plugins.engine.writes.prepared import Prepared, prepare, prepare_or_drop
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import CoevoError, ModelError, StoreError
from coevo_plugins.records.faults import retry_after
from coevo_plugins.store import costs, history, jobs, learned, spending
from coevo_plugins.store.database import Transaction

BACK_OFF = (0.5, 2.0, 15.0, 60.0, 300.0)


async def perform(step: Step, job: jobs.Job, episode: Episode) -> handlers.Commit | Prepared:
    if job.failures > len(BACK_OFF):
        raise CoevoError(f"A job ({job.stage} {job.plugin}) keeps failing, or its process keeps dying.")
    try:
        return await handlers.perform(step, job, episode)
    except OverBudget as error:
        step.staged.note("note", str(error), job.plugin)
        step.staged.entries.clear()
        return await prepare(step)


class Ended(NamedTuple):
    """A job whose hooks have run, and whose results are ready to be written."""

    job: jobs.Job
    write: handlers.Commit | Prepared | None = None
    step: Step | None = None
    state: Sequence[learned.Entry] = ()
    """In place of those two, if the job has changed only its plugins' state."""


def split_off(part: jobs.Job, lease: str = "") -> Ended:
    """End a part by giving it a job of its own."""

    def write(tx: Transaction) -> list[Event]:
        jobs.add(tx, part._replace(lease=lease))
        return []

    return Ended(part, write)


def finish(tx: Transaction, ended: Sequence[Ended]) -> tuple[list[Event], int | None]:
    """Also returns how many jobs left the queue. None if one had been cancelled: then only the cost is written."""
    done, events = jobs.finish(tx, [one.job for one in ended]) if ended else 0, []
    for _, write, _, state in ended if done is not None else ():
        set_state(tx, state)
        if write:
            events += commit(tx, write) if isinstance(write, Prepared) else write(tx)
    for step in (one.step for one in ended if one.step):
        _charge(tx, step)
    return events, done


async def give_up(step: Step, error: BaseException, closing: bool) -> Callable[..., list[Event]]:
    """The write that puts an unfinished job back in the queue, given the transaction and the job."""
    return partial(_put_back, writes=await _log(step, error, closing), error=error, closing=closing)


class LeaseKeeper:
    """Renews the running job's lease until it is stopped. It costs only a timer if that comes first."""

    def __init__(self, core: Core, job: Callable[[], jobs.Job]) -> None:
        self._renew = partial(core.write_now, lambda tx: jobs.renew(tx, job()))
        self._wait()

    def stop(self) -> None:
        self._timer.cancel()

    def _wait(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(jobs.LEASE_SECONDS / 4, self._due)

    def _due(self) -> None:
        submit(self._renew)  # if that fails, so be it: the next may not
        self._wait()


async def _log(step: Step, error: BaseException, closing: bool) -> Prepared:
    """All that is written for a job that didn't finish."""
    step.staged.events.clear()
    step.staged.entries.clear()
    if not closing and not isinstance(error, JobDelayed | JobDeferred):
        if pause := retry_after(error):
            step.core.paused_until = time.monotonic() + pause
            step.staged.note(
                "note", f"the provider asked for a pause, so learning calls no model for {pause:g} seconds"
            )
        step.staged.failed(error)
    return await prepare_or_drop(step)


def _put_back(tx: Transaction, job: jobs.Job, writes: Prepared, error: BaseException, closing: bool) -> list[Event]:
    _charge(tx, writes.step)
    if not jobs.holds(tx, job):
        return []  # the job was cancelled or reassigned, perhaps because its text has been forgotten
    if isinstance(error, JobDelayed):
        jobs.release(tx, job, delay=error.seconds)
    elif isinstance(error, JobDeferred):
        jobs.postpone(tx, job, str(error))
    elif closing:
        jobs.release(tx, job)
    else:
        # An outage passes. A plugin's bug would only fail again, at the same cost.
        again = isinstance(error, ModelError | StoreError) and job.failures < len(BACK_OFF)
        delay = max(retry_after(error), BACK_OFF[job.failures]) if again else 0.0
        jobs.release(tx, job, delay=delay, failed=True, park=not again)
    return commit(tx, writes)


def _charge(tx: Transaction, step: Step) -> None:
    """Calls cost the same whether or not their job came to anything."""
    if step.meter.usage.calls and (episode := history.get_episode(tx, step.episode)):
        spending.add(tx, "learning", step.meter.usage)
        costs.add_learning(tx, episode, step.meter.usage, step.core.policy)
        if step.meter.granted:
            tx.add(spending.GRANTED, step.meter.granted)
        history.update_episode(tx, episode.model_copy(update={"learning": episode.learning + step.meter.usage}))
