"""LangSmith's runs and feedback: https://docs.langchain.com/langsmith/run-data-format"""

from collections.abc import Iterator
from typing import Any

from coevo_plugins.files.header import parsed
from coevo_plugins.files.traces.spans import Rating, Span, moment

_KINDS: dict[str, Any] = {"llm": "model", "tool": "tool"}
_SOURCES: dict[str, Any] = {"app": "staff", "model": "judge", "auto_eval": "judge"}


def recognises(record: dict[str, Any]) -> bool:
    return record.keys() >= {"id", "run_type", "start_time"} or record.keys() >= {"id", "run_id", "key"}


def read(record: dict[str, Any], trace: str | None = None) -> Iterator[Span | Rating]:
    if "run_type" not in record:
        source = _SOURCES.get((parsed(record.get("feedback_source")) or {}).get("type", ""), "api")
        value = record.get("value") if record.get("score") is None else record["score"]
        said = value, record.get("comment"), parsed(record.get("correction"))
        yield Rating(record["run_id"] or record.get("trace_id") or "", record["key"], source, *said)
        return
    extra, id = parsed(record.get("extra")) or {}, record["id"]
    metadata, trace = extra.get("metadata") or {}, record.get("trace_id") or trace or record.get("parent_run_id") or id
    yield Span(
        trace=trace,
        id=id,
        parent=record.get("parent_run_id"),
        kind=_KINDS.get(record["run_type"], "other"),
        name=record.get("name") or "",
        start=moment(record["start_time"]),
        input=parsed(record.get("inputs")),
        output=parsed(record.get("outputs")),
        error=record.get("error"),
        agent=metadata.get("lc_agent_name"),
        tools=(extra.get("invocation_params") or {}).get("tools"),
        metadata=metadata,
    )
    for name, stats in (parsed(record.get("feedback_stats")) or {}).items():
        stats = stats if isinstance(stats, dict) else {"avg": stats}
        labels = stats.get("values") or {}
        value = stats["avg"] if stats.get("avg") is not None else max(labels, key=labels.__getitem__, default=None)
        yield Rating(id, name, "summary", value, "\n".join(filter(None, stats.get("comments") or ())) or None)
    for child in record.get("child_runs") or ():
        yield from read(child, trace)
