"""A model client that adds a seat's briefing to each request, and reports the call to the run's log."""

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
from coevo_autogen.transcript import Transcript
from coevo_plugins import Insight, Model, Reply, Usage
from coevo_plugins.kit import RunLog


class BriefedClient(ChatCompletionClient):
    """The briefing lives on this object, so it enters no saved state, and reaches no other agent."""

    def __init__(
        self, inner: ChatCompletionClient, transcript: Transcript | None = None, seat: str | None = None
    ) -> None:
        self.inner = inner
        self.transcript = transcript
        self.seat = seat

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        while True:
            with self._log.retry_on_overflow(self.seat):
                result = await self.inner.create(self._brief(messages), **options)
                self._log.record_model_call(self.seat, _usage(result))
                return result

    async def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        begun = False
        while True:
            with self._log.retry_on_overflow(self.seat, unless=lambda _: begun):  # noqa: B023
                async for chunk in self.inner.create_stream(self._brief(messages), **options):
                    begun = True
                    if isinstance(chunk, CreateResult):
                        self._log.record_model_call(self.seat, _usage(chunk))
                    yield chunk
                return

    @property
    def _log(self) -> RunLog:
        return self.transcript.log if self.transcript else RunLog(None)

    def _brief(self, messages: Sequence[LLMMessage]) -> Sequence[LLMMessage]:
        return self._log.add_briefing(
            self.seat,
            messages,
            read_system=lambda message: message.content if isinstance(message, SystemMessage) else None,
            make_system=lambda text: _message("system", text),
            make_example=_turns,
        )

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
    """Wrap a model client so that a custom agent built with it can be given lessons and examples.

    Args:
        client: The client that the agent would have used. Keep the result as an attribute of the agent.

    Returns:
        A client that adds the briefing while a wrapper runs the agent, and changes nothing at other times.
    """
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
