"""Between traces and chat messages in OpenAI's form."""

import json
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from pydantic import ValidationError

from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.trace import ToolCall, TraceStep

Message = dict[str, Any]

NO_RESULT = "(result omitted)"
"""Stands for a tool's result in an example, since providers refuse a call that has none."""


def call_messages(calls: Sequence[ToolCall], said: str | None, prefix: str, first: int) -> list[Message]:
    """An assistant message that makes the calls, and then each one's result."""
    ids = [f"{prefix}{first + at:05}" for at in range(len(calls))]  # Mistral takes only nine letters and digits
    functions = [{"name": one.name, "arguments": json.dumps(one.arguments, ensure_ascii=False)} for one in calls]
    made = [{"id": id, "type": "function", "function": one} for id, one in zip(ids, functions, strict=True)]
    results = [one.error or (NO_RESULT if one.result is None else _result_text(one)) for one in calls]
    return [
        {"role": "assistant", "content": said or None, "tool_calls": made},
        *({"role": "tool", "tool_call_id": id, "content": text} for id, text in zip(ids, results, strict=True)),
    ]


def recorded_messages(steps: Sequence[TraceStep]) -> list[Message]:
    """The conversation that the last of these steps replied to, without a system message or a briefing."""
    messages: list[Message] = []
    for at, step in enumerate(steps):
        messages = messages if step.continues else []
        if isinstance(step.input, list):
            messages += [message for message in step.input if isinstance(message, dict)]
        elif step.input is not None:
            messages.append({"role": "user", "content": as_text(step.input)})
        if at < len(steps) - 1 and step.tool_calls:
            messages += call_messages(step.tool_calls, as_text(step.output), "call", len(messages))
        elif at < len(steps) - 1:
            messages.append({"role": "assistant", "content": as_text(step.output)})
    return _well_formed(messages) if any(step.shortened for step in steps) else messages


def _well_formed(messages: list[Message]) -> list[Message]:
    """Shortening may cut a name or a tool call, or part a call from its result, and providers refuse those."""
    kept = []
    for at, message in enumerate(messages):
        if not str(message.get("name", "none")).isidentifier():
            message = {name: value for name, value in message.items() if name != "name"}
        if calls := message.get("tool_calls"):
            results = list(takewhile(lambda one: one["role"] == "tool", messages[at + 1 :]))
            if sorted(one["id"] for one in calls) == sorted(one["tool_call_id"] for one in results):
                kept += [message, *results] if all(map(_is_whole, calls)) else []
        elif message["role"] != "tool":
            kept.append(message)
    return kept


def _is_whole(call: Message) -> bool:
    try:
        return " " not in call["id"] + ToolCall.model_validate(call).name
    except ValueError:
        return False


def trace_of(messages: Sequence[Any], start: int) -> list[TraceStep]:
    """One step for each assistant message from `start` on. The messages before that are the first step's input."""
    plain = [as_message(message) for message in messages]
    results = {one.get("tool_call_id"): one for one in plain[start:] if one.get("role") == "tool"}
    steps: list[TraceStep] = []
    news: list[Any] = []
    for at, message in enumerate(plain):
        if at >= start and message.get("role") == "assistant":
            calls = [_answered(call, results.get(call.get("id"), {})) for call in message.get("tool_calls", ())]
            media = any(not isinstance(one.get("content", ""), str) for one in news)
            step = TraceStep(
                input=[as_stored(one) for one in news] or None,
                output=message.get("content"),
                tool_calls=tuple(calls),
                continues=bool(steps),
                order=len(steps),
                rehearsable=not media,
            )
            steps, news = [*steps, step], []
        elif at < start or message.get("role") != "tool":
            news.append(message)
    return steps


def _answered(call: Mapping[str, Any], result: Message) -> ToolCall:
    if result.get("is_error"):
        return read_call(call).model_copy(update={"error": as_text(result.get("content")) or "It failed."})
    return read_call(call, result.get("content"))


def read_call(call: Mapping[str, Any], result: Any = None) -> ToolCall:
    """A model may write arguments that aren't a JSON object. That is a failed call, and belongs in the trace."""
    function = call.get("function") or call
    try:
        return ToolCall.model_validate(
            {"name": function["name"], "arguments": function.get("arguments"), "result": result}
        )
    except ValidationError:
        problem = f"The arguments are not a JSON object: {function.get('arguments')}"
        return ToolCall(name=function.get("name") or "(unnamed)", error=problem, result=result)


def as_message(message: Any) -> Message:
    """From a dict, or from an SDK's own message object."""
    data = as_json(message)
    wanted = ("role", "content", "name", "tool_calls", "tool_call_id", "is_error", "injected")
    return {name: data[name] for name in wanted if data.get(name) is not None} if isinstance(data, dict) else {}


def text_only(message: Message) -> Message:
    if not isinstance(parts := message.get("content"), list):
        return message
    return message | {"content": "\n".join(part.get("text", "") for part in parts if isinstance(part, dict)).strip()}


def as_stored(message: Message) -> Message:
    return {name: value for name, value in text_only(message).items() if name != "is_error"}


def _result_text(call: ToolCall) -> str:
    return call.result if isinstance(call.result, str) else json.dumps(call.result, ensure_ascii=False)
