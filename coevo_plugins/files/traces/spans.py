"""What the three tools' exports have in common."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter

_TIME = TypeAdapter(datetime)


@dataclass(frozen=True)
class Span:
    trace: str
    id: str
    parent: str | None
    kind: Literal["model", "tool", "other"]
    name: str
    start: datetime
    input: Any = None
    output: Any = None
    error: str | None = None
    agent: str | None = None
    tools: Any = None
    """Those that the model was offered."""
    response: str = ""
    """The provider's id for the reply, by which a rating may name it."""
    metadata: dict[str, Any] = field(default_factory=dict)

    def merged(self, other: "Span") -> "Span":
        """OpenTelemetry may log a span's messages apart from it."""
        own = {name: getattr(self, name) or getattr(other, name) for name in ("parent", "input", "output", "error")}
        return replace(self, **own, metadata=other.metadata | self.metadata)


class Rating(NamedTuple):
    target: str
    """The id of a trace, a span or a reply."""
    name: str
    source: Literal["staff", "judge", "api", "summary"]
    """"api" may be anyone, an end user too. A "summary" counts only where the ratings behind it are missing."""
    value: Any = None
    comment: str | None = None
    correction: Any = None


class Trace(NamedTuple):
    tool: str
    id: str
    spans: list[Span]
    """In the order in which they began."""
    ratings: list[Rating]


def moment(value: Any) -> datetime:
    found = _TIME.validate_python(value)
    return found if found.tzinfo else found.replace(tzinfo=UTC)
