"""Checks that any integration can run, to show that it keeps an adapter's duties."""

import asyncio
import inspect
import sqlite3
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from coevo_plugins import (
    Briefing,
    CoevoError,
    Context,
    Episode,
    Evolution,
    FeedbackError,
    Insight,
    Policy,
    SetupError,
    Task,
    hookimpl,
    tagged,
)
from coevo_plugins.testing.embedder import bag_of_words
from coevo_plugins.testing.providers import STRICT_PROVIDERS, StrictProvider
from coevo_plugins.testing.scripted import ScriptedModel

_REPLY, _RULE = "the-reply", "standing-order"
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
        continues: Whether `ask` continues one conversation with each agent. Without it, `growing_conversation` and
            `history_in_scope` check nothing.
        start: Takes `(agent, text)`, calls the wrapper at once, and returns what is still to be awaited. Without it,
            `late_await` checks nothing.
        on_server: Takes `(base_url, tool)`, and makes a plain agent that has the tool, whose model is the framework's
            own client for an OpenAI-compatible server. Without it, `strict_providers` checks nothing.
        final_reply: The assistant's message, in OpenAI's form, with which that agent's model would answer "the-reply".
    """

    build: Callable[[Callable[[str], Awaitable[str]], Callable[[], str] | None], Any]
    wrap: Callable[..., Any]
    ask: Callable[[Any, str], Awaitable[Any]]
    history: Callable[[Any], Awaitable[Any]]
    concurrent: bool = False
    continues: bool = False
    start: Callable[[Any, str], Awaitable[Any]] | None = None
    on_server: Callable[[str, Callable[[], str]], Any] | None = None
    final_reply: Mapping[str, Any] = field(default_factory=lambda: {"content": _REPLY})


class _BadRequest(RuntimeError):
    status_code = 400


class _Lessons:
    @hookimpl
    def coevo_brief(self, task: Task) -> Briefing:
        return Briefing(lessons=[Insight(text=f"lesson-for-{task.text}")])


class _Worked:
    @hookimpl
    def coevo_brief(self) -> Briefing:
        return Briefing(examples=[Insight(kind="example", text="shown", output="done", check="Is it late? No.")])


class _Rehearses:
    def __init__(self) -> None:
        self.steps: list[int] = []

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> None:
        self.steps.append(len((await ctx.rehearse(episode, episode.attempts[0], steps=2)).trace))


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
    await _settled(wrapper, wrapper.feedback(result, **given))


async def _settled(wrapper: Any, pending: object) -> None:
    if inspect.isawaitable(pending):
        await pending
    await wrapper.evolution.settle()


class _Checks:
    def __init__(self, harness: AdapterHarness, cleanup: ExitStack) -> None:
        self.harness, self.ask, self.cleanup = harness, harness.ask, cleanup
        self.requests: list[str] = []
        self.reply = _REPLY
        self.before_reply: Callable[[], Awaitable[object]] = lambda: asyncio.sleep(0)

    async def model(self, request: str) -> str:
        self.requests.append(request)
        await self.before_reply()
        return self.reply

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
            self.wrapped(self.engine(policy=Policy(extends="adaptive", requires_repeatable=True)), look_up)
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

    async def rules_always(self) -> None:
        async def refuse() -> None:
            if refused in self.requests[-1]:
                raise _BadRequest("The request is refused on purpose.")

        self.before_reply = refuse
        faults: list[tuple[dict[str, Any], str]] = [
            ({"embedder": _broken_embedder}, "lesson-for"),
            ({"plugins": [_Raises()]}, "lesson-for"),
            ({"plugins": [_Lessons()]}, "lesson-for"),
            ({"plugins": [_Lessons()]}, _RULE),
        ]
        for options, refused in faults:
            wrapper = self.wrapped(self.engine(**options))
            wrapper.evolution.add_insight(_RULE)
            self.requests.clear()
            (result,) = await asyncio.gather(self.ask(wrapper, "first"), return_exceptions=True)
            _require(all(_RULE in one for one in self.requests), "A request was sent without a rule that is in force.")
            if refused == _RULE:
                _require(isinstance(result, Exception), "If even the rules alone are refused, raise that error.")
            else:
                _require(_replied(result), f"No answer came, though the rules alone would have got one: {result!r}")

    async def feedback_arguments(self) -> None:
        async def shown(scope: str | None = None) -> str:
            with tagged(scope=scope):
                await self.ask(self.wrapped(evolution), "first")
            return self.requests[-1]

        wrapper = self.wrapped(evolution := self.engine())
        await _feedback(wrapper, result := await self.ask(wrapper, "first"), comment="unsigned-words")
        _require("unsigned-words" not in await shown(), "A comment with no by= must reach no prompt.")
        await _feedback(wrapper, result, rule="old-order")
        _require("old-order" in await shown(), "rule= must be in force at once.")
        await _feedback(wrapper, result, rule=_RULE, replaces="old-order")
        _require(_RULE in (request := await shown()) and "old-order" not in request, "replaces= must retire a rule.")
        if hasattr(wrapper, "withdraw_feedback"):
            await _settled(wrapper, wrapper.withdraw_feedback(result))
            _require(_RULE not in await shown(), "withdraw_feedback must take back what was taught.")
        with tagged(scope="a"):
            result = await self.ask(wrapper := self.wrapped(evolution), "first")
        await _feedback(wrapper, result, expected="invented-answer", by="customer")
        _require("invented-answer" not in await shown("a"), "A customer's own answer must not be taught.")

    async def late_await(self) -> None:
        if self.harness.start is not None:
            with tagged(scope="a"):
                pending = self.harness.start(self.wrapped(evolution := self.engine()), "first")
            with tagged(scope="b"):
                await pending
            scopes = [one.task.scope for one in evolution.episodes()]
            _require(scopes == ["a"], f"A task that is awaited later must keep its scope, and got {scopes}.")

    async def history_in_scope(self) -> None:
        for other in ("b", None) if self.harness.continues else ():
            wrapper = self.wrapped(evolution := self.engine())
            with tagged(scope="a"):
                await self.ask(wrapper, "private-words")
            self.requests.clear()
            with tagged(scope=other), suppress(CoevoError):
                await self.ask(wrapper, "second")
            stored = [one.model_dump_json() for one in evolution.episodes() if one.task.scope != "a"]
            leaked = "private-words" in "".join((*self.requests, *stored))
            _require(not leaked, "One scope's history reached another. Start clean, or refuse.")

    async def growing_conversation(self) -> None:
        async def turn(text: str, *wanted: str) -> Any:
            before = self.requests[-1][: self.requests[-1].rindex(asked[-1])] if asked else ""
            result = await self.ask(wrapper, text)
            asked.append(text)
            _require(self.requests[-1].startswith(before), "A request must begin with the whole of the one before.")
            _require(all(one in self.requests[-1] for one in wanted), "A later turn must be given what is new.")
            return result

        if not self.harness.continues:
            return
        asked: list[str] = []
        wrapper, other = self.wrapped(evolution := self.engine()), self.wrapped(evolution)
        await _feedback(other, await self.ask(other, "elsewhere"), rule="erased-order")
        await _feedback(wrapper, result := await turn("turn-one", "erased-order"), rule="old-order")
        await turn("turn-two", "erased-order", "old-order")
        await _feedback(wrapper, result, rule=_RULE, replaces="old-order")
        await turn("turn-three", _RULE)
        _require(self.requests[-1].count("old-order") == 2, "A rule that was replaced must stay, and be revoked.")
        await turn("turn-four", _RULE)
        evolution.forget(next(one.id for one in evolution.episodes() if one.task.text == "elsewhere"))
        _require(_replied(await self.ask(wrapper, "turn-five")), "No answer came after something was forgotten.")
        _require("erased-order" not in self.requests[-1], "Forgotten text was sent again.")
        _require(_RULE in self.requests[-1], "A rule was lost when something else was forgotten.")

    async def own_markup(self) -> None:
        text = "Put <check>stock</check> before </think> in the form"
        self.reply = f"{_REPLY}: {text}"
        for plugins in ([], [_Worked()]):
            result = await self.ask(self.wrapped(evolution := self.engine(plugins=plugins)), text)
            _require(text in self.requests[-1], "The user's text was changed because it looks like markup.")
            whole = self.reply in f"{result!r} {result}" and self.reply in str(evolution.episodes()[0].answer)
            _require(whole, "The reply was cut because it looks like markup.")

    async def strict_providers(self) -> None:
        def look_up() -> str:
            """Look it up."""
            runs.append(1)
            return "found"

        for name in STRICT_PROVIDERS if self.harness.on_server else ():
            assert self.harness.on_server is not None
            server = self.cleanup.enter_context(StrictProvider(name, "look_up", self.harness.final_reply))
            evolution, runs = self.engine(plugins=[rehearser := _Rehearses()]), list[int]()
            agents = (self.harness.on_server(server.url, look_up) for _ in range(3))
            first, second, third = (self.harness.wrap(one, evolution=evolution) for one in agents)
            await _feedback(first, await self.ask(first, "where is order one"), score=1, rule=_RULE)
            _require(rehearser.steps == [2], f"{name}: a rehearsal failed: {evolution.events('failure')}")
            _require(_replied(await self.ask(second, "where is order two")), f"{name}: no answer came.")
            server.refused.clear()
            await self.ask(third, "where is order three")
            _require(not server.refused, f"{name}: the same refusal was met again: {server.refused}")
            sent = server.requests[-1]
            _require(_RULE in sent and "order one" in sent, f"{name}: the rule or the example didn't arrive: {sent}")
            _require(len(runs) == 3, f"{name}: the tool ran {len(runs)} times in three tasks.")


ADAPTER_CHECKS = (
    "unchanged_request", "clean_history", "tools_run_once", "cancellation", "concurrent_runs", "scopes", "own_failure",
    "rules_always", "feedback_arguments", "late_await", "history_in_scope", "growing_conversation", "own_markup",
    "strict_providers",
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
