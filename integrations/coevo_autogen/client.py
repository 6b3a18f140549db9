"""The seam: a model client that adds a seat's briefing to each request, and meters it."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

from autogen_core import ComponentModel
from autogen_core.models import (
    AssistantMessage,
    ChatCompletionClient,
    CreateResult,
    LLMMessage,
    ModelInfo,
    RequestUsage,
    SystemMessage,
    UserMessage,
)
from pydantic_core import to_json

from coevo_autogen import internals
from coevo_autogen.desk import Desk
from coevo_plugins import Insight, Model, Reply, Usage


class BriefedClient(ChatCompletionClient):
    """The briefing lives on this object, so it enters no saved state, and reaches no other agent."""

    def __init__(self, inner: ChatCompletionClient, desk: Desk | None = None, seat: str | None = None) -> None:
        self.inner = inner
        self.desk = desk
        self.seat = seat

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        while True:
            try:
                result = await self.inner.create(self._brief(messages), **options)
            except Exception as error:
                if not self._lighten(error):
                    raise
            else:
                self._meter(result)
                return result

    async def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        begun = False
        while True:
            try:
                async for chunk in self.inner.create_stream(self._brief(messages), **options):
                    begun = True
                    if isinstance(chunk, CreateResult):
                        self._meter(chunk)
                    yield chunk
                return
            except Exception as error:
                if begun or not self._lighten(error):
                    raise

    def _lighten(self, error: Exception) -> bool:
        return bool(self.desk and self.desk.call and self.desk.call.lighten(self.seat, error))

    def _brief(self, messages: Sequence[LLMMessage]) -> Sequence[LLMMessage]:
        call = self.desk.call if self.desk else None
        if call is None or self.seat is None or (briefing := call.briefings.get(self.seat)) is None:
            return messages
        briefed = list(messages)
        if briefing.system(task=call.task):
            # Several providers refuse a second system message.
            at = next((at for at, message in enumerate(briefed) if isinstance(message, SystemMessage)), None)
            own = None if at is None else str(briefed.pop(at).content)
            briefed.insert(at or 0, SystemMessage(content=briefing.system(own, call.task)))
        start = next((at for at, message in enumerate(briefed) if not isinstance(message, SystemMessage)), len(briefed))
        briefed[start:start] = [turn for example in briefing.examples for turn in _turns(example)]
        return briefed

    def _meter(self, result: CreateResult) -> None:
        if self.desk:
            self.desk.usage[self.seat] += _usage(result)

    async def close(self) -> None:
        await self.inner.close()

    def actual_usage(self) -> RequestUsage:
        return self.inner.actual_usage()

    def total_usage(self) -> RequestUsage:
        return self.inner.total_usage()

    def count_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self.inner.count_tokens(self._brief(messages), **options)

    def remaining_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self.inner.remaining_tokens(self._brief(messages), **options)

    def dump_component(self) -> ComponentModel:
        return self.inner.dump_component()

    @property
    def capabilities(self) -> Any:
        return self.inner.capabilities

    @property
    def model_info(self) -> ModelInfo:
        return self.inner.model_info


def briefed(client: ChatCompletionClient) -> ChatCompletionClient:
    """A client to build a custom agent with, so that it can be briefed. Outside a wrapper it changes nothing."""
    return BriefedClient(client)


def as_model(client: ChatCompletionClient) -> Model:
    while isinstance(client, BriefedClient):
        client = client.inner

    async def model(messages: list[dict[str, str]]) -> Reply:
        async with internals.opened(client) as usable:
            result = await usable.create([_message(message["role"], message["content"]) for message in messages])
        text = result.content if isinstance(result.content, str) else ""
        return Reply(text=text, usage=_usage(result), truncated=result.finish_reason == "length")

    return model


def _message(role: str, content: str) -> LLMMessage:
    if role == "system":
        return SystemMessage(content=content)
    return (
        UserMessage(content=content, source="user")
        if role == "user"
        else AssistantMessage(content=content, source=role)
    )


def _turns(example: Insight) -> list[LLMMessage]:
    heard: Any = example.data.get("heard") or [{"source": "user", "text": example.task}]
    said = to_json(example.output).decode() if isinstance(example.output, dict) else example.answer
    # An example without the agent's usual closing word would teach it never to stop.
    answer = _message("assistant", f"{said}{example.data.get('closing', '')}")
    return [*(UserMessage(content=turn["text"], source=turn["source"]) for turn in heard), answer]


def _usage(result: CreateResult) -> Usage:
    return Usage(calls=1, prompt_tokens=result.usage.prompt_tokens, completion_tokens=result.usage.completion_tokens)
