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
from coevo_plugins.engine.services.stages import IN_PASS
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.base import Record, new_id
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
        self._held = set[str]()
        """The leases of the jobs that this process has claimed and not given back."""
        self._apart = set[str]()
        """Those of the jobs that run on after their batch has been committed."""
        self._running = set[asyncio.Task[None]]()
        self._batch, self._flushing = Batch(self._core.knowledge), asyncio.Lock()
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
                    if self._draining and self._draining.done() and not self._closed:
                        self._draining.result()  # an error outside any job would only recur, for ever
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
        if self._held:  # jobs that were claimed just before closing, or couldn't be put back while the store was down
            with suppress(StoreError):
                await self._core.write(lambda tx: jobs.give_back(tx, self._held))

    async def _drain(self) -> None:
        """The main lane, which runs one job at a time."""
        core = self._core
        try:
            while self._woken and not self._closed:
                self._woken, self._seen = False, self._news
                # A read comes first, so that an idle process never takes the write lock.
                if self._held - self._apart or await core.read(lambda tx: jobs.due_in(tx, Capabilities(core, tx))) == 0:
                    await self._commit()
                while self._batch.ahead and not self._closed:
                    await self._follow()
            self._paused = False
        except StoreError as error:
            self._pause(error)
        finally:
            self._slow.main_lane(busy=False)

    def _pause(self, error: StoreError) -> None:
        if not self._paused:
            log.warning("Learning has paused: %s", error)
        self._paused = True

    async def _follow(self) -> None:
        """Stay with the jobs until they have all ended, or one has moved to the slow lane."""
        aside, latest = asyncio.Future[None](), deque[Place](maxlen=1)
        self._running.add(task := asyncio.create_task(self._work_through(aside, latest)))
        task.add_done_callback(self._running.discard)
        while not task.done() and not aside.done():
            watched = list(latest)
            await asyncio.wait([task, aside], timeout=_PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if task.done() or aside.done() or not watched or (place := latest[0]) is not watched[0] or place.ending:
                continue
            # Only if other feedback is waiting, so that a run with one task at a time doesn't depend on timing.
            if self._news > self._seen:
                self._slow.take(place)
            if not aside.done() and (self._batch.ended or self._batch.ahead or place.job.parts):
                self._set_apart(place)
                await self._core.announce(await self._commit(claim=False))
        if not aside.done():
            return task.result()
        job = self._set_apart(latest[0])

        def set_aside(tx: Transaction) -> list[Event]:
            if not job.plugin:
                jobs.set_aside(tx, job)
            return []

        return await self._core.announce(await self._commit(set_aside))

    def _set_apart(self, place: Place) -> jobs.Job:
        """A part that is slow, or has failed, gets a job of its own, so that it holds up no other plugin."""
        if place.job.parts:
            self._batch.ended.append(running.split_off(place.job, lease := new_id()))
            place.job = place.job._replace(lease=lease, parts=0)
            self._held.add(lease)
        if not place.ending:
            self._apart.add(place.job.lease)
        return place.job

    async def _work_through(self, aside: "asyncio.Future[None]", latest: deque[Place]) -> None:
        """Run the jobs that are ahead. If one steps aside, this stays with it, and the main lane starts another."""
        heartbeat = running.LeaseKeeper(self._core, lambda: latest[0].job)
        try:
            while not aside.done() and self._batch.ahead and not self._closed:
                job, episode = self._batch.ahead.popleft()
                # If its process has died on it, each part goes by itself, so that only the one at fault is parked.
                if job.parts and (job.failures or job.plugin in self._batch.behind):
                    events = await self._end(running.split_off(job))
                else:
                    step = handlers.step_for(self._core, job, episode, self._batch.overlay)
                    latest.append(place := Place(job, step.meter, aside))
                    events = await self._work(step, place, episode)
                if aside.done() and not self._closed:
                    await self._kick()  # for its plugin's next job, and those that it has queued
                if events and not self._closed:
                    await self._core.announce(events)
        except StoreError as error:
            if not aside.done():
                raise
            self._pause(error)
        finally:
            heartbeat.stop()

    async def _work(self, step: Step, place: Place, episode: Episode) -> list[Event]:
        span = Span("coevo.learn")
        self._slow.admit(place)
        step.meter.wait_for_turn = partial(self._slow.wait_for_turn, place)
        try:
            write = await running.perform(step, place.job, episode)
            place.ending = True
            ended = Ended(place.job, write, step)
            return await (self._commit_apart(place, [ended]) if place.aside.done() else self._end(ended))
        except (Exception, asyncio.CancelledError) as error:
            put_back = await running.give_up(step, error, self._closed)
            place.ending = True
            also = partial(put_back, job=self._set_apart(place))
            return await (self._commit_apart(place, [], also) if place.aside.done() else self._commit(also))
        finally:
            self._apart.discard(place.job.lease)
            self._slow.leave(place)
            step.caller.release()
            step.meter.wait_for_turn = None
            span.end(step.meter.usage, episode=episode.id, stage=place.job.stage, plugin=place.job.plugin or None)

    async def _end(self, ended: Ended) -> list[Event]:
        async with self._flushing:
            self._apart.discard(ended.job.lease)
            can_wait = (batch := self._batch).hold(ended) and not self._closed
        return [] if can_wait else await self._commit(go_on=not batch.overdue)

    async def _commit_apart(self, place: Place, ended: list[Ended], also: handlers.Commit | None = None) -> list[Event]:
        async with self._flushing:
            return (await in_thread(self._write, ended, also, {place.job.lease}))[0]

    async def _commit(
        self, also: handlers.Commit | None = None, *, go_on: bool = False, claim: bool = True
    ) -> list[Event]:
        """Write the batch's ended jobs. Unless it is to go on with those ahead, the next batch is claimed."""
        async with self._flushing:
            old, self._batch = self._batch, Batch(self._core.knowledge)
            go_on = go_on and bool(old.ahead)
            over = self._held - self._apart - {job.lease for job, _ in old.ahead if go_on}
            into = self._batch if claim and not go_on else None
            try:
                events, whole = await in_thread(self._write, old.ended, also, over, into)
            except Exception as error:
                self._batch, self._woken = Batch(self._core.knowledge), True  # the main lane gives its claims back
                suspects = [one.job.lease for one in old.ended if one.step or one.state]
                if isinstance(error, StoreUnavailable) or len(suspects) + bool(also or not claim) < 2:
                    raise
                self._singly = len(set(suspects)) + 1
                return []
            finally:
                old.overlay.clear()  # a job that runs on reads what was really written
            if go_on and whole:
                old.ended, self._batch = [], old
            self._woken |= not whole
            return events

    def _write(
        self, ended: Sequence[Ended], also: handlers.Commit | None, over: set[str], into: Batch | None = None
    ) -> tuple[list[Event], bool]:
        """End jobs, give back what is left of the leases that are over, and claim the next, in one transaction."""
        core = self._core
        with core.database.write(durable=False) as tx:  # what a power cut undoes is still queued
            core.knowledge.catch_up(tx)
            tx.known = core.knowledge.item
            events, done = running.finish(tx, ended)
            events += also(tx) if also else []
            jobs.give_back(tx, over)
            claimed = self._claim(tx, into, self._held - over) if into and not self._closed else []
        self._done += done or 0
        self._held -= over
        core.knowledge.refresh()
        if core.knowledge.searched and any(event.kind == "insight_added" for event in events):
            with suppress(ModelError):
                core.knowledge.index()  # here, so that no serving process has to
        if into:
            into.start((part, episode) for job, episode in claimed for part in handlers.parts_of(core, job, episode))
        return events, done is not None

    def _claim(self, tx: Transaction, into: Batch, held: set[str]) -> list[tuple[jobs.Job, Episode]]:
        able, into.singly, self._singly = Capabilities(self._core, tx), self._singly > 0, max(0, self._singly - 1)
        if not (claimed := jobs.claim(tx, able, held, 1 if into.singly else SIZE, (BUDGET, ROOM))):
            return []
        self._held |= {job.lease for job in claimed}
        into.counters = tx.counters("review")
        if claimed[0].stage == jobs.LEARN:
            into.behind = jobs.behind(tx, able, held, IN_PASS)
        episodes = history.get_episodes(tx, {job.episode for job in claimed})
        return [(job, job.about(episodes[job.episode])) for job in claimed if job.episode in episodes]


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
