"""Surviving `fork`, as under gunicorn: a child inherits our locks and connections, and none of our threads."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_WAIT_SECONDS = 30

_watchers: weakref.WeakSet[Any] = weakref.WeakSet()
_change = threading.Condition()
_inside: set[int] = set()
_forking = 0


def watch(watcher: object) -> None:
    """Register an object: its `before_fork`, if any, runs in the parent, and its `after_fork` in the child."""
    with _change:
        _watchers.add(watcher)


@contextmanager
def delayed() -> Iterator[None]:
    """A fork waits for this block, so that the child doesn't inherit it half done. Enter it before taking a lock."""
    thread = threading.get_ident()
    if thread in _inside:
        yield
        return
    with _change:
        while _forking:
            _change.wait()
        _inside.add(thread)
    try:
        yield
    finally:
        with _change:
            _inside.discard(thread)
            if _forking:
                _change.notify_all()


def _before() -> None:
    global _forking
    with _change:
        _forking += 1
        _change.wait_for(lambda: _inside <= {threading.get_ident()}, _WAIT_SECONDS)
        watchers = list(_watchers)
    for watcher in watchers:
        if hasattr(watcher, "before_fork"):
            watcher.before_fork()


def _in_parent() -> None:
    global _forking
    with _change:
        _forking -= 1
        _change.notify_all()


def _in_child() -> None:
    global _change, _forking
    _change, _forking = threading.Condition(), 0
    _inside.clear()
    for watcher in list(_watchers):
        watcher.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
