"""Buffering the writes of served tasks: they are batched, and held in memory while the store is unavailable."""

import atexit
import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from itertools import islice
from typing import Any, Generic, TypeVar

from coevo_plugins import forks
from coevo_plugins.engine.runtime.stall_timeout import StallTimeout
from coevo_plugins.engine.runtime.threads import submit
from coevo_plugins.records import limits
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import StoreError, StoreUnavailable
from coevo_plugins.store import history
from coevo_plugins.store.database import Database, Transaction

T = TypeVar("T")

WAIT_SECONDS = 2.0
_RETRY_SECONDS = 1.0
_FLUSH_SECONDS = 20.0
_TOGETHER = 50

log = logging.getLogger("coevo_plugins")
_buffers: weakref.WeakSet["WriteBuffer"] = weakref.WeakSet()


class Write(Generic[T]):
    def __init__(self, change: Callable[[Transaction], T]) -> None:
        self.change = change
        self.done: Future[T] = Future()
        self.tried: Future[None] = Future()
        """Also done when the write is being held."""
        self.done.add_done_callback(lambda _: self.hold())

    def hold(self) -> None:
        if not self.tried.done():
            self.tried.set_result(None)


class WriteBuffer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._closed = False
        self.after_fork()
        forks.watch(self)
        _buffers.add(self)

    def after_fork(self) -> None:
        self._waiting: deque[Write[Any]] = deque()  # the parent writes its own
        self._change = threading.Condition()
        self._timeout = StallTimeout(WAIT_SECONDS)
        self._running = False
        self._failures = self._dropped = 0
        self._cause: str | None = None

    @property
    def trouble(self) -> str | None:
        cause = self._cause or (f"The store {self._database.name} is slow or locked." * (self._timeout.left <= 0))
        dropped = f" {self._dropped} more were dropped." * bool(self._dropped)
        return f"{cause} {len(self._waiting)} writes are held in memory.{dropped}" if cause else None

    def add(self, change: Callable[[Transaction], T]) -> Write[T]:
        write = Write(change)
        with self._change:
            if full := len(self._waiting) >= limits.HELD_WRITES and self.trouble is not None:
                self._dropped += 1
            else:
                if self._cause:
                    write.hold()
                self._waiting.append(write)
                if not self._running:
                    self._running = True
                    submit(self._drain)
        if full:
            write.done.set_exception(StoreUnavailable(self.trouble))
        return write

    async def wait(self, write: Write[Any]) -> None:
        """Until it is written, or is being held."""
        await self._timeout.wait(write.tried)

    def flush(self) -> None:
        """Wait for what is held, unless the store is still unavailable."""
        with self._change:
            if self._waiting:
                last, failures = self._waiting[-1], self._failures
                self._change.notify_all()
                self._change.wait_for(lambda: last.done.done() or self._failures > failures, _FLUSH_SECONDS)

    def close(self) -> None:
        self.flush()
        with self._change:
            self._closed = True
            self._change.notify_all()

    def _drain(self) -> None:
        alone = 0
        while batch := self._next(1 if alone else _TOGETHER):
            try:
                with self._database.write(durable=False) as tx:
                    results = [write.change(tx) for write in batch]
                    if dropped := self._dropped:
                        reason = f"{dropped} episodes were answered and not recorded, while the store couldn't be used"
                        history.add_event(tx, Event(kind="failure", reason=reason))
            except Exception as error:
                if isinstance(error, StoreUnavailable) and not self._closed:
                    self._hold(error)
                    continue
                if len(batch) > 1:
                    alone = len(batch)  # to find the one that can't be written
                    continue
                batch[0].done.set_exception(error)
            else:
                with self._change:
                    self._dropped -= dropped
                for write, result in zip(batch, results, strict=True):
                    write.done.set_result(result)
            alone = max(0, alone - 1)
            with self._change:
                self._cause = None
                for _ in batch:
                    self._waiting.popleft()
                self._change.notify_all()

    def _next(self, count: int) -> list[Write[Any]]:
        with self._change:
            self._running = bool(self._waiting)
            return list(islice(self._waiting, count))

    def _hold(self, error: StoreError) -> None:
        with self._change:
            if self._cause is None:
                log.error("Episodes are held in memory until they can be recorded. %s", error)
            self._cause = str(error)
            self._failures += 1
            for write in self._waiting:
                write.hold()
            self._change.notify_all()
            self._change.wait(_RETRY_SECONDS)


@atexit.register
def _flush_all() -> None:
    for buffer in list(_buffers):
        buffer.flush()
