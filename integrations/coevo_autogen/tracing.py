"""Each seat's trace. Serving only keeps references to the requests, and the steps are built when the episode ends."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from autogen_core import FunctionCall
from autogen_core.models import (
    AssistantMessage,
    ChatCompletionClient,
    CreateResult,
    FunctionExecutionResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    SystemMessage,
)
from pydantic import JsonValue, ValidationError

from coevo_autogen import internals
from coevo_autogen.messages import has_image, to_openai
from coevo_plugins import Setup, Tool, ToolCall, TraceStep, Usage, as_json

# Any other extra argument may hold a secret, or make the provider run a tool.
_SAMPLING = {"temperature", "top_p", "seed", "stop", "max_tokens", "max_completion_tokens", "parallel_tool_calls"}


@dataclass
class ModelCall:
    """One request as the agent made it, before the briefing was added, and what came of it."""

    seat: str
    client: ChatCompletionClient
    messages: list[LLMMessage]
    options: Mapping[str, Any]
    reply: CreateResult | Exception
    usage: Usage
    opens_turn: bool = True
    results: dict[int, FunctionExecutionResult] = field(default_factory=dict)
    """By the tool call's position in the reply."""

    @property
    def calls(self) -> list[FunctionCall]:
        return [] if isinstance(self.reply, Exception) or isinstance(self.reply.content, str) else self.reply.content

    @property
    def instructions(self) -> str:
        return self.messages[0].content if self.messages and isinstance(self.messages[0], SystemMessage) else ""

    @property
    def chat(self) -> list[LLMMessage]:
        """A later system message, such as a memory, is part of the conversation."""
        return self.messages[1:] if self.messages and isinstance(self.messages[0], SystemMessage) else self.messages

    def answer(self, result: FunctionExecutionResult) -> bool:
        """Give a result to the first call that waits for it. Some providers give all calls the same id."""
        for at, call in enumerate(self.calls):
            if at not in self.results and call.id == result.call_id and result.name in (call.name, ""):
                self.results[at] = result
                return True
        return False


class Tracer:
    def __init__(self) -> None:
        self._calls: list[ModelCall] = []
        self._in_turn: set[str | None] = set()
        self._events: set[str] = set()

    @property
    def seats(self) -> list[str]:
        return list(dict.fromkeys(call.seat for call in self._calls))

    def begin_turn(self, seat: str | None) -> None:
        self._in_turn.discard(seat)

    def add(self, call: ModelCall) -> None:
        call.opens_turn = call.seat not in self._in_turn
        self._in_turn.add(call.seat)
        self._calls.append(call)

    def add_results(self, seat: str | None, event: str, results: Sequence[FunctionExecutionResult]) -> None:
        """An inner agent's event also passes through the agents around it, so the first to report it owns it."""
        if event not in self._events:
            self._events.add(event)
            if latest := next((call for call in reversed(self._calls) if call.seat == seat and call.calls), None):
                for result in results:
                    latest.answer(result)

    def trace(
        self, seat: str, agent: Any, client: ChatCompletionClient | None
    ) -> tuple[tuple[TraceStep, ...], Setup | None]:
        """The seat's steps and its setup. If they can't be built, the episode goes without."""
        try:
            return _trace({at: call for at, call in enumerate(self._calls) if call.seat == seat}, agent, client)
        except Exception:
            logging.getLogger("coevo_plugins").exception("The trace of %s could not be recorded", seat)
            return (), None


def tool_names(options: Mapping[str, Any]) -> list[str]:
    return [tool.get("name", "") if isinstance(tool, Mapping) else tool.name for tool in options.get("tools") or ()]


def step_of(call: ModelCall) -> TraceStep:
    """What the model replied, without what it was asked."""
    if isinstance(reply := call.reply, Exception):
        return TraceStep(error=f"{type(reply).__name__}: {reply}")
    calls = tuple(_tool_call(made, call.results.get(at)) for at, made in enumerate(call.calls))
    said = reply.content if isinstance(reply.content, str) else reply.thought
    return TraceStep(output=said, tool_calls=calls, usage=call.usage)


