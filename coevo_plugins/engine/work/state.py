"""A plugin's private state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from coevo_plugins.engine.services.stages import SHARING
from coevo_plugins.engine.work.shared_state import has_text, has_text_in_keys
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.errors import CoevoError
from coevo_plugins.records.status import WARNINGS
from coevo_plugins.store.learned import Entry, Increment

_ONLY_NUMBERS = "The shared state holds text, in a value or in a key. Scopes can share only numbers."


class State:
    """A plugin's persistent JSON values by key, available as `ctx.state`.

    Values are kept separately for each scope. Writes are committed with the rest of the task or job, or not at all.
    """

    def __init__(self, step: Step, plugin: str) -> None:
        self._step = step
        self._plugin = plugin

    def get(self, key: str, default: Any = None) -> Any:
        """Return a copy of the key's value in this scope, or else its shared value, or else `default`."""
        entry = self._entry(key)
        return default if entry is None or entry.value is None else from_json(to_json(entry.value))  # a quick deep copy

    def array(self, key: str) -> NDArray[np.float64] | None:
        """Return a stored list of numbers as a read-only array, or None. For a vector it is much faster than `get`."""
        entry = self._entry(key)
        return None if entry is None or entry.value is None else entry.array

    def keys(self) -> list[str]:
        """List the keys that have a value in this scope, or a shared one."""
        return [key for key, entry in self._entries().items() if entry.value is not None]

    def set(self, key: str, value: Any, *, shared: bool = False) -> None:
        """Store a value in the episode's scope.

        Args:
            key: The value's name.
            value: JSON data, or None to delete the key.
            shared: Store it for all scopes. Only numbers and ids can be shared.

        Raises:
            CoevoError: A shared value contains text, or one of its keys does. A key is text if it holds a personal
                detail or comes from the task, and not if it is a fixed name, or an agent's or a type's.
        """
        step, earlier = self._step, self._entry(key)
        if earlier and not earlier.episodes and b'"' not in (numbers := to_json(value, fallback=str)):
            # Most writes update a list of numbers, which needs none of the checks below.
            own = {"scope": None if shared else step.scope, "value": from_json(numbers)}
            step.staged.entries.append(Entry.model_construct(plugin=self._plugin, key=key, episodes=(), **own))
            return
        text = has_text(value) or has_text_in_keys(step, None if earlier else key, value, earlier and earlier.value)
        if text and shared:
            raise CoevoError(_ONLY_NUMBERS)
        if text and step.stage == SHARING and self._plugin != WARNINGS:
            return  # it may be any scope's, and this step's state is every scope's
        # A key that was text when it was first set still is.
        kept = earlier.episodes if earlier and not shared and (text or not has_text(earlier.value)) else ()
        sources = tuple(dict.fromkeys((*kept, *((step.episode, *step.provenance.episodes) if text else ()))))
        scope = None if shared else step.scope
        step.staged.entries.append(Entry(plugin=self._plugin, scope=scope, key=key, value=value, episodes=sources))

    def add(self, key: str, amount: float = 1, *, shared: bool = False) -> None:
        """Add to a counter, for all scopes if `shared`. Unlike `get` then `set`, it is safe for concurrent tasks."""
        if shared and self._entry(key) is None and has_text_in_keys(self._step, key, None, None):
            raise CoevoError(_ONLY_NUMBERS)
        place: dict[str, Any] = {"plugin": self._plugin, "scope": None if shared else self._step.scope, "key": key}
        self._step.staged.entries.append(Increment(**place, value=self.get(key, 0) + amount, amount=amount))

    def _entry(self, key: str) -> Entry | None:
        if self._step.serving and (tried := self._step.trials.entry(self._plugin, key)):
            return tried
        for scope in dict.fromkeys((self._step.scope, None)):
            staged = (
                e
                for e in reversed(self._step.staged.entries)
                if (e.plugin, e.scope, e.key) == (self._plugin, scope, key)
            )
            if entry := next(staged, None) or self._step.knowledge.entry(self._plugin, scope, key):
                return entry
        return None

    def _entries(self) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for scope in dict.fromkeys((None, self._step.scope)):
            entries |= self._step.knowledge.state(self._plugin, scope)
            entries |= {e.key: e for e in self._step.staged.entries if (e.plugin, e.scope) == (self._plugin, scope)}
        return entries
