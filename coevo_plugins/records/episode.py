"""One task's record: who tried what, and how it turned out."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field, JsonValue

from coevo_plugins.records.base import Record, Usage
from coevo_plugins.records.insight import Briefing, Insight
from coevo_plugins.records.limits import TAG_CHARS
from coevo_plugins.records.profile import Member
from coevo_plugins.records.task import Task


class Attempt(Record):
    """What one seat did in one run. The adapter fills in the first part, the engine the rest."""

    agent: str
    input: JsonValue = None
    """What the seat was given, as text or fields. None means the task's text."""
    answer: JsonValue = None
    """What the seat gave, as text or fields."""
    final: bool = True
    """Whether the run's answer, or some of its fields, came from this seat."""
    fields: dict[str, str] = Field(default_factory=dict)
    """Those fields, each with the name that this seat has for it."""
    tools: bool = False
    """Whether this seat, or one before it, had tools."""
    error: str | None = None
    usage: Usage = Field(default_factory=Usage)
    data: dict[str, JsonValue] = Field(default_factory=dict)
    """Copied into an example made from this attempt, for the adapter that renders it."""

    profile: str = ""
    insights: tuple[str, ...] = ()
    persona: str = ""
    notes: tuple[str, ...] = ()
    unstored: tuple[Insight, ...] = ()
    """Those that a plugin made up for this briefing."""
    similarities: dict[str, float] = Field(default_factory=dict)
    trials: dict[str, float] = Field(default_factory=dict)

    def briefing(self, find: Callable[[str], Insight | None]) -> Briefing:
        """As it was given, less the insights that `find`, such as `ctx.insight`, no longer has."""
        made = {insight.id: insight for insight in self.unstored}
        shown = [one for id in self.insights if (one := made.get(id) or find(id))]
        return Briefing(
            persona=self.persona,
            lessons=[one for one in shown if one.kind == "lesson"],
            examples=[one for one in shown if one.kind == "example"],
            notes=list(self.notes),
            trials=self.trials,
        )


class Run(Record):
    """One run of an agent, or of a whole native team."""

    number: int
    profile: str
    step: str
    answers: bool = True
    """False for a part of the work, such as a plan, which is never scored or given as the answer."""
    answer: JsonValue
    attempts: tuple[Attempt, ...]
    usage: Usage = Field(default_factory=Usage)
    error: str | None = None
    result: Any = Field(default=None, exclude=True, repr=False)
    """The framework's own output, untouched. Never stored."""


class Feedback(Record):
    """How an answer turned out."""

    score: float | None = Field(default=None, ge=0, le=1, allow_inf_nan=False)
    expected: JsonValue = None
    comment: str | None = None


class Score(Record):
    """What a scorer may return in place of a bare number."""

    value: float | None = Field(ge=0, le=1, allow_inf_nan=False)
    comment: str | None = None
    usage: Usage = Field(default_factory=Usage)
    judge: str | None = Field(default=None, min_length=1, max_length=TAG_CHARS)
    """From `coevo_judge`: names this version of the judge, for `VoidScores`. By default, the plugin's name."""


class Plan(Record):
    """Who was chosen and what they were given. The next turn of a conversation keeps to it."""

    leads: tuple[str, ...] = ()
    """The profiles chosen from a pool."""
    briefed: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The insights of every profile that had a seat."""
    benched: tuple[str, ...] = ()
    fingerprints: dict[str, str] = Field(default_factory=dict)
    """Of each agent's prompts. Only an agent with the same ones can replay the episode."""
    deciders: dict[str, str] = Field(default_factory=dict)
    """By hook, the plugin whose result was taken."""
    standings: dict[str, tuple[float, int]] = Field(default_factory=dict)
    """The total and count on the type of those chosen and of the best of the rest, when the choice was made."""
    amendment: dict[str, JsonValue] | None = None
    """How the policy was amended for this episode."""


class Episode(Record):
    id: str
    number: int
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    task: Task
    purpose: Literal["live", "practice"] = "live"
    sources: tuple[str, ...] = Field(default=(), repr=False)
    """The episodes and insights that a practice task was made from, and is forgotten with."""
    policy: str
    variant: str | None = None
    pool: tuple[str, ...]
    """The agents that the team was chosen from."""
    team: list[Member]
    structure: str
    plan: Plan = Field(default_factory=Plan)
    runs: tuple[Run, ...]
    chosen: int
    """The number of the run whose answer was given."""
    answer: JsonValue
    usage: Usage
    """What serving cost."""
    data: dict[str, list[dict[str, JsonValue]]] = Field(default_factory=dict)
    """By plugin, what it put on record while serving."""
    result: Any = Field(default=None, exclude=True, repr=False)
    """The framework's own output, untouched. Never stored."""

    feedback: Feedback | None = None
    judge: str | None = None
    """Who gave the feedback, if it isn't real: a judge, or the plugin that set a practice task."""
    score: float | None = None
    """The feedback's score, or the scorer's once learning has run."""
    critique: str | None = None
    """What the scorer said. Unlike a person's comment, it is no lesson in itself."""
    credits: dict[str, float] = Field(default_factory=dict)
    """Each profile's share of the score."""
    learning: Usage = Field(default_factory=Usage)
    """What learning from it has cost."""

    @property
    def rated(self) -> bool:
        """Whether it has real feedback."""
        return self.feedback is not None and self.judge is None

    @property
    def expected(self) -> JsonValue:
        return self.feedback.expected if self.feedback else None

    @property
    def comment(self) -> str | None:
        return self.feedback.comment if self.feedback else None

    @property
    def attempts(self) -> list[Attempt]:
        return [attempt for run in self.runs for attempt in run.attempts]

    @property
    def last_runs(self) -> list[Run]:
        """Each member's last answer, or the chosen one if it gave that, in the order in which they first answered."""
        return list({run.profile: run for run in (*self.runs, self.runs[self.chosen]) if run.answers}.values())
