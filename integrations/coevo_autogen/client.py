"""A model client that passes each request through the current `ChatRun`, which briefs it and records it."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

from autogen_core import CancellationToken, ComponentModel
from autogen_core.models import ChatCompletionClient, CreateResult, LLMMessage, ModelInfo, RequestUsage

from coevo_autogen import internals, selectors
from coevo_autogen.messages import FORM, Message, from_openai, split, with_advice
from coevo_autogen.requests import ask, describe, reply_of
from coevo_autogen.transcript import Transcript
from coevo_plugins import Model, Reply, Usage
from coevo_plugins.kit import ChatRequest, ChatRun, never_failing

_NO_SYSTEM_ROLE = re.compile(r"\bsystem\b|developer instruction|roles must alternate", re.I)

seating: ContextVar[Mapping["BriefedClient", tuple[Transcript, str | None]]] = ContextVar(
    "coevo_autogen_seating", default=MappingProxyType({})
)
"""Whom each client from `briefed` serves just now. One such client may be in many agents that run at once."""


@dataclass
class _Call:
    client: ChatCompletionClient
    transcript: Transcript
    run: ChatRun
    seat: str | None
    request: ChatRequest
    messages: Sequence[LLMMessage]
    begun: bool = False
    """Whether the caller has been given some of the reply, so that it can't be asked for again."""

    async def known(self, token: CancellationToken | None) -> CreateResult | None:
        self.transcript.opening.discard(self.seat)
        pending: Awaitable[Message | None] = self.run.known_reply(self.seat, self.request)
        if token and self.run.call and self.run.call.teams:  # its members' model calls don't have the token
            pending = token.link_future(asyncio.ensure_future(pending))
        if (reply := await pending) is None:
            return None
        if isinstance(native := reply.get("native"), CreateResult):
            return native
        said: Any = from_openai([reply])[0]
        return CreateResult(finish_reason="stop", content=said.content, usage=RequestUsage(0, 0), cached=True)

    def calling(self) -> AbstractContextManager[None]:
        return self.run.calling(self.seat, self.request, unless=lambda: self.begun)

    def briefed(self) -> list[LLMMessage]:
        if self.seat is not None and self.seat in self.transcript.selectors:
            return selectors.briefed(self.transcript, self.seat, self.messages)
        system, chat = split(self.messages)
        advice, examples, chat = self.run.briefed(self.seat, self.request, chat, FORM)
        return with_advice(system, advice, [*from_openai(examples), *chat])

    def options(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        extra = given.get("extra_create_args") or {}
        varied = self.run.sampling(self.seat, extra.get("temperature", internals.temperature_of(self.client)))
        return {**given, "extra_create_args": {**extra, **varied}} if varied else given

    def record(self, result: CreateResult) -> CreateResult:
        """Returns the result without the model's check."""
        checks = self.run.check_filter(self.seat)
        clean: dict[str, str | None] = {"thought": result.thought and (checks.reply(result.thought) or None)}
        if isinstance(result.content, str):
            clean["content"] = checks.reply(result.content)
        if any(getattr(result, name) != value for name, value in clean.items()):
            result = result.model_copy(update=clean)
        reply, usage = {"role": "assistant", "content": str(result.content)}, Usage(calls=1)
        with never_failing("Reading a model's reply"):
            reply, usage = reply_of(self.client, result)
        self.run.record(self.seat, self.request, reply, usage)
        self.begun = True
        return result


class BriefedClient(internals.ForwardingClient):
    """The briefing lives on this object, so it enters no saved state, and reaches no other agent."""

    def __init__(
        self, inner: ChatCompletionClient, transcript: Transcript | None = None, seat: str | None = None
    ) -> None:
        self.inner = inner
        self.runs_provider_tools = internals.runs_provider_tools(inner)
        self._own = transcript, seat

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        if (call := self._call(messages, options)) is None:
            return await self.inner.create(messages, **options)
        if known := await call.known(options.get("cancellation_token")):
            return known
        while True:
            with call.calling():
                return call.record(await self.inner.create(call.briefed(), **call.options(options)))

    async def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        if (call := self._call(messages, options)) is None:
            async for chunk in self.inner.create_stream(messages, **options):
                yield chunk
        elif known := await call.known(options.get("cancellation_token")):
            if isinstance(known.content, str):
                yield known.content
            yield known
        else:
            while True:
                with call.calling():
                    checks = call.run.check_filter(call.seat)
                    async for chunk in self.inner.create_stream(call.briefed(), **call.options(options)):
                        if isinstance(chunk, CreateResult):
                            result = call.record(chunk)
                            if rest := checks.rest():
                                yield rest
                            yield result
                        elif (text := checks.chunk(chunk)) or not chunk:
                            call.begun |= bool(text)
                            yield text
                    return

    def _call(self, messages: Sequence[LLMMessage], options: Mapping[str, Any]) -> "_Call | None":
        """None if the call is to go through as it is."""
        transcript, seat = seating.get().get(self, self._own)
        if transcript is None or transcript.run is None:
            return None
        request = ChatRequest(rehearsable=False)
        if seat is not None and seat in transcript.selectors:
            transcript.asked.setdefault(seat, len(transcript.contributions))
            with never_failing("Describing a model call"):
                request = selectors.described(messages, options, safe=not self.runs_provider_tools)
        elif seated := transcript.seated.get(seat or ""):
            with never_failing("Describing a model call"):
                request = describe(seated.agent, messages, options)
            # A rehearsal asks the seat's first client, and a custom agent may have several.
            own = seated.client is not None and internals.bare(seated.client) is internals.bare(self.inner)
            safe = request.rehearsable and own and not self.runs_provider_tools
            request = replace(request, rehearsable=safe, opens_turn=seat in transcript.opening)
        return _Call(self.inner, transcript, transcript.run, seat, request, messages)

    def _brief(self, messages: Sequence[LLMMessage], options: Mapping[str, Any]) -> Sequence[LLMMessage]:
        return call.briefed() if (call := self._call(messages, options)) else messages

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
        system = "\n\n".join(one["content"] for one in messages if one["role"] == "system")
        request = ChatRequest(system, [one for one in messages if one["role"] != "system"])
        plain, writer = replace(request, settings={"no_system": True}), internals.for_writing(client)
        try:
            reply, usage = await ask(writer, request if system_role else plain)
        except Exception as error:
            if not (system_role and system and _NO_SYSTEM_ROLE.search(str(error))):
                raise
            reply, usage = await ask(writer, plain)
            system_role = False
        return Reply(text=reply["content"] or "", usage=usage, truncated=reply["truncated"])

    return model
