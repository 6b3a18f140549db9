"""Working through the learning queue: claiming jobs, retrying them, and waiting for them."""

import asyncio
import atexit
import time
import weakref
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from coevo_plugins import forks
from coevo_plugins.engine.learning import handlers
from coevo_plugins.engine.runtime.loops import JobDeferred, JobDelayed, in_background
from coevo_plugins.engine.runtime.telemetry import Span
from coevo_plugins.engine.runtime.threads import in_thread
from coevo_plugins.engine.services.core import Core, log
from coevo_plugins.engine.services.job_requirements import Capabilities
from coevo_plugins.engine.work.meter import OverBudget
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes.changes import commit
from coevo_plugins.engine.writes.prepared import Prepared, prepare, prepare_or_drop
from coevo_plugins.records.base import Record
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import CoevoError, ModelError, StoreError
from coevo_plugins.records.faults import retry_after
from coevo_plugins.store import history, jobs, spending
from coevo_plugins.store.database import Transaction

BACK_OFF = (0.5, 2.0, 15.0, 60.0, 300.0)
_POLL_SECONDS = 1.0  # how soon another process's feedback is noticed
_SETTLE_WAIT_SECONDS = 2.5  # `settle` waits for a retry that is due this soon
_GRACE_SECONDS = 1.0  # closing lets quick jobs finish

Claimed = tuple[jobs.Job, Episode] | None

_workers: weakref.WeakSet["Worker"] = weakref.WeakSet()


class Settled(Record):
    """The state of the learning queue when `Evolution.settle` returned."""

    done: int
    """The number of jobs that this process has finished since the last `settle`."""
    waiting: int
    """The number of jobs still queued."""
    parked: int
    """The number of jobs set aside after failing. "failure" events say why, and `settle(retry=True)` retries them."""
    lacking: list[str]
    """What the waiting jobs need that this process doesn't have, such as an agent, a plugin or a model."""


