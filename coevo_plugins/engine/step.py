"""One unit of work, a served task or a learning job: the hooks it calls, and what it will commit."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import pluggy
from pydantic import JsonValue

from coevo_plugins.engine.agents import Binding
from coevo_plugins.engine.clock import paused
from coevo_plugins.engine.context import Context
from coevo_plugins.engine.core import Core, log
from coevo_plugins.engine.hooks import PluginError
from coevo_plugins.engine.loops import Away, Home, Later
from coevo_plugins.engine.threads import call, in_thread
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.adapter import Seat
from coevo_plugins.records.base import Usage, explain
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Run
from coevo_plugins.records.errors import CoevoError, ModelError, StoreError
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.task import Task
from coevo_plugins.store import learned, spending

T = TypeVar("T")

SERVE = "serve"


class OverBudget(CoevoError):
    """The policy's budget has no room for this call."""


class Step:
    def __init__(
        self,
        core: Core,
        bindings: Sequence[Binding],
        stage: str,
        episode: str,
        scope: str | None,
        knowledge: Knowledge | None = None,
    ) -> None:
        self.core = core
        self.hooks = core.hooks
        self.knowledge = knowledge or core.knowledge
        self.stage = stage
        self.episode = episode
        self.scope = scope
        self.number = 0
        self.variant: str | None = None
        self.judge: str | None = None
        """Set where what is being learned from isn't real feedback."""
        self.allowance: float | None = None
        """Calls that a person has granted it, in place of its share of the budget."""
        self.bindings = {seat.name: binding for binding in bindings for seat in binding.adapter.seats}
        self.seats: dict[str, Seat] = {seat.name: seat for binding in bindings for seat in binding.visible_seats}
        self.usage = Usage()
        self.events: list[Event] = []
        self.entries: list[learned.Entry] = []
        self.consulted: list[str] = []
        """The episodes whose text a plugin has read."""
        self.read: dict[str, None] = {}
        """Likewise the insights, and the episodes behind personas."""
        self.runs: list[Run] = []
        self.started: list[str] = []
        """The lead profile of each run that has begun."""
        self.deciders: dict[str, str] = {}
        self.data: dict[str, list[dict[str, JsonValue]]] = {}
        self.raised: list[tuple[str, Exception]] = []
        """The agents' own exceptions, each with its lead profile."""
        self.cast: Any = None
        self._contexts: dict[str, Context] = {}

    @property
    def serving(self) -> bool:
        return self.stage == SERVE

    def context(self, plugin: str) -> Context:
        if plugin not in self._contexts:
            self._contexts[plugin] = Context(self, plugin)
        return self._contexts[plugin]

    def profiles(self, *agents: str) -> list[Profile]:
        return [p for p in self.knowledge.profiles() if p.active and p.agent in (agents or self.seats)]

    def note(self, kind: str, reason: str, plugin: str | None = None, **data: JsonValue) -> None:
        about = {"episode": self.episode, "sources": tuple(dict.fromkeys((*self.consulted, *self.read)))}
        self.events.append(
            Event.model_validate({"kind": kind, "reason": reason, "plugin": plugin, "data": data, **about})
        )

    def failed(self, error: BaseException) -> None:
        reason = str(error) if isinstance(error, CoevoError) else explain(error)
        log.warning("%s", reason, exc_info=error)
        self.note("failure", reason, getattr(error, "plugin", None), stage=self.stage)

    async def call(self, hook: str, impl: pluggy.HookImpl, **arguments: Any) -> Any:
        staged = len(self.entries)
        try:
            return await self.hooks.invoke(hook, impl, {"ctx": self.context(impl.plugin_name), **arguments})
        except Exception as error:
            del self.entries[staged:]
            if isinstance(error, Away | OverBudget | ModelError | StoreError | PluginError):
                raise
            raise PluginError(impl.plugin_name, hook, explain(error)) from error

    async def first(self, hook: str, check: Callable[[Any], str | None] | None = None, **arguments: Any) -> Any:
        """The first result. While serving, a plugin that fails is passed over."""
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
                self.failed(error)
        return None

    async def chain(self, hook: str, name: str, value: Any, **arguments: Any) -> Any:
        for impl in self.hooks.impls(hook):
            if (result := await self.call(hook, impl, **arguments, **{name: value})) is not None:
                value = result
        return value

    async def typed(self, task: Task) -> Task:
        if task.type is not None:
            return task
        type = await self.first("coevo_classify_task", task=task)
        return task.model_copy(update={"type": type or "general", "discovered": True})

    async def can_afford(self, calls: int) -> bool:
        if self.knowledge.frozen or (self.serving and self.core.recorder.trouble):
            return False  # nothing is being recorded, so its spending couldn't be capped
        left, tokens = await self.core.read(lambda tx: spending.left(tx, self.core.policy.budget))
        left = left if self.allowance is None else self.allowance
        return left - self.usage.calls >= calls and tokens > self.usage.tokens

    async def spend(self) -> None:
        """Learning stops at the budget. Serving is never cut short, but counts against it."""
        if not self.serving and (pause := self.core.quiet_until - time.monotonic()) > 0:
            raise Later(pause)
        if not self.serving and not await self.can_afford(1):
            raise OverBudget("the budget for extra model calls is used up")

    async def embedding(self, function: Callable[..., T], *args: Any) -> T:
        return await (self.core.embed_in_time if self.serving else in_thread)(partial(function, *args))

    async def borrow(self, home: Home, function: Callable[..., Any], *args: Any, limited: bool = True) -> Any:
        """Call something of the user's. Serving is already on their loop; learning has to go there."""
        seconds = self.core.policy.model_seconds
        try:
            with paused():
                async with asyncio.timeout(seconds if limited else None) as timeout:
                    return await (call(function, *args) if self.serving else home.call(function, *args))
        except TimeoutError:
            if timeout.expired():
                raise TimeoutError(f"no reply came in {seconds:g} seconds, the policy's model_seconds") from None
            raise
