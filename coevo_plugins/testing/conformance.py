"""Checks that any integration can run, to show that it keeps an adapter's duties."""

import asyncio
import inspect
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from coevo_plugins import Briefing, Evolution, FeedbackError, Insight, SetupError, Task, hookimpl, tagged
from coevo_plugins.testing.embedder import bag_of_words
from coevo_plugins.testing.scripted import ScriptedModel

_REPLY = "the-reply"
_HANG_SECONDS = 60


@dataclass(frozen=True)
class AdapterHarness:
    """How `check_adapter` drives one framework.

    Attributes:
        build: Takes `(model, tool)` and makes a plain agent that calls `await model(request)` once for each task and
            answers with the reply. `request` is all that a real model would be sent, as one string. If `tool` is not
            None, it is given to the agent as a tool without arguments, which the agent calls once before the model.
        wrap: The integration's `coevolve`.
        ask: Takes `(agent, text)`, runs one task on a plain or a wrapped agent, and returns the result.
        history: Takes a plain or a wrapped agent, and returns all that it keeps between tasks. Its `repr` is searched.
        concurrent: Whether one agent can serve overlapping tasks. If not, each of those gets its own wrapper.
    """

    build: Callable[[Callable[[str], Awaitable[str]], Callable[[], str] | None], Any]
    wrap: Callable[..., Any]
    ask: Callable[[Any, str], Awaitable[Any]]
    history: Callable[[Any], Awaitable[Any]]
    concurrent: bool = False


class _Lessons:
    @hookimpl
    def coevo_brief(self, task: Task) -> Briefing:
        return Briefing(lessons=[Insight(text=f"lesson-for-{task.text}")])


class _Raises:
    @hookimpl
    def coevo_brief(self) -> Briefing:
        raise RuntimeError("This plugin fails on purpose.")


def _broken_embedder(texts: list[str]) -> Any:
    raise RuntimeError("This embedder fails on purpose.")


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _replied(result: Any) -> bool:
    return _REPLY in f"{result!r} {result}"


async def _feedback(wrapper: Any, result: Any, **given: Any) -> None:
    if inspect.isawaitable(pending := wrapper.feedback(result, **given)):
        await pending
    await wrapper.evolution.settle()