class Worker:
    """Runs on the learning loop. Its public methods may be called from anywhere."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._closed = self._started = False
        self.after_fork()
        forks.watch(self)
        _workers.add(self)

    def after_fork(self) -> None:
        self._done = 0
        self._polling: Future[None] | None = None
        self._draining: asyncio.Task[None] | None = None
        self._woken = self._paused = False
        self._held: jobs.Job | None = None

    def start(self) -> None:
        if self._polling is None and self._core.learning == "background" and not self._closed:
            self._started = True
            self._polling = in_background(_poll(weakref.ref(self)))

    def wake(self) -> None:
        if self._started:
            self.start()  # again, after a fork
            in_background(self._kick())

    async def settle(self, timeout: float | None, retry: bool) -> Settled:
        core = self._core
        await in_thread(core.recorder.flush)
        if retry:
            await core.write(jobs.retry)
        if core.learning != "off":
            await asyncio.wrap_future(in_background(self._settle(timeout)))
        (waiting, parked), lacking = await in_thread(self._backlog)
        done, self._done = self._done, 0
        return Settled(done=done, waiting=waiting, parked=parked, lacking=lacking)

    def close(self) -> Future[None]:
        """Stop. A job that is cut short goes back in the queue."""
        _workers.discard(self)
        return in_background(self._close())

    def _backlog(self) -> tuple[tuple[int, int], list[str]]:
        self._core.recorder.flush()  # the vectors of what was just learned
        with self._core.database.read() as tx:
            return jobs.counts(tx), jobs.lacking(tx, Capabilities(self._core, tx))

    async def _kick(self) -> "asyncio.Task[None]":
        self._woken = True
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return self._draining

    async def _settle(self, timeout: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not self._closed:
                    await asyncio.wait([await self._kick()])  # a timeout leaves the job running
                    due = await self._core.read(lambda tx: jobs.due_in(tx, Capabilities(self._core, tx)))
                    if due is None or due > _SETTLE_WAIT_SECONDS:
                        return
                    await asyncio.sleep(max(due, 0.05))

    async def _close(self) -> None:
        if self._polling is not None:
            self._polling.cancel()
            await asyncio.wait([await self._kick()], timeout=_GRACE_SECONDS)
        self._closed = True
        if self._draining is not None:
            self._draining.cancel()
            await asyncio.wait([self._draining])
            with suppress(StoreError):
                await self._core.write(self._release_held_job)

    def _release_held_job(self, tx: Transaction) -> None:
        """Closing may fall between the claim of a job and its start."""
        if self._held is not None:
            jobs.release(tx, self._held)

    async def _drain(self) -> None:
        try:
            while self._woken and not self._closed:
                self._woken = False
                claimed = await in_thread(self._look)
                while claimed:
                    claimed = await self._work(*claimed)
            self._paused = False
        except StoreError as error:
            if not self._paused:
                log.warning("Learning has paused: %s", error)
            self._paused = True

    def _look(self) -> Claimed:
        core = self._core
        if self._paused and self._held is not None:
            core.write_now(self._release_held_job)  # releasing it failed while the store was down
        if core.read_now(lambda tx: jobs.due_in(tx, Capabilities(core, tx))) != 0:
            return None  # so that an idle process never takes the write lock
        return self._advance(lambda tx: [])[1]

    def _advance(self, end: handlers.Commit) -> tuple[list[Event], Claimed]:
        """End one job and claim the next, in one transaction."""
        core = self._core
        with core.database.write(durable=False) as tx:  # what a power cut undoes is still queued
            events = end(tx)
            job = None if self._closed else jobs.claim(tx, Capabilities(core, tx))
            episode = history.get_episode(tx, job.episode) if job else None
            self._held = job or self._held
        learnt = any(event.kind == "insight_added" for event in events)
        if job or learnt:
            core.knowledge.refresh()
        if learnt and core.knowledge.searched:
            with suppress(ModelError):
                core.knowledge.index()  # here, so that no serving process has to
        return events, (job, episode) if job and episode else None

    async def _work(self, job: jobs.Job, episode: Episode) -> Claimed:
        step = handlers.step_for(self._core, job, episode)
        heartbeat, span = asyncio.create_task(self._keep(job)), Span("coevo.learn")
        try:
            if job.failures > len(BACK_OFF):
                raise CoevoError(f"A job ({job.stage} {job.plugin}) keeps failing, or its process keeps dying.")
            try:
                write = await handlers.perform(step, job, episode)
            except OverBudget as error:
                step.staged.note("note", str(error), job.plugin)
                step.staged.entries.clear()
                write = partial(commit, writes=await prepare(step))
            events, claimed = await in_thread(self._advance, lambda tx: self._finish(tx, job, step, write))
        except (Exception, asyncio.CancelledError) as error:
            closing = self._closed
            end = partial(_put_back, job=job, writes=await _log(step, error, closing), error=error, closing=closing)
            events, claimed = await in_thread(self._advance, end)
            if self._closed:
                raise asyncio.CancelledError from None
        finally:
            heartbeat.cancel()
            span.end(step.meter.usage, episode=episode.id, stage=job.stage, plugin=job.plugin or None)
        await self._core.announce(events)
        return claimed

    def _finish(self, tx: Transaction, job: jobs.Job, step: Step, write: handlers.Commit) -> list[Event]:
        events = []
        if jobs.finish(tx, job):
            events = write(tx)
            self._done += 1
        _charge(tx, step)
        return events

    async def _keep(self, job: jobs.Job) -> None:
        while True:
            await asyncio.sleep(jobs.LEASE_SECONDS / 4)
            with suppress(StoreError):
                await self._core.write(lambda tx: jobs.renew(tx, job))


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
        if step.meter.granted:
            tx.count(spending.GRANTED, step.meter.granted)
        history.update_episode(tx, episode.model_copy(update={"learning": episode.learning + step.meter.usage}))


async def _poll(reference: "weakref.ref[Worker]") -> None:
    """Holds the worker weakly, so that an `Evolution` that is dropped stops by itself."""
    while worker := reference():
        await worker._kick()
        del worker
        await asyncio.sleep(_POLL_SECONDS)


@atexit.register
def _close_all() -> None:
    # Giving jobs back spares the next process the wait for their leases.
    for closing in [worker.close() for worker in list(_workers) if worker._draining and not worker._draining.done()]:
        with suppress(Exception):
            closing.result(timeout=_GRACE_SECONDS + 2)
