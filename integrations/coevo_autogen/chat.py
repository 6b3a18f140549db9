"""The history that a wrapper holds. It belongs to one scope, and another scope gets a new one."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Any, cast

from autogen_agentchat.base import Response, TaskResult
from autogen_agentchat.messages import BaseChatMessage, TextMessage

from coevo_autogen import answers, custom, internals
from coevo_autogen.adapter import AutoGenAdapter
from coevo_autogen.participant import Participant
from coevo_autogen.working_copy import WorkingCopy

_POOL_STATE = "CoevoPoolState"
_OURS = "coevo"  # in a saved state, where AutoGen ignores it


class Chat:
    def __init__(self, copies: dict[AutoGenAdapter, WorkingCopy]) -> None:
        self.copies = copies
        self.scope: str | None = None
        self.claimed = False
        """Whether `scope` is settled. Until then, the chat belongs to whoever speaks next."""
        self.loaded: Mapping[str, Any] | None = None
        """A state of no known scope that was loaded since the last turn. It too goes to whoever speaks next."""
        self.episodes: list[str] = []
        """The ids of the turns whose text it may hold."""
        self.earlier: list[str] = []
        """What the user has said."""
        self.missed: dict[AutoGenAdapter, list[BaseChatMessage]] = {adapter: [] for adapter in copies}
        """What each member of a pool has missed while others answered."""

    @property
    def custom(self) -> list[Any]:
        return [agent for working in self.copies.values() for agent in working.custom]

    async def take_over_history(self) -> None:
        """Carry on from where the user's own agent or team was."""
        for adapter, working in self.copies.items():
            had_history = await working.take_over_history()
            if len(self.copies) == 1 and (had_history or not (adapter.native or working.custom)):
                self.earlier = _user_turns(adapter, await working.root.save_state())

    @asynccontextmanager
    async def working(self, adapter: AutoGenAdapter) -> AsyncIterator[WorkingCopy]:
        """The copy to run. A run that overlaps another shares its history, and has its own briefing and record."""
        async with adapter.lock if self.copies[adapter].custom else nullcontext():
            own = working = self.copies[adapter]
            if not (first := own.running.acquire(blocking=False)) and isinstance(own.root, Participant):
                working = adapter.renew()
                internals.share_history(cast(Participant, working.root).agent, own.root.agent)
            try:
                yield working
            finally:
                if first:
                    own.running.release()

    async def recover(self, adapter: AutoGenAdapter) -> None:
        """A team that was cut short still waits for its speaker, so move its state to a new copy."""
        if (broken := self.copies[adapter]).teams:
            self.copies[adapter] = adapter.renew()
            await self.copies[adapter].continue_from(broken)

    def share_with_others(
        self, speaker: AutoGenAdapter, messages: list[BaseChatMessage], result: Response | TaskResult
    ) -> None:
        said = [result.chat_message] if isinstance(result, Response) else result.messages[-1:]
        turn = [m for m in (*messages, *said) if isinstance(m, BaseChatMessage)]
        for adapter, missed in self.missed.items():
            if adapter is speaker:
                missed.clear()
            else:
                missed += [TextMessage(content=answers.text_of([m]), source=m.source) for m in turn]

    async def reset(self) -> None:
        for adapter, working in self.copies.items():
            await custom.reset(working.root)
            self.missed[adapter].clear()
        self.earlier = []
        if not any(working.outlasts_reset for working in self.copies.values()):
            self.episodes = []

    async def save(self) -> Mapping[str, Any]:
        """AutoGen's own state, with ours beside it only where that doesn't say enough."""
        state = await self._state()
        turns = _user_turns(next(iter(self.copies)), state)
        if self.scope is None and turns in ([], self.earlier):
            return state
        return {**state, _OURS: {"scope": self.scope, "earlier": list(self.earlier), "episodes": list(self.episodes)}}

    async def _state(self) -> Mapping[str, Any]:
        if len(self.copies) == 1:
            return await next(iter(self.copies.values())).root.save_state()
        members = {
            adapter.seats[0].name: {
                "state": await working.root.save_state(),
                "missed": [message.dump() for message in self.missed[adapter]],
            }
            for adapter, working in self.copies.items()
        }
        return {"type": _POOL_STATE, "earlier": list(self.earlier), "members": members}

    async def load(self, saved: Mapping[str, Any]) -> None:
        ours, state = saved.get(_OURS, {}), {name: part for name, part in saved.items() if name != _OURS}
        kept = [] if all(working.loads_whole for working in self.copies.values()) else self.episodes
        self.episodes = list(dict.fromkeys([*kept, *ours.get("episodes", ())]))
        if len(self.copies) == 1:
            ((adapter, working),) = self.copies.items()
            await working.root.load_state(state)
            self.earlier = list(ours["earlier"]) if ours else _user_turns(adapter, state)
            return
        if state.get("type") != _POOL_STATE:
            raise ValueError("This state was not saved by a wrapped list of agents.")
        for adapter, working in self.copies.items():
            if member := state["members"].get(adapter.seats[0].name):
                await working.root.load_state(member["state"])
            else:
                await custom.reset(working.root)
            self.missed[adapter] = [TextMessage.load(dump) for dump in member["missed"]] if member else []
        self.earlier = list(state["earlier"])


def scope_of(state: Mapping[str, Any]) -> str | None:
    return cast(str | None, state.get(_OURS, {}).get("scope"))


def _user_turns(adapter: AutoGenAdapter, state: Mapping[str, Any]) -> list[str]:
    """What the user has said so far, read from AutoGen's own saved state."""
    if "agent_states" in state:
        threads = (own.get("message_thread", []) for own in state["agent_states"].values())
        messages = [message for thread in threads for message in thread if message.get("type", "").endswith("Message")]
        outsiders = {"user", *adapter.live.users} | {m.get("source") for m in messages[:1]} - set(state["agent_states"])
        messages = [message for message in messages if message.get("source") in outsiders]
    else:
        messages = list(state.get("llm_context", {}).get("messages", []))
        few_shot = [message.model_dump() for message in internals.preloaded(adapter.original)]
        messages = messages[len(few_shot) :] if messages[: len(few_shot)] == few_shot else messages
        messages = [message for message in messages if message.get("type") == "UserMessage"]
    return [text if isinstance(text := message.get("content"), str) else str(text)[:200] for message in messages]
