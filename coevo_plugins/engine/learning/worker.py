"""Working through the learning queue: claiming jobs, running the cheap ones first, and waiting for them."""

import asyncio
import atexit
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from coevo_plugins import forks
from coevo_plugins.engine.learning import handlers, running
from coevo_plugins.engine.learning.batch import SIZE, Batch
from coevo_plugins.engine.learning.running import Ended
from coevo_plugins.engine.learning.slow_lane import Place, SlowLane
from coevo_plugins.engine.runtime.loops import in_background
from coevo_plugins.engine.runtime.telemetry import Span
from coevo_plugins.engine.runtime.threads import in_thread
from coevo_plugins.engine.services.core import Core, log
from coevo_plugins.engine.services.job_requirements import BUDGET, ROOM, Capabilities
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.base import Record
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import ModelError, StoreError, StoreUnavailable
from coevo_plugins.store import history, jobs
from coevo_plugins.store.database import Transaction

_POLL_SECONDS = 1.0  # how soon another process's feedback is noticed
_SETTLE_WAIT_SECONDS = 2.5  # `settle` waits for a retry that is due this soon
_PATIENCE_SECONDS = 0.2  # after which a job counts as slow
_GRACE_SECONDS = 1.0  # closing lets quick jobs finish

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
        self._running: dict[asyncio.Task[None], str] = {}
        self._batch, self._flushing = Batch(), asyncio.Lock()
        self._behind = set[str]()
        """The plugins whose jobs have piled up behind a slow one. Two threads change it, so always in place."""
        self._singly = 0
        """How many more times jobs are to be claimed one by one."""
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
        left = None if core.learning == "off" else await asyncio.wrap_future(in_background(self._settle(timeout)))
        left = left or (await in_thread(self._backlog))[1]
        done, self._done = self._done, 0
        return left.model_copy(update={"done": done})

    def close(self) -> Future[None]:
        """Stop. A job that is cut short goes back in the queue."""
        _workers.discard(self)
        return in_background(self._close())

    def _backlog(self) -> tuple[float | None, Settled]:
        """When the next job is due, and the queue at that same moment: other processes keep adding to it."""
        self._core.recorder.flush()  # the vectors of what was just learned
        with self._core.database.snapshot() as tx:
            able, (waiting, parked) = Capabilities(self._core, tx), jobs.counts(tx)
            left = Settled(done=0, waiting=waiting, parked=parked, lacking=jobs.lacking(tx, able))
            return jobs.due_in(tx, able), left

    async def _kick(self) -> "asyncio.Task[None]":
        self._woken = True
        if self._draining is None or self._draining.done():
            self._slow.main_lane(busy=True)
            self._draining = asyncio.create_task(self._drain())
        return self._draining

    async def _settle(self, timeout: float | None) -> Settled | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not self._closed:
                    await self._until_idle()  # a timeout leaves the jobs running
                    due, left = await in_thread(self._backlog)
                    if due is None or due > _SETTLE_WAIT_SECONDS:
                        return left
                    await asyncio.sleep(max(due, 0.05))
        return None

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
            jobs.give_back(tx, list(filter(None, map(self._held.get, leases))))
        for lease in leases:
            self._held.pop(lease, None)

    async def _drain(self) -> None:
        """The main lane, which runs one job at a time."""
        try:
            while self._woken and not self._closed:
                self._woken, self._seen, self._batch = False, self._news, Batch()
                if stranded := [lease for lease in list(self._held) if lease not in self._running.values()]:
                    await in_thread(self._release, stranded)
                await in_thread(self._look)
                while self._batch.ahead and not self._closed:
                    await self._follow(*self._batch.ahead.popleft())
            self._paused = False
        except StoreError as error:
            self._pause(error)
        finally:
            self._slow.main_lane(busy=False)

    def _pause(self, error: StoreError) -> None:
        if not self._paused:
            log.warning("Learning has paused: %s", error)
        self._paused = True

    def _look(self) -> None:
        core = self._core
        # So that an idle process never takes the write lock.
        if core.read_now(lambda tx: jobs.due_in(tx, Capabilities(core, tx))) == 0:
            self._write([], claim_into=self._batch)

    def _write(
        self,
        ended: Sequence[Ended],
        also: handlers.Commit | None = None,
        unwanted: Sequence[jobs.Job] = (),
        claim_into: Batch | None = None,
    ) -> list[Event]:
        """End jobs, give back others and claim the next, in one transaction."""
        core, claimed, episodes = self._core, list[jobs.Job](), dict[str, Episode]()
        over = {job.lease for job in (*unwanted, *(one.job for one in ended))}
        with core.database.write(durable=False) as tx:  # what a power cut undoes is still queued
            events, done = running.finish(tx, ended)
            events += also(tx) if also else []
            jobs.give_back(tx, unwanted)
            if claim_into is not None and not self._closed:
                most, self._singly = 1 if self._singly else SIZE, max(0, self._singly - 1)
                held = {lease: job.plugin for lease, job in self._held.copy().items() if lease not in over}
                claimed = jobs.claim(tx, Capabilities(core, tx), held, most, (BUDGET, ROOM), self._behind.copy())
                if not claimed:  # caught up, except where a job that is still running hides its plugin's backlog
                    self._behind.intersection_update(held.values())
                episodes = history.get_episodes(tx, {job.episode for job in claimed}) if claimed else {}
                self._held |= {job.lease: job for job in claimed}
        self._done += done
        for lease in over:
            self._held.pop(lease, None)
        core.knowledge.refresh()
        if core.knowledge.searched and any(event.kind == "insight_added" for event in events):
            with suppress(ModelError):
                core.knowledge.index()  # here, so that no serving process has to
        if claim_into is not None:
            claim_into.ahead += [(job, job.about(episodes[job.episode])) for job in claimed if job.episode in episodes]
        return events

    async def _flush(self, also: handlers.Commit | None = None, *, go_on: bool, claim: bool = True) -> list[Event]:
        """Write the batch's ended jobs. Unless it is to go on with those ahead, they go back in the queue."""
        async with self._flushing:
            old = self._batch
            self._batch = new = Batch(old.ahead if go_on else deque())
            unwanted = [] if go_on else [job for job, _ in old.ahead]
            try:
                return await in_thread(self._write, old.ended, also, unwanted, new if claim and not new.ahead else None)
            except Exception as error:
                self._batch, self._woken = Batch(), True  # the main lane starts again, and gives its claims back
                if isinstance(error, StoreUnavailable) or len(old.ended) + bool(also or not claim) < 2:
                    raise
                self._singly = len(old.ended) + 1  # to find the one that can't be written
                return []

    async def _follow(self, job: jobs.Job, episode: Episode) -> None:
        """Stay with a job until it ends or moves to the slow lane."""
        step = handlers.step_for(self._core, job, episode)
        step.unwritten = self._batch.state
        place = (slow := self._slow).admit(job, step.meter)
        step.meter.wait_for_turn = partial(slow.wait_for_turn, place)
        self._running[task := asyncio.create_task(self._work(step, place, episode))] = job.lease
        task.add_done_callback(self._running.pop)
        either: list[asyncio.Future[Any]] = [task, place.aside]
        while not task.done() and not place.aside.done():
            await asyncio.wait(either, timeout=_PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if task.done() or place.aside.done() or place.ending:
                continue
            # Only if other feedback is waiting, so that a run with one task at a time doesn't depend on timing.
            if self._news > self._seen:
                slow.take(place)
            if not place.aside.done() and (self._batch.ended or self._batch.ahead):
                await self._core.announce(await self._flush(go_on=False, claim=False))
        if not place.aside.done():
            return task.result()

        def set_aside(tx: Transaction) -> list[Event]:
            if not job.plugin:
                jobs.set_aside(tx, job)
            return []

        return await self._core.announce(await self._flush(set_aside, go_on=False))

    async def _work(self, step: Step, place: Place, episode: Episode) -> None:
        job, span, news = place.job, Span("coevo.learn"), self._news
        heartbeat = running.LeaseKeeper(self._core, job)
        try:
            try:
                ended = Ended(job, step, await running.perform(step, job, episode))
                if place.aside.done() and job.plugin and self._news > news:
                    self._behind.add(job.plugin)
                events = await self._end(place, ended)
            except (Exception, asyncio.CancelledError) as error:
                events = await self._put_back(place, await running.give_up(step, job, error, self._closed))
        except StoreError as error:
            if not place.aside.done():
                raise
            self._pause(error)
            return
        finally:
            heartbeat.stop()
            self._slow.leave(place)
            span.end(step.meter.usage, episode=episode.id, stage=job.stage, plugin=job.plugin or None)
        if not self._closed:
            if place.aside.done():
                await self._kick()  # for its plugin's next job, and those that it has queued
            await self._core.announce(events)

    async def _end(self, place: Place, ended: Ended) -> list[Event]:
        place.ending = True
        if place.aside.done():
            async with self._flushing:
                return await in_thread(self._write, [ended])
        can_wait = self._batch.can_hold(ended) and not self._closed
        self._batch.hold(ended)
        return [] if can_wait else await self._flush(go_on=True)

    async def _put_back(self, place: Place, write: handlers.Commit) -> list[Event]:
        place.ending = True
        events = await (in_thread(self._write, [], write) if place.aside.done() else self._flush(write, go_on=False))
        self._held.pop(place.job.lease, None)
        return events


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
