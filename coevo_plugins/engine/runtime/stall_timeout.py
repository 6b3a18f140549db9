"""A timeout for the store or the embedder that expires only when it stops making progress."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from coevo_plugins.engine.runtime.threads import submit

T = TypeVar("T")


class StallTimeout:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._pending: set[Future[Any]] = set()
        self._last_progress = 0.0

    @property
    def left(self) -> float:
        return self._last_progress + self.seconds - time.monotonic() if self._pending else self.seconds

    async def attempt(self, function: Callable[[], T]) -> Future[T] | None:
        """Run a function on a thread. Return None on a timeout. If it has already expired, start nothing."""
        return work if self.left > 0 and await self.wait(work := submit(function)) else None

    async def wait(self, work: Future[Any]) -> bool:
        """False once nothing that was waited for has finished for too long. The work then carries on."""
        if not self._pending:
            self._last_progress = time.monotonic()
        self._pending.add(work)
        work.add_done_callback(self._finished)
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        if not work.done():
            work.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(woken.set))
        while not work.done() and (left := self.left) > 0:
            woken.clear()
            timer = loop.call_later(left, woken.set)
            try:
                await woken.wait()
            finally:
                timer.cancel()
        return work.done()

    def _finished(self, work: Future[Any]) -> None:
        self._last_progress = time.monotonic()
        self._pending.discard(work)
