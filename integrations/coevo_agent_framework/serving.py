"""Making a run of an agent or a workflow into a turn, whether it is awaited or streamed."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing
from typing import Any

from agent_framework import (
    AgentContext,
    AgentMiddleware,
    AgentResponse,
    Message,
    ResponseStream,
    WorkflowEvent,
    WorkflowRunResult,
)

from coevo_agent_framework.adapter import AgentAdapter
from coevo_agent_framework.briefing import claim
from coevo_agent_framework.messages import to_openai
from coevo_plugins import Pool
from coevo_plugins.kit import ChatTurn, relay_async, without_provider_tools

Start = Callable[[], Awaitable[Any]]

_ARGUMENTS = ("tools", "options", "middleware", "function_invocation_kwargs")


class Turns(AgentMiddleware):
    """As middleware, it stays with the agent when a handoff workflow clones it."""

    def __init__(self, pool: Pool, adapter: AgentAdapter) -> None:
        self._pool, self._adapter = pool, adapter

    async def process(self, context: AgentContext, call_next: Callable[[], Awaitable[None]]) -> None:
        turn = agent_turn(self._pool, self._adapter, context.session, vars(context))
        turn.said = text_of(context.messages) or ""

        async def start() -> Any:
            await call_next()
            return context.result

        if not context.stream:
            await awaited(turn, start)
            return
        # Other middleware adds its hooks to the context now, and the framework reads them when this returns.
        with turn.active():
            stream = await start()
        if isinstance(stream, ResponseStream):
            context.result = streamed(turn, lambda: ready(stream))


def agent_turn(pool: Pool, adapter: AgentAdapter, session: Any, given: Mapping[str, Any]) -> ChatTurn:
    arguments = {name: given[name] for name in _ARGUMENTS if given.get(name)}
    if without_provider_tools(options := arguments.get("options", {})) != options:
        arguments.setdefault("tools", ())  # so that the task runs only once
    turn = ChatTurn(pool, adapter, conversation=session and session.session_id, arguments=arguments)
    claim(session, turn.scope)
    return turn


def text_of(messages: list[Message]) -> str | None:
    asked = (one.text for one in reversed(messages) if one.role == "user" and to_openai([one]))
    return next(asked, None)


async def ready(stream: Any) -> Any:
    return stream


async def awaited(turn: ChatTurn, start: Start) -> Any:
    async with turn:
        with turn.active():
            turn.result = await start()
        turn.mark(*parts_of(turn.result))
        return turn.result


def streamed(turn: ChatTurn, start: Start) -> ResponseStream[Any, Any]:
    async def updates() -> AsyncIterator[Any]:
        async with turn:
            stream = await start()
            async with aclosing(relay_async(turn.active, lambda: stream)) as items:
                async for item in items:
                    turn.mark(*parts_of(item))
                    yield item
            turn.result = await stream.get_final_response()
            turn.mark(*parts_of(turn.result))

    # A stream that was closed early has no result of its own.
    return ResponseStream(updates(), finalizer=lambda _: AgentResponse() if turn.result is None else turn.result)


def parts_of(item: Any) -> Iterator[Any]:
    """A result and the replies in it, the latest first."""
    yield item
    if isinstance(item, WorkflowRunResult):
        inside = item.get_outputs()
    elif isinstance(item, WorkflowEvent):
        inside = [item.data] if item.type in ("output", "intermediate") else []
    else:
        inside = item.messages if isinstance(item, AgentResponse) else item if isinstance(item, list) else []
    for part in reversed(inside):
        if getattr(part, "role", None) != "user":
            yield from parts_of(part)
