"""A wrapper's live conversation, cut into episodes: one for each user turn."""

import logging
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, nullcontext
from typing import Any

from autogen_agentchat.base import Response, TaskResult
from autogen_agentchat.messages import BaseChatMessage, StructuredMessage, TextMessage
from autogen_core import CancellationToken

from coevo_autogen import answers, internals
from coevo_autogen.adapter import AutoGenAdapter, MemberRun, Request
from coevo_plugins import Pool, Task, Turn
from coevo_plugins.kit import OpenTurn, attach_episode, current_tags

TaskText = Callable[[Sequence[BaseChatMessage]], str]

log = logging.getLogger("coevo_plugins")

_POOL_STATE = "CoevoPoolState"


class Conversation:
    def __init__(self, pool: Pool, adapters: Sequence[AutoGenAdapter], task_text: TaskText | None) -> None:
        self.adapters = adapters
        self._pool = pool
        self._task_text = task_text
        self._earlier: list[str] | None = None
        self._scope: str | None = None
        # What each member of a pool has missed while others answered.
        self._missed: dict[AutoGenAdapter, list[BaseChatMessage]] = {adapter: [] for adapter in adapters}

    async def stream(
        self, messages: Sequence[BaseChatMessage], token: CancellationToken, tags: dict[str, Any], echo: bool = False
    ) -> AsyncGenerator[Any, None]:
        """Events, then the `Response` or `TaskResult` of whoever answered."""
        await self._ready()
        messages, request = list(messages), Request(token)
        # A stream may be made inside `tagged` and read outside it, or the other way round. All its turns get both sets.
        tags = dict.fromkeys(("type", "scope", "conversation", "key")) | current_tags() | tags
        turn = await self._begin(messages, tags, request)
        if isinstance(adapter := turn.adapter, AutoGenAdapter):
            items = self._alone(adapter, turn, messages, token, tags, echo)
        else:
            items = self._together(turn, messages, request)
        async with aclosing(items):
            async for item in items:
                yield item

    async def reset(self) -> None:
        await self._ready()
        for adapter in self.adapters:
            await adapter.live.reset()
            self._missed[adapter].clear()
            adapter.live.mixed_scopes = False
        self._earlier, self._scope = [], None

    async def save_state(self) -> Mapping[str, Any]:
        await self._ready()
        if len(self.adapters) == 1:
            return await self.adapters[0].live.root.save_state()
        members = {
            adapter.seats[0].name: {
                "state": await adapter.live.root.save_state(),
                "missed": [message.dump() for message in self._missed[adapter]],
            }
            for adapter in self.adapters
        }
        return {"type": _POOL_STATE, "earlier": list(self._earlier or []), "members": members}

    async def load_state(self, state: Mapping[str, Any]) -> None:
        await self._ready()
        self._scope = None  # a loaded history belongs to whoever speaks next
        for adapter in self.adapters:
            adapter.live.mixed_scopes = False
        if len(self.adapters) == 1:
            await self.adapters[0].live.root.load_state(state)
            self._earlier = _user_turns(self.adapters[0], state)
            return
        if state.get("type") != _POOL_STATE:
            raise ValueError("This state was not saved by a wrapped list of agents.")
        for adapter in self.adapters:
            if member := state["members"].get(adapter.seats[0].name):
                await adapter.live.root.load_state(member["state"])
                self._missed[adapter] = [TextMessage.load(dump) for dump in member["missed"]]
        self._earlier = list(state["earlier"])

    async def _ready(self) -> None:
        if self._earlier is None:
            self._earlier = []
            for adapter in self.adapters:
                had_history = await adapter.live.take_over_history()
                if len(self.adapters) == 1 and (had_history or not (adapter.native or adapter.live.custom)):
                    self._earlier = _user_turns(adapter, await adapter.live.root.save_state())

    async def _begin(self, messages: list[BaseChatMessage], tags: dict[str, Any], request: Request | None) -> Turn:
        assert self._earlier is not None
        if self._scope not in (None, tags["scope"]):
            # The agents still see the other scope's turns, but nothing that we store for this one may quote them.
            self._earlier = []
            for adapter in self.adapters:
                adapter.live.mixed_scopes = True
        self._scope = tags["scope"]
        text = answers.text_of(messages)
        if self._task_text:
            try:
                text = str(self._task_text(messages))
            except Exception:
                log.exception("task_text= failed, so the whole task is embedded")
        plain = all(type(message) is TextMessage for message in messages)
        task: dict[str, Any] = {
            "text": text,
            "earlier": tuple(self._earlier),
            "input": request,
            "data": {"messages": [m.model_dump(include={"type", "source", "content"}) for m in messages]}
            if plain
            else None,
            # A replay would have to reset a custom agent in the middle of its conversation.
            "replayable": plain and not any(adapter.live.custom for adapter in self.adapters),
        }
        turn = await self._pool.begin(Task.model_construct(**tags, **task))
        self._earlier += [text] if text else []
        return turn

    async def _alone(
        self,
        adapter: AutoGenAdapter,
        first: Turn,
        messages: list[BaseChatMessage],
        token: CancellationToken,
        tags: dict[str, Any],
        echo: bool,
    ) -> AsyncGenerator[Any, None]:
        """Run one member on its live copy, so that streaming, pausing and history are AutoGen's own."""
        working, transcript = adapter.live, adapter.live.transcript
        turn: Turn | None = first
        last = first.id

        async def start(begun: Turn) -> None:
            nonlocal turn
            turn = begun if begun.adapter is adapter else None
            transcript.start(turn.call if turn else None)
            await open_turns.enter_async_context(OpenTurn(begun, transcript.log))

        async def close(result: Any) -> None:
            nonlocal turn, last
            ending, turn = turn, None
            if ending is not None:
                outcome = answers.outcome(working, result, adapter.answer)
                transcript.start(None)
                if outcome.attempts or outcome.answer is not None:
                    last = (episode := await ending.finish(outcome)).id
                    if episode.recalled and isinstance(result, Response):
                        result.chat_message.metadata["coevo_recalled"] = "true"
                else:
                    await ending.abandon(usage=outcome.usage)

        async def on_user(said: BaseChatMessage | None) -> None:
            await close(None)
            if said is not None:
                await start(await self._begin([said], tags, None))

        async with adapter.lock if working.custom else nullcontext(), AsyncExitStack() as open_turns:
            await start(first)
            transcript.on_user = on_user
            try:
                async with aclosing(working.stream([*self._missed[adapter], *messages], token, echo)) as items:
                    async for item in items:
                        if isinstance(item, Response | TaskResult):
                            await close(item)
                            self._share_with_others(adapter, messages, item)
                            attach_episode(item, last)
                        else:
                            attach_episode(
                                item, transcript.episode if not any(item is message for message in messages) else None
                            )
                        yield item
            except BaseException:
                if turn is not None:
                    token.cancel()
                    await adapter.recover()
                raise

    async def _together(
        self, turn: Turn, messages: list[BaseChatMessage], request: Request
    ) -> AsyncGenerator[Any, None]:
        """Run several members on copies. Only the winner's messages are yielded, and its state is kept."""
        for adapter in self.adapters:
            request.messages[adapter] = [*self._missed[adapter], *messages]
            request.states[adapter] = await adapter.live.root.save_state()
        try:
            episode = await turn.solve()
        finally:
            for stop in (s for a in self.adapters for team in a.live.teams for s in internals.external_stops(team)):
                await stop.reset()
        winner: MemberRun = episode.result
        await winner.adapter.live.root.load_state(winner.state)
        final = winner.items[-1]
        if isinstance(final, Response) and isinstance(said := final.chat_message, StructuredMessage):
            _take_vote(said, episode.answer, episode.runs[episode.chosen].answer)
        self._share_with_others(winner.adapter, messages, final)
        for item in winner.items:
            attach_episode(item, episode.id)
            yield item

    def _share_with_others(
        self, speaker: AutoGenAdapter, messages: list[BaseChatMessage], result: Response | TaskResult
    ) -> None:
        said = [result.chat_message] if isinstance(result, Response) else result.messages[-1:]
        turn = [m for m in (*messages, *said) if isinstance(m, BaseChatMessage)]
        for adapter, missed in self._missed.items():
            if adapter is speaker:
                missed.clear()
            else:
                missed += [TextMessage(content=answers.text_of([m]), source=m.source) for m in turn]


def _take_vote(message: StructuredMessage[Any], voted: Any, own: Any) -> None:
    if voted != own:
        try:
            message.content = type(message.content).model_validate(voted)
        except ValueError:
            log.warning("The fields that won the vote don't fit together, so one member's answer stands")


def _user_turns(adapter: AutoGenAdapter, state: Mapping[str, Any]) -> list[str]:
    """What the user has said so far, read from AutoGen's own saved state."""
    if "agent_states" in state:
        threads = (own.get("message_thread", []) for own in state["agent_states"].values())
        messages = [message for thread in threads for message in thread if message.get("type", "").endswith("Message")]
        outsiders = {"user", *adapter.live.users, *(m.get("source") for m in messages[:1])}
        messages = [message for message in messages if message.get("source") in outsiders]
    else:
        messages = list(state.get("llm_context", {}).get("messages", []))
        few_shot = [message.model_dump() for message in internals.preloaded(adapter.original)]
        messages = messages[len(few_shot) :] if messages[: len(few_shot)] == few_shot else messages
        messages = [message for message in messages if message.get("type") == "UserMessage"]
    return [text if isinstance(text := message.get("content"), str) else str(text)[:200] for message in messages]
