"""Blocking work off the event loop, on threads that never hold up the program's exit."""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

from coevo_plugins.engine.runtime.hook_timeout import paused

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 5
_idle: list[queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def submit(function: Callable[[], T]) -> Future[T]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="coevo-work", daemon=True).start()
    future: Future[T] = Future()
    inbox.put((partial(contextvars.copy_context().run, function), future))
    return future


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, whose few threads would cap slow agents, and are waited for at exit."""
    with paused():
        return await asyncio.wrap_future(submit(partial(function, *args, **kwargs)))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """Call a user's function, sync or async, without blocking the loop."""
    result = function(*args) if is_async(function) else await in_thread(function, *args)
    with paused():
        return await result if inspect.isawaitable(result) else result


def _work(inbox: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]]) -> None:
    while True:
        try:
            _perform(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except queue.Empty:
            try:
                _idle.remove(inbox)
            except ValueError:
                continue  # a caller has just taken this thread
            return


def _perform(inbox: queue.SimpleQueue[Any], function: Callable[[], Any], future: Future[Any]) -> None:
    report: Callable[[], None] | None = None
    if future.set_running_or_notify_cancel():
        try:
            report = partial(future.set_result, function())
        except StopIteration as error:  # asyncio can't carry this one, and would wait forever
            report = partial(future.set_exception, RuntimeError(f"The function raised {error!r}"))
        except BaseException as error:
            report = partial(future.set_exception, error)
    _idle.append(inbox)  # before the caller wakes, so that its next call reuses this thread
    if report:
        report()
