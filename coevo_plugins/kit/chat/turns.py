"""Serving a chat agent's tasks: planning each at its first model call, and recording it when the run ends."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import FIFOCache

from coevo_plugins import Adapter, Pool, Task, TraceStep, Turn
from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.kit.chat.adapter import ChatAdapter, Given, outcome_of
from coevo_plugins.kit.chat.requests import ChatRequest, has_media, is_said, reply_with, text_in, this_turn, turn_start
from coevo_plugins.kit.chat.runs import ChatRun
from coevo_plugins.kit.runs import never_failing
from coevo_plugins.records.chat import Message
from coevo_plugins.records.premises import digest, lines_in
from coevo_plugins.records.task import current_tags, is_tag
from coevo_plugins.store.tombstones import of_turn

_CONVERSATIONS_KEPT = 10_000
_UNIQUE_CHARS = 20
_scopes: WeakKeyDictionary[Pool, FIFOCache[str, set[str | None]]] = WeakKeyDictionary()
_scopes_lock = threading.Lock()


class ChatTurn(ChatRun):
    """A `ChatRun` that serves a user. It is planned at its first model call, whose request holds the whole thread.

    Use it as a context manager, sync or async, around the run. When the block ends, the episode is recorded. If it
    ends with an error, the turn is abandoned instead. A run that calls no model is no episode.

    Args:
        pool: From `connect`.
        adapter: What to run, or the first member of a pool. After `begin`, the attribute is the chosen member.
        conversation: The framework's id for the thread or session. A `conversation` tag overrides it.
        arguments: The run's other arguments, which `ChatAdapter.invoke` is given if several runs compete. If they
            have "tools", which must run only once, the leader answers alone instead.
        text: The task as the caller gave it. By default, the user's last message in the first request.
        history: For a team: the conversation as the caller gave it, ending with the task. Its seats may hear anything.
    """

    def __init__(
        self,
        pool: Pool,
        adapter: ChatAdapter,
        *,
        conversation: object = None,
        arguments: Mapping[str, Any] | None = None,
        text: str | None = None,
        history: Sequence[Message] = (),
    ) -> None:
        super().__init__(adapter, None)
        self._pool, self._arguments, self._text = pool, arguments or {}, text
        self._history = history
        thread = str(conversation or "")
        self._tags = {"conversation": thread if thread and is_tag(thread) else None, **current_tags()}
        self._instructions = ""
        self._turn: Turn | None = None
        self._planned: Future[None] | None = None
        self._winner: tuple[Any, TraceStep] | None = None

    @property
    def episode(self) -> str | None:
        """The id of the episode, once the run has been planned."""
        return self._turn.id if self._turn else None

    @property
    def scope(self) -> str | None:
        """The scope in which the run was started."""
        return self._tags.get("scope")

    async def begin(self, messages: Sequence[Message]) -> None:
        """Plan the task now, from a conversation that ends with it. Call this to choose a pool's member."""
        with self._lock:
            planned, self._planned = self._planned, self._planned or Future()
        if planned is not None:  # by another branch of a team
            return await asyncio.shield(asyncio.wrap_future(planned))
        try:
            self._forgotten = await self._forgotten_in([*self._history, *messages])
            self._history = self._remembered(self._history, text_in, is_said)
            self._turn = turn = await self._pool.begin(self._task(self._remembered(messages, text_in, is_said)))
            if turn.adapter is None and "tools" in self._arguments:
                await turn._go_alone()
            if turn.adapter is not None:
                self.adapter, self.call = turn.adapter, turn.call
        finally:
            self._planned.set_result(None)
        if turn.adapter is None:
            episode = await turn.solve()
            self._winner = episode.answer, episode.result
        return None

    def begin_sync(self, messages: Sequence[Message]) -> None:
        """The same as `begin`, for synchronous code."""
        if self._planned is None or not self._planned.done():
            run_sync(self.begin(messages))

    async def known_reply(self, seat: str | None, request: ChatRequest) -> Message | None:
        self._instructions = request.instructions
        await self.begin(request.messages)
        return self._winning_reply(request) or await super().known_reply(seat, request)

    def known_reply_sync(self, seat: str | None, request: ChatRequest) -> Message | None:
        self._instructions = request.instructions
        self.begin_sync(request.messages)
        return self._winning_reply(request) or super().known_reply_sync(seat, request)

    def run_instead(self, adapter: Adapter) -> None:
        """Resume a paused run with the member that paused it. If the plan was for another, nothing is recorded."""
        if adapter is not self.adapter:
            self.adapter, self.call, self._winner = adapter, None, None

    async def end(self, error: BaseException | None = None) -> None:
        """Record the episode, or with an error abandon the turn. Only the first call counts, and it never raises."""
        if (turn := self._turn) is None or turn._ended:
            return
        if error is None and self.call is not None:
            with never_failing("Recording the episode"):
                await turn.finish(outcome_of(self))
        await turn.abandon(error, self.total)

    def end_sync(self, error: BaseException | None = None) -> None:
        """The same as `end`, for synchronous code."""
        if self._turn is not None and not self._turn._ended:
            run_sync(self.end(error))

    def __enter__(self) -> "ChatTurn":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end_sync(error)

    async def __aenter__(self) -> "ChatTurn":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await asyncio.shield(self.end(error))

    def _winning_reply(self, request: ChatRequest) -> Message | None:
        """The winner's answer goes through the agent as its model's reply, to be streamed and saved as any other."""
        winner, self._winner = self._winner, None
        if winner is not None:
            answer, last = winner
            waiting = [call for call in last.tool_calls if call.result is None and call.error is None]
            with suppress(ValueError):
                return reply_with(request, answer, waiting)
        return None

    async def _forgotten_in(self, messages: Sequence[Message]) -> set[str]:
        task = Task(text="", scope=self.scope, conversation=self._tags["conversation"])
        # With no thread's id, a short text may be another person's too.
        said = {text_in(one) for one in messages[: this_turn(messages)] if is_said(one)}
        marks = {
            of_turn(task, text): text
            for text in said
            if text.strip() and (task.conversation or len(text) >= _UNIQUE_CHARS)
        }
        return {marks[one] for one in await self._pool.forgotten(marks)}

    def _task(self, messages: Sequence[Message]) -> Task:
        self._keeps_history = self._in_one_scope()
        # A thread that has served several scopes may end on another's unanswered message.
        start = turn_start(messages) if self._keeps_history and not self.adapter.native else this_turn(messages)
        said = [one for one in messages[start:] if is_said(one)] or messages[start : start + 1]
        before = self._history[: this_turn(self._history)] if self.adapter.native else messages[:start]
        chat = [one for one in before if not one.get("injected") and one["role"] != "system"]
        runs = [list(own) for _, own in groupby(chat, is_said)]
        earlier = tuple("\n".join(map(text_in, own)) for own, _ in pairwise(runs) if is_said(own[0]))
        usual = set(lines_in(self.adapter.seats[0].description))
        added = [line for line in lines_in(self._instructions) if line not in usual and not self.adapter.native]
        return Task(
            text=self._text or "\n".join(map(text_in, said)),
            earlier=earlier if self._keeps_history else (),
            context=digest(added) if added else None,
            input=Given(messages, self._arguments),
            replayable=len(messages) == 1 and not (has_media(messages) or self._arguments or self.adapter.native),
            **{"type": None, "scope": None, "key": None, **self._tags},
        )

    def _in_one_scope(self) -> bool:
        """If a thread has served several scopes, its history is stored for none of them."""
        if (conversation := self._tags["conversation"]) is None:
            return True
        with _scopes_lock:
            seen = _scopes.setdefault(self._pool, FIFOCache(_CONVERSATIONS_KEPT)).setdefault(conversation, set())
            seen.add(self._tags.get("scope"))
            return len(seen) == 1
