"""What a trace's spans say was asked, done and answered."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from pydantic import JsonValue

from coevo_plugins.files.chats import chat_in
from coevo_plugins.files.header import parsed
from coevo_plugins.files.shapes import only
from coevo_plugins.files.traces.spans import Span, Trace
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.chat import Message, call_messages, trace_of
from coevo_plugins.records.run import Attempt
from coevo_plugins.records.trace import Setup, Tool, ToolCall, TraceStep


class Work(NamedTuple):
    turns: list[str]
    """What the user said. The last is the task."""
    answer: JsonValue
    attempts: list[Attempt]


def work_in(trace: Trace, seat_of: Callable[[str | None], str]) -> Work:
    """`seat_of` gives the seat for an agent's name. Raises `ValueError` if text can't tell what happened."""
    by_id = {one.id: one for one in trace.spans}
    outer = sorted(trace.spans, key=lambda one: len(list(_ancestry(one, by_id))))
    models = [one for one in trace.spans if one.kind == "model" and one.output and _chat(one.input)]
    root = next((one for one in outer if one.kind != "tool" and one.input), None)
    if root is None:
        raise ValueError("no input was recorded")
    turns = [one["content"] for one in _chat(root.input) or () if one["role"] == "user"]
    turns = turns or [_text(_plain(root.input))]
    answer = reply_in(root.output or (models[-1].output if models else None))
    # A later call, such as a guardrail's, may not be the one that answered.
    answering = [at for at, one in enumerate(models) if answer and reply_in(one.output) == answer]
    models = models[: answering[-1] + 1] if answering else models

    def seat(span: Span) -> str:
        return seat_of(next((one.agent for one in _ancestry(span, by_id) if one.agent), None))

    last = {seat(one): one for one in models} or {seat(root): root}
    tools, final = [one for one in trace.spans if one.kind == "tool"], seat(models[-1] if models else root)
    attempts = []
    for name, span in last.items():
        own = [one for one in tools if len(last) == 1 or seat(one) == name]
        attempt = _attempt(name, span, own, turns[-1])
        attempts.append(
            attempt.model_copy(update={"final": name == final} | ({"answer": answer} if name == final else {}))
        )
    if not turns[-1].strip() or not (as_text(answer) or any(one.tool_calls for one in attempts)):
        raise ValueError("it has no task, or no answer")
    return Work(turns, answer, attempts)


def reply_in(output: Any) -> JsonValue:
    replies = [one["content"] for one in _chat(output) or () if one["role"] == "assistant"]
    return replies[-1] if replies else as_json(_plain(output))


def _ancestry(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    found: Span | None = span
    for _ in by_id:  # a damaged file may have a circle
        if found:
            yield found
            found = by_id.get(found.parent or "")


def _attempt(seat: str, span: Span, tools: list[Span], task: str) -> Attempt:
    """A seat's last model call holds its whole conversation. Tool spans fill in what that lacks."""
    heard = _chat(span.input) or [{"role": "user", "content": task}]
    said = [one for one in _chat(span.output) or () if one["role"] == "assistant"][-1:]
    said = said or [{"role": "assistant", "content": as_text(reply_in(span.output))}]
    system = "\n\n".join(one["content"] for one in heard if one["role"] == "system")
    ran = list(map(_call, tools))
    messages = list(_answered([one for one in (*heard, *said) if one["role"] != "system"], ran))
    start = 1 + max((at for at, one in enumerate(messages) if one["role"] == "user"), default=-1)
    steps = trace_of(messages, start)
    if span.kind != "model":  # what the model itself saw is unknown
        steps = [one.model_copy(update={"rehearsable": False}) for one in steps]
    if ran and not any(one.tool_calls for one in steps):
        steps = [TraceStep(input=task, tool_calls=tuple(ran), rehearsable=False), *steps]
    offered = None
    with suppress(ValueError, TypeError):  # a provider's own tools have no name
        offered = tuple(map(Tool.model_validate, span.tools))
    acts = bool(offered) or any(one.tool_calls for one in steps)
    setup = Setup(instructions=system, tools=offered)
    return Attempt(agent=seat, answer=steps[-1].output, tools=acts, trace=tuple(steps), setup=setup)


def _answered(messages: list[Message], ran: list[ToolCall]) -> Iterator[Message]:
    """The messages in OpenAI's form, with each tool call's result or error."""
    for at, message in enumerate(messages):
        results = list(takewhile(lambda one: one["role"] == "tool", messages[at + 1 :]))
        calls = []
        for place, given in enumerate(message.get("tool_calls") or ()):
            call = ToolCall.model_validate({name: one for name, one in given.items() if name != "index"})
            named = [one for one in results if given.get("id") and one.get("tool_call_id") == given["id"]]
            result = next(iter(named or results[place:]), {})
            span = next((one for one in ran if one.matches(call)), call)
            error = span.error or (
                result["content"] if result.get("status") == "error" or result.get("is_error") else None
            )
            calls.append(call.model_copy(update={"result": result.get("content", span.result), "error": error}))
        if calls:
            asked, *answers = call_messages(calls, message["content"], "call", at * 100)
            yield asked
            yield from (one | {"is_error": bool(call.error)} for one, call in zip(answers, calls, strict=True))
        elif message["role"] != "tool":
            yield {"role": message["role"], "content": message["content"]}


def _call(span: Span) -> ToolCall:
    given = span.input
    if isinstance(given, dict) and given.keys() == {"args", "kwargs"} and not given["args"]:  # Langfuse's decorator
        given = given["kwargs"]
    elif isinstance(given, dict) and given.keys() == {"input"} and isinstance(inner := parsed(given["input"]), dict):
        given = inner
    arguments = given if isinstance(given, dict) else {} if given is None else {"input": given}
    replies = _chat(span.output)
    result = replies[-1]["content"] if replies else span.output
    return ToolCall(name=span.name or "(unnamed)", arguments=arguments, result=result, error=span.error)


def _chat(value: Any) -> list[Message] | None:
    return chat_in(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"}:  # Langfuse's decorator
        value = {f"argument {at}": one for at, one in enumerate(value["args"], 1)} | value["kwargs"]
    if isinstance(value := only(value), list) and value and all(map(_is_pair, value)):
        return [{"role": role, "content": content} for role, content in value]
    return value


def _is_pair(message: Any) -> bool:
    """LangChain's shortest form of a message."""
    roles = ("system", "user", "human", "assistant", "ai")
    return isinstance(message, list) and len(message) == 2 and message[0] in roles


def _text(value: Any) -> str:
    return "\n".join(map(as_text, value.values())) if isinstance(value, dict) else as_text(value)
