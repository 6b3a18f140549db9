"""`briefed`: a chat model that adds its seat's briefing to each request, and reports the call to the current run."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, TypeVar
from uuid import uuid4

from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_messages
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableBinding, RunnableConfig, ensure_config

from coevo_langchain import checks
from coevo_langchain.messages import (
    Message,
    form_for,
    from_thread,
    replaced,
    split,
    to_openai,
    unmarked,
    usage_of,
    with_advice,
)
from coevo_langchain.requests import BOUND, OFFER, describe, is_side_call
from coevo_langchain.scopes import SCOPE, own_turns
from coevo_plugins import Briefing, SetupError
from coevo_plugins.kit import ChatRequest, ChatRun, never_failing

M = TypeVar("M")
R = TypeVar("R", bound=AIMessage)

_NATIVE = ("id", "additional_kwargs", "response_metadata", "usage_metadata", "invalid_tool_calls")


class _Briefed(list[BaseMessage]):
    """Messages that have their briefing. `stream` calls `invoke` for a model that can't stream."""


class _Call:
    def __init__(
        self, run: ChatRun, seat: str, messages: list[BaseMessage], request: ChatRequest, model: Any, options: Any
    ) -> None:
        self.run, self.seat, self.request, self._messages, self._form = run, seat, request, messages, form_for(model)
        self.model, self._options = sampled(model, options, run.briefing(seat) or Briefing())
        self._instructions = options.get("instructions")
        self.chunks: list[AIMessageChunk] = []

    def calling(self) -> Any:
        return self.run.calling(self.seat, self.request, unless=lambda: any(one.content for one in self.chunks))

    def briefed(self) -> _Briefed:
        """It may also change the call's options."""
        self.chunks = []
        system, chat = split(self._messages)
        advice, examples, chat = self.run.briefed(self.seat, self.request, chat, self._form)
        if self.request.stored and advice:  # the only part of a request that the server doesn't carry over
            self._options["instructions"], advice = "\n\n".join(filter(None, (self._instructions, advice))), ""
        messages = [*with_advice(system, advice), *convert_to_messages(examples), *chat]
        return _Briefed(checks.flagged(messages, self.run.has_checks(self.seat)))

    def heard(self, chunk: AIMessageChunk) -> AIMessageChunk:
        chunk = chunk if self.chunks else self._stamped(chunk)  # the metadata of chunks is joined
        self.chunks.append(chunk)
        self.run.mark(chunk)
        return chunk

    def streamed(self) -> AIMessage:
        """A model that can't stream yields one whole message, which is no chunk."""
        return self.chunks[0] if len(self.chunks) == 1 else add_ai_message_chunks(*self.chunks)

    def record(self, reply: AIMessage) -> AIMessage:
        reply = self._stamped(reply.model_copy())  # a cache gives out the same object again
        self.run.record(self.seat, self.request, to_openai(reply), usage_of(reply))
        self.run.mark(reply)
        return reply

    def known(self, reply: Message, kind: type[AIMessage]) -> Any:
        (said,) = convert_to_messages([reply.get("native") or reply])
        own = {"response_metadata": {"coevo_recalled": True} if "recalled" in reply else {}, "id": str(uuid4())}
        if "native" in reply:
            own = {name: getattr(said, name) for name in _NATIVE}
        made = self._stamped(kind(said.content, tool_calls=getattr(said, "tool_calls", []), **own))
        self.run.mark(made)
        return made

    def _stamped(self, reply: R) -> R:
        if self.run.scope is None:
            return reply
        return reply.model_copy(update={"response_metadata": {**reply.response_metadata, SCOPE: self.run.scope}})


class BriefedModel(BaseChatModel):
    """Mixed in before the model's own class. The briefing is added above the model's cache and its callbacks."""

    seat: ClassVar[str | None]
    plain_class: ClassVar[type[BaseChatModel]]
    shared: ClassVar[bool]
    """Whether other middleware may call it too."""

    def bind(self, **options: Any) -> Any:
        return super().bind(**options).with_config(configurable={BOUND: True})

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        # Each provider formats tools in its own way, so they are noted as they were given.
        return (
            super().bind_tools(tools, **options).with_config(configurable={OFFER: (list(tools), options), BOUND: True})
        )

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AIMessage:
        if (call := _call(self, input, config, options)) is None:
            return super().invoke(input, config, **options)
        if (known := call.run.known_reply_sync(call.seat, call.request)) is not None:
            return call.known(known, AIMessage)  # type: ignore[no-any-return]
        while True:
            with call.calling():
                return call.record(super(BriefedModel, call.model).invoke(call.briefed(), config, **options))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AIMessage:
        if (call := _call(self, input, config, options)) is None:
            return await super().ainvoke(input, config, **options)
        if (known := await call.run.known_reply(call.seat, call.request)) is not None:
            return call.known(known, AIMessage)  # type: ignore[no-any-return]
        while True:
            with call.calling():
                return call.record(await super(BriefedModel, call.model).ainvoke(call.briefed(), config, **options))

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[AIMessageChunk]:
        if (call := _call(self, input, config, options)) is None:
            yield from super().stream(input, config, **options)
        elif (known := call.run.known_reply_sync(call.seat, call.request)) is not None:
            yield call.known(known, AIMessageChunk)
        else:
            while True:
                with call.calling():
                    yield from map(
                        call.heard, super(BriefedModel, call.model).stream(call.briefed(), config, **options)
                    )
                    call.record(call.streamed())
                    return

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[AIMessageChunk]:
        if (call := _call(self, input, config, options)) is None:
            async for chunk in super().astream(input, config, **options):
                yield chunk
        elif (known := await call.run.known_reply(call.seat, call.request)) is not None:
            yield call.known(known, AIMessageChunk)
        else:
            while True:
                with call.calling():
                    async for chunk in super(BriefedModel, call.model).astream(call.briefed(), config, **options):
                        yield call.heard(chunk)
                    call.record(call.streamed())
                    return


