"""A model client that adds a seat's briefing to each request, and reports the call to the run's log and trace."""

import json
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from autogen_core import ComponentModel
from autogen_core.models import ChatCompletionClient, CreateResult, LLMMessage, ModelInfo, RequestUsage, SystemMessage
from pydantic import BaseModel, JsonValue

from coevo_autogen import internals
from coevo_autogen.messages import FORM, example_turns, from_openai, prefixed, system_text, without_system_role
from coevo_autogen.tracing import ModelCall, tool_names
from coevo_autogen.transcript import Transcript
from coevo_plugins import Briefing, Insight, Model, Reply, Usage
from coevo_plugins.kit import RunLog

_NO_SYSTEM_ROLE = re.compile(r"\bsystem\b|developer instruction|roles must alternate", re.I)

seating: ContextVar[Mapping["BriefedClient", tuple[Transcript, str | None]]] = ContextVar(
    "coevo_autogen_seating", default=MappingProxyType({})
)
"""Whom each client from `briefed` serves just now. One such client may be in many agents that run at once."""


class BriefedClient(internals.ForwardingClient):
    """The briefing lives on this object, so it enters no saved state, and reaches no other agent."""

    def __init__(
        self, inner: ChatCompletionClient, transcript: Transcript | None = None, seat: str | None = None
    ) -> None:
        self.inner = inner
        self._own = transcript, seat

    @property
    def transcript(self) -> Transcript | None:
        return seating.get().get(self, self._own)[0]

    @property
    def seat(self) -> str | None:
        return seating.get().get(self, self._own)[1]

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        if recalled := self._recall(options):
            return recalled
        try:
            while True:
                with self._log.retry_on_overflow(self.seat):
                    result = self._without_check(await self.inner.create(self._brief(messages, options), **options))
                    self._record(messages, options, result)
                    return result
        except Exception as error:
            self._record(messages, options, error)
            raise

    async def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        if recalled := self._recall(options):
            yield str(recalled.content)
            yield recalled
            return
        begun = False
        try:
            while True:
                with self._log.retry_on_overflow(self.seat, unless=lambda _: begun):  # noqa: B023
                    checks = self._log.check_filter(self.seat)
                    async for chunk in self.inner.create_stream(self._brief(messages, options), **options):
                        if isinstance(chunk, CreateResult):
                            result = self._without_check(chunk)
                            begun = True
                            self._record(messages, options, result)
                            if rest := checks.rest():
                                yield rest
                            yield result
                        elif (text := checks.chunk(chunk)) or not chunk:
                            begun |= bool(text)
                            yield text
                    return
        except Exception as error:
            self._record(messages, options, error)
            raise

    @property
    def _log(self) -> RunLog:
        return self.transcript.log if self.transcript else RunLog(None)

    def _recall(self, options: Mapping[str, Any]) -> CreateResult | None:
        def reply(answer: JsonValue) -> CreateResult:
            text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
            if isinstance(kind := options.get("json_output"), type) and issubclass(kind, BaseModel):
                kind.model_validate_json(text)
            free = RequestUsage(prompt_tokens=0, completion_tokens=0)
            return CreateResult(finish_reason="stop", content=text, usage=free, cached=True)

        call = self._log.call
        return call.take_recalled(self.seat, reply) if call and not options.get("tools") else None

    def _without_check(self, result: CreateResult) -> CreateResult:
        call, checks = self._log.call, self._log.check_filter(self.seat)
        clean: dict[str, str | None] = {"thought": result.thought and (checks.reply(result.thought) or None)}
        if isinstance(result.content, str):
            try:
                clean["content"] = checks.reply(result.content, required=call is not None and not call.replay)
            except Exception:  # the call is made again, and this one was paid for too
                self._log.record_model_call(self.seat, _usage(self.inner, result))
                raise
        same = all(getattr(result, name) == value for name, value in clean.items())
        return result if same else result.model_copy(update=clean)

    def _record(
        self, messages: Sequence[LLMMessage], options: Mapping[str, Any], reply: CreateResult | Exception
    ) -> None:
        usage = Usage() if isinstance(reply, Exception) else _usage(self.inner, reply)
        self._log.record_model_call(self.seat, usage)
        if self.transcript and self.transcript.episode and self.seat:
            self.transcript.tracer.add(ModelCall(self.seat, self.inner, list(messages), options, reply, usage))

    def _brief(self, messages: Sequence[LLMMessage], options: Mapping[str, Any]) -> Sequence[LLMMessage]:
        tools, shown = tool_names(options), list[Insight]()

        def turns(example: Insight) -> list[LLMMessage]:
            shown.append(example)  # the ids of its calls depend on the examples before it
            return example_turns(Briefing(examples=shown), tools).get(example.id, [])

        return self._log.add_briefing(
            self.seat,
            messages,
            read_system=system_text,
            make_system=lambda text: SystemMessage(content=text),
            make_example=turns,
            prefix_user=prefixed,
            form=FORM,
            tools=tools,
        )

    async def close(self) -> None:
        await self.inner.close()

    def actual_usage(self) -> RequestUsage:
        return self.inner.actual_usage()

    def total_usage(self) -> RequestUsage:
        return self.inner.total_usage()

    def count_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self.inner.count_tokens(self._brief(messages, options), **options)

    def remaining_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self.inner.remaining_tokens(self._brief(messages, options), **options)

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
        A client that adds the briefing and records the trace while a wrapper runs the agent. At other times it
        changes nothing.
    """
    return BriefedClient(client)


def as_model(client: ChatCompletionClient, system_role: bool = True) -> Model:
    """Without `system_role`, or once the provider has refused that role, instructions go in the first user message."""

    async def model(messages: list[dict[str, str]]) -> Reply:
        nonlocal system_role
        request = from_openai(messages)
        async with internals.opened(internals.for_writing(client)) as usable:
            try:
                result = await usable.create(request if system_role else without_system_role(request))
            except Exception as error:
                if not (system_role and any(map(system_text, request)) and _NO_SYSTEM_ROLE.search(str(error))):
                    raise
                result = await usable.create(without_system_role(request))
                system_role = False
        text = result.content if isinstance(result.content, str) else ""
        return Reply(text=text, usage=_usage(usable, result), truncated=result.finish_reason == "length")

    return model


def _usage(client: ChatCompletionClient, result: CreateResult) -> Usage:
    if internals.came_from_cache(client, result):
        return Usage()
    return Usage(calls=1, prompt_tokens=result.usage.prompt_tokens, completion_tokens=result.usage.completion_tokens)
