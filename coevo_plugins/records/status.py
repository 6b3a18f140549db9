"""How a store is doing, and why one episode went as it did."""

from pydantic import JsonValue

from coevo_plugins.records.base import Record, Usage
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.gain import Gain
from coevo_plugins.records.insight import Briefing


class Health(Record):
    tasks: int
    rated: int
    judged: int
    """Tasks that have only a judge's score."""
    practiced: int
    """Practice tasks, which no other figure counts but the cost."""
    gain: Gain
    usage: dict[str, Usage]
    insights: dict[str, int]
    """Counts of lessons and examples, as "lesson proven" and so on."""
    waiting: int
    parked: int
    frozen: bool
    review: bool
    failures: list[Event]
    """The latest few."""
    idle: list[str]
    """Why nothing has been learned, if nothing has."""
    warnings: list[str]


class Prompted(Record):
    """What one seat was given in one run."""

    run: int
    step: str
    profile: str
    briefing: Briefing
    withheld: list[str]
    """Lessons that their trial's coin left out."""
    forgotten: int
    """Insights that were shown, and have since been erased."""
    answer: JsonValue


class Explanation(Record):
    episode: Episode
    why: list[str]
    prompts: list[Prompted]
    events: list[Event]


class Practiced(Record):
    rounds: int = 0
    tasks: int = 0
    """The rounds whose task was good enough to keep."""
    usage: Usage = Usage()
    stopped: str | None = None
    """Why it ended early, if it did."""
