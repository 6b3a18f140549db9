"""A wrapper's live conversation, cut into episodes: one for each user turn."""

import hashlib
import logging
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Any

from autogen_agentchat.base import Response, TaskResult
from autogen_agentchat.messages import BaseChatMessage, StructuredMessage, TextMessage
from autogen_core import CancellationToken

from coevo_autogen import answers, custom, internals
from coevo_autogen.adapter import AutoGenAdapter, MemberRun, Request
from coevo_autogen.chat import Chat, scope_of
from coevo_plugins import Briefing, Call, Pool, Task, Turn
from coevo_plugins.kit import ChatRun, OpenTurn, attach_episode, current_tags, warn

TaskText = Callable[[Sequence[BaseChatMessage]], str]

log = logging.getLogger("coevo_plugins")


class _Forgotten(Exception):
    """Stops a team whose history was erased while it waited for a person, with what they then said."""


class Conversation:
    def __init__(self, pool: Pool, adapters: Sequence[AutoGenAdapter], task_text: TaskText | None) -> None:
        self.adapters = adapters
        self._pool = pool
        self._task_text = task_text
        self.chat = Chat({adapter: adapter.live for adapter in adapters})
        self._begun = False
        self._warned = False
        self._lock = threading.Lock()

    async def stream(
        self, messages: Sequence[BaseChatMessage], token: CancellationToken, tags: dict[str, Any], echo: bool = False
    ) -> AsyncGenerator[Any, None]:
        """Events, then the `Response` or `TaskResult` of whoever answered."""
        messages, request = list(messages), Request(token)
        # A stream may be made inside `tagged` and read outside it, or the other way round. All its turns get both sets.
        tags = dict.fromkeys(("type", "scope", "conversation", "key")) | current_tags() | tags
        try:
            async with self._chat_of(tags["scope"]) as chat:
                turn = await self._begin(chat, messages, tags, request)
                if isinstance(adapter := turn.adapter, AutoGenAdapter):
                    items = self._alone(chat, adapter, turn, messages, token, tags, echo)
                else:
                    items = self._together(chat, turn, messages, request)
                async with aclosing(items):
                    async for item in items:
                        yield item
        except _Forgotten as stopped:
            async with aclosing(self.stream(stopped.args, token, tags, echo=True)) as items:
                async for item in items:
                    yield item

    async def reset(self) -> None:
        await self._ready()
        with self._lock:
            if (scope := self.chat.scope) is not None:  # what is put in it from now on may be for another scope
                self.chat = self._clean()
            chat, chat.loaded = self.chat, None
        async with custom.reserved(chat.custom, scope):
            await chat.reset()

    async def save_state(self) -> Mapping[str, Any]:
        await self._ready()
        if (scope := current_tags().get("scope", self.chat.scope)) is None:
            return await self.chat.save()
        async with self._chat_of(scope) as chat:
            return await chat.save()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        scope = scope_of(state) or current_tags().get("scope")
        self.chat.loaded = None
        async with self._chat_of(scope, claim=scope is not None) as chat:
            await chat.load(state)
            chat.loaded = state if scope is None else None

    async def _ready(self) -> None:
        if not self._begun:
            self._begun = True
            await self.chat.take_over_history()
        if await self._is_forgotten(chat := self.chat):
            # All of it goes, since any later message may repeat what was erased.
            with self._lock:
                self.chat = self._clean() if self.chat is chat else self.chat
            async with custom.reserved(chat.custom, chat.scope):
                for agent in chat.custom:
                    await custom.reset(agent)

    async def _is_forgotten(self, chat: Chat) -> bool:
        return bool(chat.episodes and await self._pool.forgotten(chat.episodes))

    def _clean(self) -> Chat:
        return Chat({adapter: adapter.renew() for adapter in self.adapters})

    @asynccontextmanager
    async def _chat_of(self, scope: str | None, claim: bool = True) -> AsyncIterator[Chat]:
        """The chat, or a clean one if it holds another scope's history. A run that is under way keeps its own."""
        await self._ready()
        with self._lock:
            before, loaded = self.chat, self.chat.loaded
            if before.claimed and before.scope != scope:
                self.chat = self._clean()
                if before.earlier and claim and loaded is None and not self._warned:
                    self._warned = True
                    log.warning("The scope has changed, so the conversation starts again. Keep a wrapper for each.")
            chat = self.chat
            chat.scope, chat.claimed, chat.loaded = scope, chat.claimed or claim, None
        async with custom.reserved(chat.custom, scope) as were_reset:
            if loaded is not None and (were_reset or chat is not before):
                await chat.load(loaded)
            yield chat

    async def _begin(
        self, chat: Chat, messages: list[BaseChatMessage], tags: dict[str, Any], request: Request | None
    ) -> Turn:
        text = whole = answers.text_of(messages)
        if self._task_text:
            try:
                text = str(self._task_text(messages))
            except Exception:
                log.exception("task_text= failed, so the whole task is embedded")
        plain = all(type(message) is TextMessage for message in messages)
        copies, rest = chat.copies.values(), whole.replace(text, "")
        # Messages that the application put in the context itself are stored with no task.
        primed = not chat.earlier and any(internals.was_told_more(getattr(one.root, "agent", None)) for one in copies)
        task: dict[str, Any] = {
            "text": text,
            "context": hashlib.sha256(rest.encode(errors="replace")).hexdigest()[:12] if rest else None,
            "earlier": tuple(chat.earlier),
            "input": request,
            "data": {"messages": [m.model_dump(include={"type", "source", "content"}) for m in messages]}
            if plain
            else None,
            # A replay would have to reset a custom agent in the middle of its conversation, or ask a memory again.
            "replayable": plain and not primed and not any(one.custom or one.remembers for one in copies),
        }
        turn = await self._pool.begin(Task.model_construct(**tags, **task))
        chat.earlier += [text] if text else []
        chat.episodes.append(turn.id)
        return turn

    async def _alone(
        self,
        chat: Chat,
        adapter: AutoGenAdapter,
        first: Turn,
        messages: list[BaseChatMessage],
        token: CancellationToken,
        tags: dict[str, Any],
        echo: bool,
    ) -> AsyncGenerator[Any, None]:
        """Run one member on its live copy, so that streaming, pausing and history are AutoGen's own."""
        turn: Turn | None = first
        last, latest = first.id, first.call
        restart: _Forgotten | None = None

        async def start(begun: Turn) -> None:
            nonlocal turn, latest
            turn = begun if begun.adapter is adapter else None
            # A running team can't make way for another. It goes on unrecorded, with the rules that it had.
            latest = turn.call if turn else _rules_only(latest, begun.task)
            transcript.start(ChatRun(adapter, latest))
            await open_turns.enter_async_context(OpenTurn(begun, transcript.run))

        async def close(result: Any) -> None:
            nonlocal turn, last
            ending, turn = turn, None
            if ending is not None:
                outcome, doubt = adapter.outcome(working, result)
                if doubt or adapter.answer:
                    warn(ending, adapter.seats[0].name, doubt)
                transcript.start(None)
                if outcome.attempts or outcome.answer is not None:
                    last = (episode := await ending.finish(outcome)).id
                    if episode.recalled and isinstance(result, Response):
                        result.chat_message.metadata["coevo_recalled"] = "true"
                else:
                    await ending.abandon(usage=outcome.usage)

        async def on_user(said: BaseChatMessage | None) -> None:
            nonlocal restart
            await close(None)
            if said is not None and await self._is_forgotten(chat):
                raise (restart := _Forgotten(said))
            if said is not None:
                await start(await self._begin(chat, [said], tags, None))

        async with chat.working(adapter) as working, AsyncExitStack() as open_turns:
            transcript = working.transcript
            await start(first)
            transcript.on_user = on_user
            try:
                async with aclosing(working.stream([*chat.missed[adapter], *messages], token, echo)) as items:
                    async for item in items:
                        if isinstance(item, Response | TaskResult):
                            await close(item)
                            chat.share_with_others(adapter, messages, item)
                            attach_episode(item, last)
                        else:
                            attach_episode(
                                item, transcript.episode if not any(item is message for message in messages) else None
                            )
                        yield item
            except BaseException as error:
                if restart and isinstance(error, Exception):  # AutoGen has made a RuntimeError of it
                    for team in working.teams:
                        await internals.reset_termination(team)
                    raise restart from None
                if turn is not None:
                    # The store finds the turn before by what was said, and this one won't be in it.
                    if chat.earlier[-1:] == [turn.task.text]:
                        chat.earlier.pop()
                    token.cancel()
                    await chat.recover(adapter)
                raise

    async def _together(
        self, chat: Chat, turn: Turn, messages: list[BaseChatMessage], request: Request
    ) -> AsyncGenerator[Any, None]:
        """Run several members on copies. Only the winner's messages are yielded, and its state is kept."""
        for adapter, working in chat.copies.items():
            request.messages[adapter] = [*chat.missed[adapter], *messages]
            request.states[adapter] = await working.root.save_state()
        try:
            episode = await turn.solve()
        finally:
            for stop in (s for a in self.adapters for team in a.live.teams for s in internals.external_stops(team)):
                await stop.reset()
        winner: MemberRun = episode.result
        await chat.copies[winner.adapter].root.load_state(winner.state)
        final = winner.items[-1]
        if isinstance(final, Response) and isinstance(said := final.chat_message, StructuredMessage):
            _take_vote(said, episode.answer, episode.runs[episode.chosen].answer)
        chat.share_with_others(winner.adapter, messages, final)
        for item in winner.items:
            attach_episode(item, episode.id)
            yield item


def _rules_only(call: Call | None, task: Task) -> Call | None:
    return call and Call("", task, {seat: Briefing(lessons=one.rules) for seat, one in call.briefings.items()})


def _take_vote(message: StructuredMessage[Any], voted: Any, own: Any) -> None:
    if voted != own:
        try:
            message.content = type(message.content).model_validate(voted)
        except ValueError:
            log.warning("The fields that won the vote don't fit together, so one member's answer stands")
