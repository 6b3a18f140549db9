"""A proxy for one participant, which forwards every call and records what it received and replied."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

from autogen_agentchat.agents import BaseChatAgent, UserProxyAgent
from autogen_agentchat.base import ChatAgent, Response
from autogen_agentchat.messages import BaseAgentEvent, BaseChatMessage, ToolCallExecutionEvent, ToolCallSummaryMessage
from autogen_core import CancellationToken

from coevo_autogen.client import BriefedClient, seating
from coevo_autogen.transcript import Contribution, Transcript
from coevo_plugins import tagged
from coevo_plugins.kit import attach_episode, relay_async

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
        self,
        agent: ChatAgent,
        transcript: Transcript,
        seat: str | None,
        tools: bool,
        clients: Sequence[BriefedClient] = (),
    ) -> None:
        super().__init__(agent.name, agent.description)
        self.agent = agent
        self._transcript = transcript
        self._seat = seat
        self._tools = tools
        self._clients = clients

    @property
    def produced_message_types(self) -> Sequence[type[BaseChatMessage]]:
        return self.agent.produced_message_types

    async def on_messages_stream(
        self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken
    ) -> AsyncGenerator[Streamed, None]:
        transcript, heard, tools = self._transcript, list(messages), self._tools
        on_user = transcript.on_user if isinstance(self.agent, UserProxyAgent) else None
        if on_user:
            await on_user(None)
        transcript.opening.add(self._seat)
        seated = partial(self._seated, transcript.call.task.scope if transcript.call else None)
        stream = relay_async(seated, lambda: self.agent.on_messages_stream(messages, cancellation_token))
        async with aclosing(stream):
            async for item in stream:
                if isinstance(item, ToolCallExecutionEvent):
                    tools = True
                    transcript.add_results(self._seat, item.id, item.content)
                elif isinstance(item, Response) and isinstance(said := item.chat_message, ToolCallSummaryMessage):
                    transcript.add_results(self._seat, said.id, said.results)
                if isinstance(item, Response) and on_user:
                    await on_user(item.chat_message)
                elif isinstance(item, Response) and not isinstance(self.agent, UserProxyAgent):
                    transcript.contributions.append(Contribution(self._seat, heard, item.chat_message, tools))
                    attach_episode(item.chat_message, transcript.episode)
                elif not isinstance(item, Response):
                    attach_episode(item, transcript.episode)
                yield item

    @contextmanager
    def _seated(self, scope: str | None) -> Iterator[None]:
        """While the agent works, its `briefed` clients serve this seat.

        The scope is set again for any wrapper inside it, since a runtime of the user's drops the tags.
        """
        before = seating.set({**seating.get(), **dict.fromkeys(self._clients, (self._transcript, self._seat))})
        try:
            with tagged(scope=scope):
                yield
        finally:
            seating.reset(before)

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
