"""Langfuse's traces, observations and scores, from its API, its downloads and its exports to blob storage.

https://langfuse.com/docs/api-and-data-platform/features/blob-storage-export-fields
"""

from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_snake

from coevo_plugins.files.header import parsed
from coevo_plugins.files.traces.spans import Rating, Span, moment

_KINDS: dict[str, Any] = {"GENERATION": "model", "TOOL": "tool"}
_SOURCES: dict[str, Any] = {"ANNOTATION": "staff", "EVAL": "judge"}
_OF_TRACES = {"observations", "html_path", "project_id", "bookmarked"}


def recognises(record: dict[str, Any]) -> bool:
    names = set(map(to_snake, record))
    return (
        names >= {"data_type", "name", "source"}
        or names >= {"trace_id", "type", "start_time"}
        or (names >= {"id", "timestamp"} and not names.isdisjoint(_OF_TRACES))
        or (isinstance(record.get("observations"), list) and bool(names & {"trace", "scores"}))
    )


def read(record: dict[str, Any], trace: str | None = None) -> Iterator[Span | Rating]:
    """The API's names are in camel case, and those of the exports in snake case."""
    own = {to_snake(name): value for name, value in record.items()}
    if "data_type" in own:
        yield _rating(own, trace)
        return
    if "id" in own:
        trace = (own.get("trace_id") or trace) if "start_time" in own else own["id"]
        yield _span(own, trace or "")
    for inner in (own.get("trace"), *(own.get("observations") or ()), *(own.get("scores") or ())):
        if isinstance(inner, dict):  # a list of traces has only ids here
            yield from read(inner, trace)


def _span(own: dict[str, Any], trace: str) -> Span:
    given, metadata = parsed(own.get("input")), parsed(own.get("metadata"))
    tags = {name: own[name] for name in ("user_id", "session_id", "trace_name") if own.get(name)}
    is_trace = "start_time" not in own
    return Span(
        trace=trace,
        id=own["id"],
        parent=None if is_trace else own.get("parent_observation_id") or trace,
        kind=_KINDS.get(own.get("type") or "", "other"),
        name=own.get("name") or "",
        start=moment(own["timestamp" if is_trace else "start_time"]),
        input=given,
        output=parsed(own.get("output")),
        error=(own.get("status_message") or "It failed.") if own.get("level") == "ERROR" else None,
        agent=own.get("name") if own.get("type") == "AGENT" else None,
        tools=given.get("tools") if isinstance(given, dict) else None,
        metadata=(metadata if isinstance(metadata, dict) else {}) | tags,
    )


def _rating(own: dict[str, Any], trace: str | None) -> Rating:
    target = (own.get("subject") or {}).get("id") or own.get("observation_id") or own.get("trace_id") or trace or ""
    source, kind, comment = _SOURCES.get(own["source"], "api"), own["data_type"], own.get("comment")
    text = (
        own["value"] if isinstance(own.get("value"), str) else own.get("long_string_value") or own.get("string_value")
    )
    if kind == "CORRECTION":
        return Rating(target, own["name"], source, None, comment, parsed(text) or None)
    if kind == "TEXT":
        return Rating(target, own["name"], source, None, text or comment)
    return Rating(target, own["name"], source, text if kind == "CATEGORICAL" else own.get("value"), comment)
