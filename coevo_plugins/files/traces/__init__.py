"""Traces that LangSmith, Langfuse and OpenTelemetry export, in one form."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coevo_plugins.files.header import StreamError
from coevo_plugins.files.rows import read_objects
from coevo_plugins.files.traces import langfuse, langsmith, otel
from coevo_plugins.files.traces.spans import Rating, Span, Trace

_TOOLS = {"LangSmith": langsmith, "OpenTelemetry": otel, "Langfuse": langfuse}


def is_export(path: Path) -> bool:
    """By its first record. A file that can't be read as one is left to the reader of task files."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _tool_of(next(read_objects(path))[1]) is not None
    except (StreamError, StopIteration):
        return False


def read(paths: Sequence[Path]) -> list[Trace]:
    """Oldest first. A trace's spans and ratings may be spread over the files."""
    spans: dict[tuple[str, str], dict[str, Span]] = defaultdict(dict)
    ratings: dict[str, list[Rating]] = defaultdict(list)
    for place, record in (one for path in paths for one in read_objects(path)):
        if (tool := _tool_of(record)) is None:
            raise StreamError(f"{place} is no run, span or score of LangSmith, Langfuse or OpenTelemetry.")
        try:
            for found in _TOOLS[tool].read(record):
                if isinstance(found, Span):
                    spans[tool, found.trace][found.id] = spans[tool, found.trace].get(found.id, found).merged(found)
                elif found not in ratings[found.target]:
                    ratings[found.target].append(found)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise StreamError(f"{place}: it looks like {tool}'s, but a part is missing or malformed: {error}") from None
    traces = []
    for (tool, id), own in spans.items():
        names = dict.fromkeys((id, *own, *(one.response for one in own.values())))
        rated = [one for name in names for one in ratings.get(name, ())]
        traces.append(Trace(tool, id, sorted(own.values(), key=lambda one: one.start), rated))
    return sorted(traces, key=lambda one: one.spans[0].start)


def _tool_of(record: Any) -> str | None:
    return next((name for name, tool in _TOOLS.items() if isinstance(record, dict) and tool.recognises(record)), None)
