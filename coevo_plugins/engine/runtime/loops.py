"""Which event loop runs what: ours for sync callers and for learning, the user's for their agents' clients."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from coevo_plugins import forks
from coevo_plugins.engine.runtime.threads import call, is_async

T = TypeVar("T")

_loops: dict[str, asyncio.AbstractEventLoop] = {}
_blocked: set[asyncio.AbstractEventLoop] = set()
_starting = threading.Lock()


def _after_fork() -> None:
    global _starting
    _starting = threading.Lock()
    _loops.clear()
    _blocked.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class JobDeferred(Exception):
    """A job must wait for the requirement named in the message, such as the event loop of an agent's client."""


class JobDelayed(JobDeferred):
    """A job has to wait for so many seconds."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def _loop(name: str) -> asyncio.AbstractEventLoop:
    with _starting:
        if name not in _loops:
            _loops[name] = asyncio.new_event_loop()
            threading.Thread(target=_loops[name].run_forever, name=f"coevo-{name}", daemon=True).start()
        return _loops[name]


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run on the learning loop, free of the caller's tags and framework settings."""
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, _loop("learn"))


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run to the end from sync code, also where a loop is already running, as in a notebook."""
    try:
        here = asyncio.get_running_loop()
    except RuntimeError:
        here = None
    if here is not None:
        _blocked.add(here)
    try:
        if here is _loop("sync"):
            with ThreadPoolExecutor(1) as spare:
                return spare.submit(contextvars.copy_context().run, asyncio.run, work).result()
        future = asyncio.run_coroutine_threadsafe(work, _loop("sync"))
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C
    finally:
        if here is not None:
            _blocked.discard(here)


class OwnerLoop:
    """The event loop on which an async agent or model last served. Its clients fail on any other loop."""

    def __init__(self, need: str) -> None:
        self.need = need
        self._loop: asyncio.AbstractEventLoop | None = None
        forks.watch(self)

    def after_fork(self) -> None:
        self._loop = None

    @property
    def ready(self) -> bool:
        return self._loop is not None and self._loop.is_running() and self._loop not in _blocked

    def bind(self) -> None:
        self._loop = asyncio.get_running_loop()

    def bind_if_unset(self) -> None:
        """Bind to the current event loop if none is bound. Our own loop never replaces a closed one of the user's."""
        if self._loop is None or (self._loop.is_closed() and asyncio.get_running_loop() not in _loops.values()):
            self.bind()

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        if not is_async(function):
            return await call(function, *args)
        loop = self._loop
        if loop is None or not self.ready:
            raise JobDeferred(self.need)
        future = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(function, *args), loop))
        try:
            while not future.done() and loop.is_running() and loop not in _blocked:
                await asyncio.wait([future], timeout=0.1)
            if not future.done() or future.cancelled():
                raise JobDeferred(self.need)
            return future.result()
        finally:
            future.cancel()
