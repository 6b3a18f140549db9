"""OpenTelemetry spans, for an application that has it. They carry ids and counts, and never users' text."""

import sys
from typing import Any

from coevo_plugins.records.base import Usage


class Span:
    """Not made current, because a turn may begin and end in different threads."""

    def __init__(self, name: str) -> None:
        trace: Any = sys.modules.get("opentelemetry.trace")  # one that hasn't imported it can't have set it up
        self._span = trace.get_tracer("coevo_plugins").start_span(name) if hasattr(trace, "get_tracer") else None

    def end(self, usage: Usage, **facts: str | int | None) -> None:
        if self._span is not None and self._span.is_recording():
            known = {name: value for name, value in (facts | usage.model_dump()).items() if value is not None}
            self._span.set_attributes({f"coevo.{name}": value for name, value in known.items()})
            self._span.end()