def briefed(model: M, name: str | None = None) -> M:
    """Let a chat model be given lessons and examples, in a graph that you build by hand.

    The result can also be given to `create_agent`, to make an inner agent a seat.

    Args:
        model: A chat model, or the result of its `bind`. Call `bind_tools` and `with_structured_output` afterwards.
        name: The seat that it fills, which is its identity in the store. Without one, it fills a wrapped agent's own.

    Returns:
        A model of the same class, which shares the original's settings. Outside a wrapped run it changes nothing.

    Raises:
        SetupError: It is not a chat model, or its provider keeps the conversation, where briefings would pile up.
    """
    return _briefed(model, name, shared=False)  # type: ignore[no-any-return]


def _briefed(model: Any, name: str | None, *, shared: bool) -> Any:
    given: Any = model
    if isinstance(given, RunnableBinding) and "tools" not in given.kwargs:
        return given.model_copy(update={"bound": _briefed(given.bound, name, shared=False)})
    if not isinstance(given, BaseChatModel):
        raise SetupError(
            f"briefed takes a chat model, not a {type(model).__name__}. Call it on the model itself, and then call "
            "bind_tools or with_structured_output on what it returns."
        )
    if getattr(model, "use_previous_response_id", False):
        raise SetupError(
            "With use_previous_response_id=True the provider keeps every request, and briefings would pile up in the "
            "conversation. Set it to False: a checkpointer keeps the thread."
        )
    kind: Any = getattr(model, "plain_class", type(model))
    return view(given, _briefed_class(kind, name, shared))


def briefed_request(request: ModelRequest[Any], seat: str, *, shared: bool = False) -> ModelRequest[Any]:
    """With whatever model other middleware has chosen, and with the calls that a reviewer edited marked as such."""
    edited: Any = request.state.get("hitl_edited_tool_calls") or ()
    messages = [replaced(one) if getattr(one, "tool_call_id", None) in edited else one for one in request.messages]
    return request.override(
        model=_briefed(request.model, seat, shared=shared), messages=from_thread(messages, request.state["messages"])
    )


def sampled(model: Any, options: dict[str, Any], briefing: Briefing) -> tuple[Any, dict[str, Any]]:
    """The model and the call's options, which are changed in place. Some models take no temperature as an option."""
    if "temperature" in options:
        options |= briefing.sampling(options["temperature"])
    elif varied := briefing.sampling(getattr(model, "temperature", None)):
        model = model.model_copy(update=varied)
    return model, options


def view(model: Any, kind: type) -> Any:
    """The same model as another class. It is no copy, so clients, counters and rate limits stay shared."""
    other = model.model_copy()
    object.__setattr__(other, "__class__", kind)
    for part in ("__dict__", "__pydantic_private__"):
        object.__setattr__(other, part, getattr(model, part))
    return other


@cache
def _briefed_class(kind: type[BaseChatModel], seat: str | None, shared: bool) -> type:
    own = {"seat": seat, "plain_class": kind, "shared": shared, "__module__": kind.__module__}
    made: Any = type(kind.__name__, (BriefedModel, *checks.mixins_for(kind), kind), own)
    made.__abstractmethods__ = frozenset()  # pydantic hides an `_llm_type` that is a plain attribute from subclasses
    return made  # type: ignore[no-any-return]


def _call(model: BriefedModel, given: Any, config: RunnableConfig | None, options: dict[str, Any]) -> _Call | None:
    """None if the call is to go through as it is."""
    if isinstance(given, _Briefed) or (run := ChatRun.current(model.seat)) is None:
        return None
    config = ensure_config(config)
    internal = "lc_internal_call" in config.get("metadata", ())
    if internal or (model.shared and is_side_call(config["configurable"], options)):
        return None
    seat = model.seat or run.adapter.seats[0].name
    try:
        messages = given.to_messages() if isinstance(given, PromptValue) else given
        system, chat = split(convert_to_messages([given] if isinstance(given, str) else messages))
    except (TypeError, ValueError, NotImplementedError):  # the model will say what is wrong with it
        return None
    messages = [*system, *own_turns(chat, run.scope)]
    with never_failing("Briefing a model call"):
        request = describe(model, messages, config["configurable"].get(OFFER), options, run)
        return _Call(run, seat, list(map(unmarked, messages)), request, model, options)
    return None
