"""Taking a model's check out of its reply, before any callback, stream or cache sees it.

These are the four methods that LangChain asks a chat model's subclass to provide.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from coevo_plugins.kit import CheckFilter

_FLAG = "coevo_check"


def flagged(messages: list[BaseMessage], has_checks: bool) -> list[BaseMessage]:
    """Tells the methods below that the request has worked examples. No provider is sent this metadata."""
    if not messages or not has_checks:
        return messages
    first = messages[0].model_copy(update={"response_metadata": {**messages[0].response_metadata, _FLAG: True}})
    return [first, *messages[1:]]


def mixins_for(kind: type[BaseChatModel]) -> list[type]:
    """LangChain tells whether a model can stream by which methods it has, so none may be added."""
    mixins = {"_generate": _Whole, "_stream": _Streamed, "_astream": _StreamedAsync}
    return [mixin for name, mixin in mixins.items() if getattr(kind, name) is not getattr(BaseChatModel, name)]


class _Whole(BaseChatModel):
    def _generate(self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **more: Any) -> Any:
        return _whole(messages, super()._generate(messages, stop, run_manager, **more))  # type: ignore[safe-super]

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **more: Any
    ) -> Any:
        return _whole(messages, await super()._agenerate(messages, stop, run_manager, **more))


class _Streamed(BaseChatModel):
    def _stream(self, messages: list[BaseMessage], *given: Any, **more: Any) -> Iterator[ChatGenerationChunk]:
        checks = CheckFilter(_has_checks(messages))
        for chunk in super()._stream(messages, *given, **more):
            yield _filtered(chunk, checks)
        yield from _rest(checks)


class _StreamedAsync(BaseChatModel):
    async def _astream(
        self, messages: list[BaseMessage], *given: Any, **more: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        checks = CheckFilter(_has_checks(messages))
        async for chunk in super()._astream(messages, *given, **more):
            yield _filtered(chunk, checks)
        for chunk in _rest(checks):
            yield chunk


def _has_checks(messages: Sequence[BaseMessage]) -> bool:
    return any(_FLAG in one.response_metadata for one in messages)


def _whole(messages: Sequence[BaseMessage], result: ChatResult) -> ChatResult:
    for one in result.generations if _has_checks(messages) else ():
        one.message = _edited(one.message, CheckFilter(True).reply)
        one.text = str(one.message.text)
    return result


def _filtered(chunk: ChatGenerationChunk, checks: CheckFilter) -> ChatGenerationChunk:
    return ChatGenerationChunk(message=_edited(chunk.message, checks.chunk), generation_info=chunk.generation_info)


def _rest(checks: CheckFilter) -> list[ChatGenerationChunk]:
    return [ChatGenerationChunk(message=AIMessageChunk(content=rest))] if (rest := checks.rest()) else []


def _edited(message: Any, edit: Callable[[str], str]) -> Any:
    def block(one: Any) -> Any:
        if isinstance(one, str):
            return edit(one)
        return one | {"text": edit(one["text"])} if one.get("type") == "text" and "text" in one else one

    own = message.content
    return message.model_copy(update={"content": edit(own) if isinstance(own, str) else [block(one) for one in own]})
