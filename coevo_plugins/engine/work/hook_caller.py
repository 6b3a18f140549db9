"""Calling hooks for one step, and deciding what a plugin's failure means."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pluggy
from pydantic import ValidationError

from coevo_plugins.engine.plugins.hooks import Hooks, PluginError
from coevo_plugins.engine.runtime.loops import JobDeferred
from coevo_plugins.engine.work.meter import OverBudget
from coevo_plugins.engine.work.staged import StagedWrites
from coevo_plugins.records.base import explain
from coevo_plugins.records.errors import ModelError, StoreError


@contextmanager
def blamed_on(plugin: str, method: str) -> Iterator[None]:
    """Name the plugin in whatever its own code raises. The engine's errors pass through."""
    try:
        yield
    except (JobDeferred, OverBudget, ModelError, StoreError, PluginError):
        raise
    except Exception as error:
        record = f"{error.title}: " if isinstance(error, ValidationError) else ""
        raise PluginError(plugin, method, record + explain(error)) from error


@dataclass
class HookCaller:
    hooks: Hooks
    staged: StagedWrites
    make_context: Callable[[str], object]
    serving: bool
    deciders: dict[str, str] = field(default_factory=dict)
    """By hook, the plugin whose result was used."""
    _contexts: dict[str, object] = field(default_factory=dict)

    def context(self, plugin: str) -> object:
        """The plugin's `ctx`, which is the same one throughout the step."""
        if plugin not in self._contexts:
            self._contexts[plugin] = self.make_context(plugin)
        return self._contexts[plugin]

    def release(self) -> None:
        """Once the step's hooks have run. Each `ctx` refers to the step, which couldn't otherwise be freed at once."""
        self._contexts.clear()

    async def call(self, hook: str, impl: pluggy.HookImpl, **arguments: Any) -> Any:
        """Call one plugin. If it fails, its changes to its state are dropped."""
        kept = len(self.staged.entries)
        try:
            with blamed_on(impl.plugin_name, hook):
                return await self.hooks.invoke(hook, impl, {"ctx": self.context(impl.plugin_name), **arguments})
        except Exception:
            del self.staged.entries[kept:]
            raise

    async def first(self, hook: str, check: Callable[[Any], str | None] | None = None, **arguments: Any) -> Any:
        """The first result that isn't None. While serving, a plugin that fails is logged and skipped."""
        for impl in self.hooks.impls(hook):
            try:
                if (result := await self.call(hook, impl, **arguments)) is None:
                    continue
                if check and (problem := check(result)):
                    raise PluginError(impl.plugin_name, hook, problem)
                self.deciders[hook] = impl.plugin_name
                return result
            except Exception as error:
                if not self.serving:
                    raise
                self.staged.failed(error)
        return None

    async def chain(self, hook: str, name: str, value: Any, **arguments: Any) -> Any:
        """Pass a value through every plugin, as the argument `name`."""
        for impl in self.hooks.impls(hook):
            if (result := await self.call(hook, impl, **arguments, **{name: value})) is not None:
                value = result
        return value