class _Checks:
    def __init__(self, harness: AdapterHarness, cleanup: ExitStack) -> None:
        self.harness, self.ask, self.cleanup = harness, harness.ask, cleanup
        self.requests: list[str] = []
        self.before_reply: Callable[[], Awaitable[object]] = lambda: asyncio.sleep(0)

    async def model(self, request: str) -> str:
        self.requests.append(request)
        await self.before_reply()
        return _REPLY

    def engine(self, **options: Any) -> Evolution:
        usual: dict[str, Any] = {"store": ":memory:", "learning": "manual", "embedder": bag_of_words}
        return self.cleanup.enter_context(Evolution(model=ScriptedModel(), **usual | options))

    def wrapped(self, evolution: Evolution, tool: Callable[[], str] | None = None) -> Any:
        return self.harness.wrap(self.harness.build(self.model, tool), evolution=evolution)

    async def unchanged_request(self) -> None:
        for agent in (self.harness.build(self.model, None), self.wrapped(self.engine())):
            for text in ("first", "second"):
                _require(_replied(await self.ask(agent, text)), "The result lacks the model's reply.")
        _require(self.requests[:2] == self.requests[2:], f"With nothing learned, requests differ: {self.requests}")

    async def clean_history(self) -> None:
        original = self.harness.build(self.model, None)
        wrapper = self.harness.wrap(original, evolution=self.engine(plugins=[_Lessons()]))
        await self.ask(wrapper, "first")
        _require(self.requests[-1].count("lesson-for-first") == 1, "The request must hold the lesson exactly once.")
        kept = repr([await self.harness.history(agent) for agent in (wrapper, original)])
        await self.ask(original, "second")
        _require("lesson-for" not in kept + self.requests[-1], "A briefing entered the history or the user's agent.")

    async def tools_run_once(self) -> None:
        runs = []

        def look_up() -> str:
            runs.append(1)
            return "found"

        async def overflow() -> None:
            if "lesson-for" in self.requests[-1]:
                raise RuntimeError("The prompt is too long.")

        with suppress(SetupError):
            self.wrapped(self.engine(policy="evochamber"), look_up)
            _require(False, "An agent with tools must not be repeatable unless the user says so.")
        self.before_reply = overflow
        wrapper = self.wrapped(self.engine(plugins=[_Lessons()]), look_up)
        await _feedback(wrapper, await self.ask(wrapper, "first"), expected="other")
        _require(len(runs) == 1, f"A tool ran {len(runs)} times. After an overflow, repeat only the model call.")

    async def cancellation(self) -> None:
        wrapper = self.wrapped(evolution := self.engine())

        async def cancel() -> None:
            running.get_loop().call_soon_threadsafe(running.cancel)
            await asyncio.Event().wait()

        usual, self.before_reply = self.before_reply, cancel
        await asyncio.wait([running := asyncio.ensure_future(self.ask(wrapper, "first"))])
        _require(running.cancelled(), "A cancelled task must raise CancelledError.")
        await evolution.settle()
        _require(not evolution.episodes() and evolution.events("abandoned"), "A cancelled turn must be abandoned.")
        self.before_reply = usual
        _require(_replied(await self.ask(wrapper, "second")), "No answer came after a cancelled task.")

    async def concurrent_runs(self) -> None:
        evolution, texts = self.engine(plugins=[_Lessons()]), ("first", "second", "third")
        wrappers = (
            [self.wrapped(evolution)] * 3 if self.harness.concurrent else [self.wrapped(evolution) for _ in texts]
        )
        self.before_reply = asyncio.Barrier(3).wait
        for text, result in zip(texts, await asyncio.gather(*map(self.ask, wrappers, texts)), strict=True):
            await _feedback(wrappers[0], result, comment=text)
            own = [request for request in self.requests if f"lesson-for-{text}" in request]
            _require(len(own) == 1 and own[0].count(text) > 1, "A run was given another run's briefing.")
        found = sorted((one.task.text, one.comment, one.usage.calls) for one in evolution.episodes())
        _require(found == [(text, text, 1) for text in texts], f"Runs mixed up their episodes or usage: {found}")

    async def scopes(self) -> None:
        with tagged(scope="a"):
            result = await self.ask(wrapper := self.wrapped(evolution := self.engine()), "refund")
        _require([one.task.scope for one in evolution.episodes()] == ["a"], "The task lost its scope.")
        await _feedback(wrapper, result, expected="secret", scope="a")
        for scope in ("a", "b", None):
            with tagged(scope=scope):
                await self.ask(self.wrapped(evolution), "refund")
            _require(("secret" in self.requests[-1]) == (scope == "a"), "An example must reach its own scope only.")
        with suppress(FeedbackError):
            await _feedback(wrapper, result, score=1, scope="b")
            _require(False, "Feedback with another scope was accepted.")

    async def own_failure(self) -> None:
        store = Path(self.cleanup.enter_context(TemporaryDirectory())) / "store.db"
        faults: list[dict[str, Any]] = [{"plugins": [_Raises()]}, {"embedder": _broken_embedder}, {"store": store}]
        wrappers = [self.wrapped(self.engine(**fault)) for fault in faults]
        with closing(sqlite3.connect(store)) as connection:
            tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
            for (table,) in connection.execute(tables).fetchall():
                connection.execute(f"ALTER TABLE {table} RENAME TO broken_{table}")
        for fault, wrapper in zip(faults, wrappers, strict=True):
            (result,) = await asyncio.gather(self.ask(wrapper, "first"), return_exceptions=True)
            _require(_replied(result), f"A failure in {min(fault)}= stopped the answer: {result!r}")


ADAPTER_CHECKS = (
    "unchanged_request", "clean_history", "tools_run_once", "cancellation", "concurrent_runs", "scopes", "own_failure"
)  # fmt: skip
"""The names of the checks, for parametrising a test."""


async def check_adapter(harness: AdapterHarness, *checks: str) -> None:
    """Run conformance checks on an integration. They use a scripted model, and need no network or test runner.

    Args:
        harness: How to drive the framework.
        *checks: Names from `ADAPTER_CHECKS`. By default, all of them.

    Raises:
        AssertionError: A duty is not kept. The message says which. An error from the integration is raised unchanged.
        SetupError: There is no check with that name.
        TimeoutError: A check hangs, as it does when runs can't overlap.
    """
    for name in checks or ADAPTER_CHECKS:
        if name not in ADAPTER_CHECKS:
            raise SetupError(f"There is no check {name!r}. The choices are: {', '.join(ADAPTER_CHECKS)}.")
        with ExitStack() as cleanup:
            await asyncio.wait_for(getattr(_Checks(harness, cleanup), name)(), _HANG_SECONDS)
