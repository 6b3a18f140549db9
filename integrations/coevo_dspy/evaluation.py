"""Noticing that `dspy.Evaluate` is running, so that its calls are not recorded as tasks."""

from contextlib import AbstractContextManager
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback, register_callback

from coevo_plugins import Pool, StoreError

_SNAPSHOTS = "coevo_evaluation"


class _Evaluations(BaseCallback):
    """Holds a `dspy.context` open for each evaluation. DSPy copies it to that evaluation's threads, and to no other."""

    def __init__(self) -> None:
        self._open: dict[str, AbstractContextManager[Any]] = {}

    def on_evaluate_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self._open[call_id] = dspy.context(**{_SNAPSHOTS: {}})
        self._open[call_id].__enter__()

    def on_evaluate_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if context := self._open.pop(call_id, None):
            context.__exit__(None, None, None)


_watcher = _Evaluations()


def watch() -> None:
    register_callback(_watcher)


def snapshot(pool: Pool) -> Pool | None:
    """Inside an evaluation, a frozen pool that serves the whole of it. Otherwise None."""
    if (pools := dspy.settings.get(_SNAPSHOTS)) is None:
        return None
    try:
        found: Pool = pools.get(pool) or pools.setdefault(pool, pool.frozen())
    except StoreError:  # the live pool knows how to answer without its store
        return None
    return found