def _trace(
    by_order: dict[int, ModelCall], agent: Any, client: ChatCompletionClient | None
) -> tuple[tuple[TraceStep, ...], Setup | None]:
    if not (calls := list(by_order.values())):
        return (), None
    setup = _setup(calls, internals.handoff_names(agent))
    # Every request is read first, since it may hold the tool results of the step before it.
    news = [_news(before, call) for before, call in zip([None, *calls], calls, strict=False)]
    steps = []
    for (order, call), new in zip(by_order.items(), news, strict=True):
        shown = call.chat if new is None else new
        in_loop = new == [] and not call.opens_turn
        own = client is not None and internals.bare(call.client) is internals.bare(client)
        asked = {
            "input": None if in_loop else [part for message in shown for part in to_openai(message)],
            "continues": new is not None,
            "order": order,
            "rehearsable": own and not any(map(has_image, shown)) and _can_be_asked_again(call, agent),
            "data": _particulars(call, setup),
        }
        steps.append(step_of(call).model_copy(update=asked))
    return tuple(steps), setup


def _news(before: ModelCall | None, call: ModelCall) -> list[LLMMessage] | None:
    """The messages after the previous request, its reply and its results. None if it doesn't begin with those."""
    if before is None or isinstance(before.reply, Exception):
        return None
    chat, reply = call.chat, before.reply.content
    said = [at for at, one in enumerate(chat) if isinstance(one, AssistantMessage) and one.content == reply]
    if not said:
        return None
    known = len(before.chat)
    unchanged = known in said and chat[:known] == before.chat
    rest = chat[(known if unchanged else said[-1]) + 1 :]
    results: list[FunctionExecutionResult] = []
    while rest and isinstance(first := rest[0], FunctionExecutionResultMessage):
        results, rest = [*results, *first.content], rest[1:]
    if not before.results:  # a custom agent may run tools and report no event
        for result in results:
            before.answer(result)
    as_returned = sorted(one.content for one in results) == sorted(one.content for one in before.results.values())
    return rest if unchanged and as_returned and len(results) == len(before.calls) else None


def _setup(calls: Sequence[ModelCall], handoffs: Collection[str]) -> Setup:
    offered = {
        name: tool
        for call in calls
        for name, tool in zip(tool_names(call.options), call.options.get("tools") or (), strict=True)
    }
    tools = (Tool.model_validate({**internals.schema_of(t), "handoff": n in handoffs}) for n, t in offered.items())
    return Setup(instructions=calls[0].instructions, tools=tuple(tools))


def _particulars(call: ModelCall, setup: Setup) -> dict[str, JsonValue]:
    """Where this request differs from what the seat's setup says."""
    options, names = call.options, tool_names(call.options)
    choice = options.get("tool_choice", "auto")
    data: dict[str, Any] = {
        "instructions": call.instructions if call.instructions != setup.instructions else None,
        "tools": names if names != [tool.name for tool in setup.tools or ()] else None,
        "strict": [s["name"] for s in map(internals.schema_of, options.get("tools") or ()) if s.get("strict")] or None,
        "tool_choice": choice if choice in ("none", "required") else None,
        "json_output": options["json_output"] if isinstance(options.get("json_output"), bool) else None,
        "sampling": {k: v for k, v in (options.get("extra_create_args") or {}).items() if k in _SAMPLING} or None,
    }
    return {name: as_json(value) for name, value in data.items() if value is not None}


def _can_be_asked_again(call: ModelCall, agent: Any) -> bool:
    options = call.options
    return (
        not internals.runs_provider_tools(call.client)
        and set(options.get("extra_create_args") or ()) <= _SAMPLING
        and isinstance(options.get("tool_choice", "auto"), str)
        and options.get("json_output") in (None, True, False, internals.output_class(agent))
    )


def _tool_call(call: FunctionCall, result: FunctionExecutionResult | None) -> ToolCall:
    try:
        made = ToolCall.model_validate({"name": call.name, "arguments": call.arguments})
    except ValidationError:
        return ToolCall(name=call.name or "(unnamed)", error=f"The arguments are not a JSON object: {call.arguments}")
    if result is None:
        return made
    failed = {"error": result.content or "The tool failed."}
    return made.model_copy(update=failed if result.is_error else {"result": result.content})
