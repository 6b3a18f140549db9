"""What the engine needs from a framework, and from a model."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from pydantic import Field, JsonValue

from coevo_plugins.records.base import Record, Usage
from coevo_plugins.records.episode import Attempt
from coevo_plugins.records.insight import Briefing
from coevo_plugins.records.task import Task


class Reply(Record):
    """A model's text with its cost. A model or a function agent may return this in place of a string."""

    text: str
    usage: Usage = Field(default_factory=lambda: Usage(calls=1))
    truncated: bool = False


Model = Callable[[list[dict[str, str]]], str | Reply | Awaitable[str | Reply]]
"""Any function, sync or async, from chat messages to a reply."""


class Seat(Record):
    """A place that one profile fills. Its name is the agent's identity in the store."""

    name: str = Field(min_length=1, pattern="^[^#]*$")
    description: str = ""
    signature: str = "chat"
    """Seats of a pool share examples only where this is equal."""
    tools: bool = False
    version: str | None = None
    places: int | None = None
    """Set on interchangeable seats: how many of them take part in a task."""


@dataclass(frozen=True)
class Call:
    """Everything that one run needs."""

    episode: str
    task: Task
    briefings: dict[str, Briefing]
    """By seat. A seat that has none runs as the user wrote it."""
    benched: frozenset[str] = frozenset()
    """Interchangeable seats that should sit this task out."""
    samples: dict[str, str] = field(default_factory=dict)
    """By seat, a label that must keep this run apart in a reply cache. A plain first attempt has none."""
    replay: bool = False

    def lighten(self, seat: str | None, error: BaseException) -> bool:
        """After a context overflow, put less in a seat's briefing. True if that model call is then worth repeating."""
        if seat is None or seat not in self.briefings or (less := self.briefings[seat].lighter(error)) is None:
            return False
        self.briefings[seat] = less
        return True


@dataclass(frozen=True)
class Outcome:
    """What came of one run."""

    answer: JsonValue
    attempts: Sequence[Attempt]
    usage: Usage
    result: Any = None
    error: Exception | None = None
    """A failure that is the agent's own, such as an unparsable reply. An outage is raised instead."""


@runtime_checkable
class Adapter(Protocol):
    """One agent, team or program, as the engine sees it."""

    seats: Sequence[Seat]
    native: bool
    """Whether it keeps its own control flow."""
    repeatable: bool
    """Whether running it again is known to do no harm."""

    def run(self, call: Call) -> Outcome | Awaitable[Outcome]:
        """Run on state of its own, so that runs can overlap. An async one is always called on its home loop."""

    def model(self, episode: str, seat: str) -> Model | None:
        """The model behind a seat, for reflecting on an episode."""
