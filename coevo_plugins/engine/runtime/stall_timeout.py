"""How long a task waits for the store or the embedder: as long as that is getting through its work, and no longer."""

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
        self._moved = 0.0

    @property
    def left(self) -> float:
        return self._moved + self.seconds - time.monotonic() if self._pending else self.seconds

    async def attempt(self, function: Callable[[], T]) -> Future[T] | None:
        """Run it on a thread until it is done. None if timeout runs out, and if it already has, nothing is started."""
        return work if self.left > 0 and await self.wait(work := submit(function)) else None

    async def wait(self, work: Future[Any]) -> bool:
        """False once nothing that was waited for has finished for too long. The work then carries on."""
        if not self._pending:
            self._moved = time.monotonic()
        self._pending.add(work)
        work.add_done_callback(self._finished)
        waiter = asyncio.wrap_future(work)
        waiter.add_done_callback(lambda done: done.cancelled() or done.exception())  # the caller reads `work`
        while not work.done() and (left := self.left) > 0:
            await asyncio.wait([waiter], timeout=left)
        return work.done()

    def _finished(self, work: Future[Any]) -> None:
        self._moved = time.monotonic()
        self._pending.discard(work)
