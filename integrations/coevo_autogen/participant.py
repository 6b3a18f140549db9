"""A stand-in for one participant, which passes everything on and notes who said what."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from autogen_agentchat.agents import BaseChatAgent, UserProxyAgent
from autogen_agentchat.base import ChatAgent, Response
from autogen_agentchat.messages import BaseAgentEvent, BaseChatMessage, ToolCallExecutionEvent
from autogen_core import CancellationToken

from coevo_autogen.client import BriefedClient
from coevo_autogen.desk import Desk, Speech
from coevo_autogen.marks import mark

Streamed = BaseAgentEvent | BaseChatMessage | Response


class StreamingAgent(BaseChatAgent):
    """An agent whose work is all in `on_messages_stream`."""

    async def on_messages(self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken) -> Response:
        responses = [
            item async for item in self.on_messages_stream(messages, cancellation_token) if isinstance(item, Response)
        ]
        return responses[-1]


class Participant(StreamingAgent):
    def __init__(
        self, agent: ChatAgent, desk: Desk, seat: str | None, tools: bool, clients: Sequence[BriefedClient] = ()
    ) -> None:
        super().__init__(agent.name, agent.description)
        self.agent = agent
        self._desk = desk
        self._seat = seat
        self._tools = tools
        self._clients = clients

    @property
    def produced_message_types(self) -> Sequence[type[BaseChatMessage]]:
        return self.agent.produced_message_types

    async def on_messages_stream(
        self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken
    ) -> AsyncGenerator[Streamed, None]:
        desk, heard, tools = self._desk, list(messages), self._tools
        on_user = desk.on_user if isinstance(self.agent, UserProxyAgent) else None
        if on_user:
            await on_user(None)
        self._seat_clients(desk)
        try:
            async with aclosing(self.agent.on_messages_stream(messages, cancellation_token)) as stream:
                async for item in stream:
                    tools = tools or isinstance(item, ToolCallExecutionEvent)
                    if isinstance(item, Response) and on_user:
                        await on_user(item.chat_message)
                    elif isinstance(item, Response) and not isinstance(self.agent, UserProxyAgent):
                        desk.speeches.append(Speech(self._seat, heard, item.chat_message, tools))
                        mark(item.chat_message, desk.episode)
                    elif not isinstance(item, Response):
                        mark(item, desk.episode)
                    yield item
        finally:
            self._seat_clients(None)

    def _seat_clients(self, desk: Desk | None) -> None:
        """A custom agent's clients are briefed only while it speaks for us."""
        for client in self._clients:
            client.desk, client.seat = desk, self._seat

    async def on_reset(self, cancellation_token: CancellationToken) -> None:
        await self.agent.on_reset(cancellation_token)

    async def on_pause(self, cancellation_token: CancellationToken) -> None:
        await self.agent.on_pause(cancellation_token)

    async def on_resume(self, cancellation_token: CancellationToken) -> None:
        await self.agent.on_resume(cancellation_token)

    async def save_state(self) -> Mapping[str, Any]:
        return await self.agent.save_state()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        await self.agent.load_state(state)

    async def close(self) -> None:
        await self.agent.close()
