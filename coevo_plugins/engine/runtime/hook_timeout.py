"""Timing out a plugin that hangs. The clock stops while it waits for us: for a model, an agent or the embedder."""

import asyncio
import weakref
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class Stalled(Exception):
    """A plugin's work will never end."""


class _Clock:
    def __init__(self, timeout: asyncio.Timeout, seconds: float) -> None:
        self.loop: asyncio.AbstractEventLoop | None = asyncio.get_running_loop()
        self._timeout = timeout
        self._seconds = seconds
        self._waits = 0
        # Most hooks never wait, so the timer is set only if the loop gets to run before the hook has ended.
        if (unset := _unset.get(self.loop)) is None:
            unset = _unset[self.loop] = set()
            self.loop.call_soon(_set_timers)
        unset.add(self)
        self._unset = unset

    def stop(self) -> None:
        self.loop = None
        self._unset.discard(self)

    def wait(self, change: int) -> None:
        self._waits += change
        # A copy of the context may outlive the hook, or reach another loop.
        if self.loop is asyncio.get_running_loop() and not self._timeout.expired():
            self._timeout.reschedule(None if self._waits else self.loop.time() + self._seconds)


_clock: ContextVar[_Clock | None] = ContextVar("coevo_clock", default=None)
_unset = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, set[_Clock]]()


def _set_timers() -> None:
    for clock in _unset.pop(asyncio.get_running_loop()):
        clock.wait(0)


async def timed(work: Awaitable[T], seconds: float) -> T:
    with paused():  # a nested hook has its own timeout
        try:
            async with asyncio.timeout(None) as timeout:
                token = _clock.set(clock := _Clock(timeout, seconds))
                try:
                    return await work
                finally:
                    clock.stop()
                    _clock.reset(token)
        except TimeoutError:
            if timeout.expired():
                raise Stalled(f"it hung for {seconds:g} seconds. If it needs longer, raise hook_seconds.") from None
            raise
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and not task.cancelling():
                raise Stalled("it awaited something that had been cancelled.") from None
            raise


@contextmanager
def paused() -> Iterator[None]:
    if (clock := _clock.get()) is None:
        yield
        return
    clock.wait(+1)
    try:
        yield
    finally:
        clock.wait(-1)
