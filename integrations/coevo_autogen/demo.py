"""The agent of `coevo demo`: a real `AssistantAgent`, on a model that needs no server."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_core.models import ChatCompletionClient, CreateResult, LLMMessage, ModelInfo, RequestUsage

from coevo_plugins import Reply

_ROLES = {"SystemMessage": "system", "AssistantMessage": "assistant"}


def build(model: Callable[[list[dict[str, str]]], Reply], prompt: str) -> AssistantAgent:
    return AssistantAgent("clerk", as_client(model), system_message=prompt)


def as_client(model: Callable[[list[dict[str, str]]], Reply]) -> ChatCompletionClient:
    return _Client(model)


class _Client(ChatCompletionClient):
    def __init__(self, model: Callable[[list[dict[str, str]]], Reply]) -> None:
        self._model = model
        self._used = RequestUsage(0, 0)

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        chat = [{"role": _ROLES.get(message.type, "user"), "content": str(message.content)} for message in messages]
        reply = await asyncio.to_thread(self._model, chat)
        usage = RequestUsage(reply.usage.prompt_tokens, reply.usage.completion_tokens)
        self._used.prompt_tokens += usage.prompt_tokens
        self._used.completion_tokens += usage.completion_tokens
        return CreateResult(
            finish_reason="length" if reply.truncated else "stop", content=reply.text, usage=usage, cached=False
        )

    async def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        yield await self.create(messages)

    async def close(self) -> None:
        """There is no connection to close."""

    def actual_usage(self) -> RequestUsage:
        return self._used

    def total_usage(self) -> RequestUsage:
        return self._used

    def count_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        raise NotImplementedError("The demo's client doesn't count tokens in advance.")

    remaining_tokens = count_tokens

    @property
    def model_info(self) -> ModelInfo:
        return ModelInfo(
            vision=False, function_calling=False, json_output=False, family="unknown", structured_output=False
        )

    @property
    def capabilities(self) -> Any:
        return self.model_info
