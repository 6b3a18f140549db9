"""OpenTelemetry's GenAI spans and events, as OTLP JSON or as the Python SDK's console exporters write them.

https://github.com/open-telemetry/semantic-conventions-genai
"""

from collections.abc import Iterator
from typing import Any

from coevo_plugins.files.header import parsed
from coevo_plugins.files.traces.spans import Rating, Span, moment

_KINDS: dict[str, Any] = dict.fromkeys(("chat", "text_completion", "generate_content"), "model") | {
    "execute_tool": "tool"
}
_FAILED = (2, "STATUS_CODE_ERROR", "ERROR")


def recognises(record: dict[str, Any]) -> bool:
    console = "attributes" in record and "resource" in record and ("context" in record or "span_id" in record)
    return console or "resourceSpans" in record or "resourceLogs" in record


def read(record: dict[str, Any]) -> Iterator[Span | Rating]:
    if "attributes" in record:
        ids = record.get("context") or record
        start = record.get("start_time") or record.get("timestamp") or record["observed_timestamp"]
        yield from _item(record, (ids["trace_id"], ids["span_id"], record.get("parent_id")), start)
    for resource in (*record.get("resourceSpans", ()), *record.get("resourceLogs", ())):
        for scope in (*resource.get("scopeSpans", ()), *resource.get("scopeLogs", ())):
            for one in (*scope.get("spans", ()), *scope.get("logRecords", ())):
                start = one.get("startTimeUnixNano") or one.get("timeUnixNano") or one.get("observedTimeUnixNano") or 0
                yield from _item(
                    one, (one.get("traceId"), one.get("spanId"), one.get("parentSpanId")), int(start) / 1e9
                )


def _item(item: dict[str, Any], ids: tuple[str | None, ...], start: Any) -> Iterator[Span | Rating]:
    """A span with its events, or a log record."""
    trace, id, parent = ((one or "").removeprefix("0x").lower() if (one or "").strip("0x") else "" for one in ids)
    own, events = _attributes(item), [_attributes(one) for one in item.get("events") or ()]
    for one in (one for one in (own, *events) if "gen_ai.evaluation.name" in one):
        value = one.get("gen_ai.evaluation.score.value", one.get("gen_ai.evaluation.score.label"))
        target = (parent if one is own and parent else id) or one.get("gen_ai.response.id", "")
        yield Rating(target, one["gen_ai.evaluation.name"], "api", value, one.get("gen_ai.evaluation.explanation"))
    own = {name: value for one in (*events, own) for name, value in one.items()}
    is_span = "name" in item and "gen_ai.evaluation.name" not in _attributes(item)
    if not trace or not (is_span or "gen_ai.input.messages" in own):
        return
    kind, status = _KINDS.get(own.get("gen_ai.operation.name", ""), "other"), item.get("status") or {}
    failed = status.get("code", status.get("status_code")) in _FAILED or "error.type" in own
    system = parsed(own.get("gen_ai.system_instructions"))
    given = [*[{"role": "system", "parts": system}] * bool(system), *(parsed(own.get("gen_ai.input.messages")) or ())]
    said = (parsed(own.get("gen_ai.output.messages")) or [])[: 1 if kind == "model" else None]  # the first choice
    yield Span(
        trace=trace,
        id=id,
        parent=parent or None,
        kind=kind,
        name=own.get("gen_ai.tool.name") or item.get("name") or "",
        start=moment(start),
        input=parsed(own.get("gen_ai.tool.call.arguments")) if kind == "tool" else _messages(given),
        output=parsed(own.get("gen_ai.tool.call.result")) if kind == "tool" else _messages(said),
        error=(status.get("message") or status.get("description") or own.get("error.type") or "It failed.")
        if failed
        else None,
        agent=own.get("gen_ai.agent.name"),
        tools=parsed(own.get("gen_ai.tool.definitions")),
        response=own.get("gen_ai.response.id", ""),
        metadata=own,
    )


def _attributes(item: dict[str, Any]) -> dict[str, Any]:
    found = item.get("attributes") or {}
    return found if isinstance(found, dict) else {one["key"]: _value(one.get("value") or {}) for one in found}


def _value(typed: dict[str, Any]) -> Any:
    kind, value = next(iter((typed or {"": None}).items()))
    if kind == "arrayValue":
        return [_value(one) for one in value.get("values", ())]
    if kind == "kvlistValue":
        return _attributes({"attributes": value.get("values")})
    return int(value) if kind == "intValue" else value


def _messages(given: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """In OpenAI's form."""
    found = []
    for message in given:
        parts = (
            message["parts"] if isinstance(message["parts"], list) else [{"type": "text", "content": message["parts"]}]
        )
        results = [one for one in parts if one["type"] == "tool_call_response"]
        calls = [
            {name: one.get(name) for name in ("id", "name", "arguments")} for one in parts if one["type"] == "tool_call"
        ]
        rest = (one for one in parts if one["type"] not in ("tool_call_response", "tool_call", "reasoning"))
        content = [one["content"] if one["type"] == "text" else {"type": one["type"]} for one in rest]
        for one in results:
            found.append(
                {"role": "tool", "tool_call_id": one.get("id"), "content": [one.get("response", one.get("result"))]}
            )
        if content or calls:
            found.append({"role": message["role"], "content": content, "tool_calls": calls})
    return found or None
