"""Working through the learning queue: claiming jobs, running the cheap ones first, and waiting for them."""

import asyncio
import atexit
import weakref
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from coevo_plugins import forks
from coevo_plugins.engine.learning import handlers, running
from coevo_plugins.engine.learning.slow_lane import Place, SlowLane
from coevo_plugins.engine.runtime.loops import in_background
from coevo_plugins.engine.runtime.telemetry import Span
from coevo_plugins.engine.runtime.threads import in_thread
from coevo_plugins.engine.services.core import Core, log
from coevo_plugins.engine.services.job_requirements import Capabilities
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.base import Record
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import ModelError, StoreError
from coevo_plugins.store import history, jobs
from coevo_plugins.store.database import Transaction

_POLL_SECONDS = 1.0  # how soon another process's feedback is noticed
_SETTLE_WAIT_SECONDS = 2.5  # `settle` waits for a retry that is due this soon
_PATIENCE_SECONDS = 0.2  # after which a job counts as slow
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
        self._held: dict[str, jobs.Job] = {}
        """The jobs that this process has claimed and not given back, by lease."""
        self._running: dict[asyncio.Task[Claimed], str] = {}
        self._slow = SlowLane(self._core)
        self._news = self._seen = 0
        """How many times new work has been announced: in all, and by the time that the main lane last started."""

    def start(self) -> None:
        if self._polling is None and self._core.learning == "background" and not self._closed:
            self._started = True
            self._polling = in_background(_poll(weakref.ref(self)))

    def wake(self) -> None:
        self._news += 1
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
            self._slow.main_lane(busy=True)
            self._draining = asyncio.create_task(self._drain())
        return self._draining

    async def _settle(self, timeout: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not self._closed:
                    await self._until_idle()  # a timeout leaves the jobs running
                    due = await self._core.read(lambda tx: jobs.due_in(tx, Capabilities(self._core, tx)))
                    if due is None or due > _SETTLE_WAIT_SECONDS:
                        return
                    await asyncio.sleep(max(due, 0.05))

    async def _until_idle(self) -> None:
        await self._kick()
        while busy := self._busy():
            await asyncio.wait(busy)

    def _busy(self) -> list["asyncio.Task[Any]"]:
        return [task for task in (self._draining, *list(self._running)) if task and not task.done()]

    async def _close(self) -> None:
        if self._polling is not None:
            self._polling.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._until_idle(), _GRACE_SECONDS)
        self._closed = True
        if busy := self._busy():
            for task in busy:
                task.cancel()
            await asyncio.wait(busy)
        if self._held:
            with suppress(StoreError):
                await in_thread(self._release, list(self._held))

    def _release(self, leases: list[str]) -> None:
        """For jobs that were claimed just before closing, or couldn't be put back while the store was down."""
        with self._core.database.write() as tx:
            for job in filter(None, map(self._held.get, leases)):
                jobs.release(tx, job)
        for lease in leases:
            self._held.pop(lease, None)

    async def _drain(self) -> None:
        """The main lane, which runs one job at a time."""
        try:
            while self._woken and not self._closed:
                self._woken, self._seen = False, self._news
                if stranded := [lease for lease in list(self._held) if lease not in self._running.values()]:
                    await in_thread(self._release, stranded)
                claimed = await in_thread(self._look)
                while claimed:
                    claimed = await self._follow(*claimed)
            self._paused = False
        except StoreError as error:
            self._pause(error)
        finally:
            self._slow.main_lane(busy=False)

    def _pause(self, error: StoreError) -> None:
        if not self._paused:
            log.warning("Learning has paused: %s", error)
        self._paused = True

    def _look(self) -> Claimed:
        core = self._core
        if core.read_now(lambda tx: jobs.due_in(tx, Capabilities(core, tx))) != 0:
            return None  # so that an idle process never takes the write lock
        return self._advance(lambda tx: [], claim=True)[1]

    def _advance(self, end: handlers.Commit, *, claim: bool) -> tuple[list[Event], Claimed]:
        """End one job and claim the next, in one transaction."""
        core = self._core
        with core.database.write(durable=False) as tx:  # what a power cut undoes is still queued
            events = end(tx)
            job = jobs.claim(tx, Capabilities(core, tx), list(self._held)) if claim and not self._closed else None
            episode = history.get_episode(tx, job.episode) if job else None
            self._held |= {job.lease: job} if job else {}
        learnt = any(event.kind == "insight_added" for event in events)
        if job or learnt or not claim:
            core.knowledge.refresh()
        if learnt and core.knowledge.searched:
            with suppress(ModelError):
                core.knowledge.index()  # here, so that no serving process has to
        return events, (job, episode) if job and episode else None

    async def _follow(self, job: jobs.Job, episode: Episode) -> Claimed:
        """Stay with a job until it ends or moves to the slow lane. Returns the next one."""
        step = handlers.step_for(self._core, job, episode)
        place = (slow := self._slow).admit(job, step.meter)
        step.meter.wait_for_turn = partial(slow.wait_for_turn, place)
        self._running[task := asyncio.create_task(self._work(step, place, episode))] = job.lease
        task.add_done_callback(self._running.pop)
        either: list[asyncio.Future[Any]] = [task, place.aside]
        while not task.done() and not place.aside.done():
            await asyncio.wait(either, timeout=_PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            # Only if other feedback is waiting, so that a run with one task at a time doesn't depend on timing.
            if not task.done() and not place.ending and self._news > self._seen:
                slow.take(place)
        if not place.aside.done():
            return task.result()

        def set_aside(tx: Transaction) -> list[Event]:
            if not job.plugin:
                jobs.set_aside(tx, job)
            return []

        return (await in_thread(self._advance, set_aside, claim=True))[1]

    async def _work(self, step: Step, place: Place, episode: Episode) -> Claimed:
        job, span = place.job, Span("coevo.learn")
        heartbeat = asyncio.create_task(running.keep_lease(self._core, job))
        try:
            try:
                write = await running.perform(step, job, episode)
                events, claimed = await self._end(place, partial(self._finish, job=job, step=step, write=write))
            except (Exception, asyncio.CancelledError) as error:
                events, claimed = await self._end(place, await running.give_up(step, job, error, self._closed))
        except StoreError as error:
            if not place.aside.done():
                raise
            self._pause(error)
            return None
        finally:
            heartbeat.cancel()
            self._slow.leave(place)
            span.end(step.meter.usage, episode=episode.id, stage=job.stage, plugin=job.plugin or None)
        if self._closed:
            return None
        await self._core.announce(events)
        return claimed

    async def _end(self, place: Place, write: handlers.Commit) -> tuple[list[Event], Claimed]:
        place.ending, aside = True, place.aside.done()
        ended = await in_thread(self._advance, write, claim=not aside)
        self._held.pop(place.job.lease, None)
        if aside and not self._closed:
            await self._kick()  # for its plugin's next job, and those that it has queued
        return ended

    def _finish(self, tx: Transaction, job: jobs.Job, step: Step, write: handlers.Commit) -> list[Event]:
        events = running.finish(tx, job, step, write)
        self._done += events is not None
        return events or []


async def _poll(reference: "weakref.ref[Worker]") -> None:
    """Holds the worker weakly, so that an `Evolution` that is dropped stops by itself."""
    while worker := reference():
        await worker._kick()
        del worker
        await asyncio.sleep(_POLL_SECONDS)


@atexit.register
def _close_all() -> None:
    # Giving jobs back spares the next process the wait for their leases.
    for closing in [worker.close() for worker in list(_workers) if worker._busy()]:
        with suppress(Exception):
            closing.result(timeout=_GRACE_SECONDS + 2)
