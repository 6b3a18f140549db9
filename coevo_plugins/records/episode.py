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
    """What one seat did in one run. The adapter sets the fields up to `data`, and the engine sets the rest."""

    agent: str
    """The seat's name."""
    input: JsonValue = None
    """What the seat was given, as text or fields. None means the task's text."""
    answer: JsonValue = None
    """What the seat produced, as text or fields."""
    final: bool = True
    """Whether the run's answer, or some of its fields, came from this seat."""
    fields: dict[str, str] = Field(default_factory=dict)
    """The answer fields that came from this seat, each mapped to the seat's own name for it."""
    tools: bool = False
    """Whether this seat, or one before it, had tools."""
    error: str | None = None
    """The error message, if the seat failed."""
    usage: Usage = Field(default_factory=Usage)
    """The seat's model calls and tokens."""
    data: dict[str, JsonValue] = Field(default_factory=dict)
    """Copied into an example made from this attempt, for the adapter that renders it."""

    profile: str = ""
    """The id of the profile that filled the seat."""
    insights: tuple[str, ...] = ()
    """The ids of the insights that it was shown."""
    persona: str = ""
    """The persona that it was given."""
    notes: tuple[str, ...] = ()
    """The notes that it was given."""
    unstored: tuple[Insight, ...] = ()
    """Insights that a plugin created for this briefing only, which are stored nowhere else."""
    similarities: dict[str, float] = Field(default_factory=dict)
    """By insight id, the cosine similarity to the task."""
    trials: dict[str, float] = Field(default_factory=dict)
    """By id, the probability of being shown, for each insight that was shown or withheld at random."""

    def briefing(self, find: Callable[[str], Insight | None]) -> Briefing:
        """Rebuild the briefing that the seat was given.

        Args:
            find: Looks up an insight by id, as `ctx.insight` does. Insights that it can't find are left out.
        """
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
    """Its index in the episode's runs, from 0."""
    profile: str
    """The id of the profile that ran, or that led the team."""
    step: str
    """A label for the run's purpose, such as "answer" or "replay"."""
    answers: bool = True
    """False for an intermediate step, such as a plan, which is never scored or given as the answer."""
    answer: JsonValue
    """What the run produced, as text or fields."""
    attempts: tuple[Attempt, ...]
    """What each seat did."""
    usage: Usage = Field(default_factory=Usage)
    """The run's model calls and tokens."""
    error: str | None = None
    """The error message, if the agent failed."""
    result: Any = Field(default=None, exclude=True, repr=False)
    """The framework's own output, untouched. Never stored."""


class Feedback(Record):
    """How an answer turned out."""

    score: float | None = Field(default=None, ge=0, le=1, allow_inf_nan=False)
    """From 0 (wrong) to 1 (right)."""
    expected: JsonValue = None
    """The correct answer."""
    comment: str | None = None
    """A person's remark on the answer."""


class Score(Record):
    """A score with details, which a scorer or a judge may return instead of a number."""

    value: float | None = Field(ge=0, le=1, allow_inf_nan=False)
    """From 0 to 1, or None if the answer can't be scored."""
    comment: str | None = None
    """An explanation of the score. It becomes `Episode.critique`."""
    usage: Usage = Field(default_factory=Usage)
    """What scoring cost. It counts against the budget."""
    judge: str | None = Field(default=None, min_length=1, max_length=TAG_CHARS)
    """For `coevo_judge`: a name for this version of the judge, used by `VoidScores`. By default, the plugin's name."""


class Plan(Record):
    """Which profiles were chosen for a task, and what they were shown. A conversation's next turn reuses it."""

    leads: tuple[str, ...] = ()
    """The ids of the profiles chosen from a pool."""
    briefed: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By profile id, the ids of the insights that it was shown, the best first."""
    benched: tuple[str, ...] = ()
    """The names of the interchangeable seats that did not take part."""
    fingerprints: dict[str, str] = Field(default_factory=dict)
    """By agent, a hash of its prompts. Only an agent with the same hash can replay the episode."""
    deciders: dict[str, str] = Field(default_factory=dict)
    """By hook name, the plugin whose result was used."""
    standings: dict[str, tuple[float, int]] = Field(default_factory=dict)
    """By profile id, (total score, count) on the task's type when the team was chosen.

    It covers the chosen profiles and the best of the others.
    """
    amendment: dict[str, JsonValue] | None = None
    """The policy overrides that applied to this episode."""


class Episode(Record):
    """The record of one task: who worked on it, the answer, and any feedback."""

    id: str
    """The unique id, which feedback refers to."""
    number: int
    """Its position in the store's sequence of episodes."""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    """When it was recorded, in UTC."""
    task: Task
    """The task."""
    purpose: Literal["live", "practice"] = "live"
    """"live" for a user's task, or "practice" for one that a plugin generated."""
    sources: tuple[str, ...] = Field(default=(), repr=False)
    """The ids of the episodes and insights that a practice task was made from. Forgetting them forgets it too."""
    policy: str
    """The name of the policy that served it."""
    variant: str | None = None
    """The label from `coevo_choose_variant`, such as "control"."""
    pool: tuple[str, ...]
    """The agents that the team was chosen from."""
    team: list[Member]
    """The profiles that worked on the task."""
    structure: str
    """How the team worked: "solo", "native" (its own control flow), or a name that a plugin registered."""
    plan: Plan = Field(default_factory=Plan)
    """The choices that were made before the agents ran."""
    runs: tuple[Run, ...]
    """Every run that was made to answer the task."""
    chosen: int
    """The index in `runs` of the run whose answer was given."""
    answer: JsonValue
    """The answer that was given, as text or fields."""
    usage: Usage
    """What answering cost."""
    data: dict[str, list[dict[str, JsonValue]]] = Field(default_factory=dict)
    """By plugin name, the entries that it added with `ctx.record`."""
    result: Any = Field(default=None, exclude=True, repr=False)
    """The framework's own output, untouched. Never stored."""

    feedback: Feedback | None = None
    """The latest feedback, or None if there is none yet."""
    judge: str | None = None
    """The judge or practice plugin that gave the feedback. None if the feedback came from the application."""
    score: float | None = None
    """The feedback's score, or the scorer's once learning has run."""
    critique: str | None = None
    """The scorer's comment. Unlike a person's comment, it doesn't become a lesson by itself."""
    credits: dict[str, float] = Field(default_factory=dict)
    """By profile id, the score that each member was credited with."""
    learning: Usage = Field(default_factory=Usage)
    """What learning from it has cost."""

    @property
    def rated(self) -> bool:
        """Whether it has real feedback, which means from the application and not from a judge or practice."""
        return self.feedback is not None and self.judge is None

    @property
    def expected(self) -> JsonValue:
        """The correct answer from the feedback, if any."""
        return self.feedback.expected if self.feedback else None

    @property
    def comment(self) -> str | None:
        """The comment from the feedback, if any."""
        return self.feedback.comment if self.feedback else None

    @property
    def attempts(self) -> list[Attempt]:
        """The attempts of all its runs, in order."""
        return [attempt for run in self.runs for attempt in run.attempts]

    @property
    def last_runs(self) -> list[Run]:
        """Each member's last answering run, in the order in which they first answered.

        For the member whose answer was given, it is the chosen run.
        """
        return list({run.profile: run for run in (*self.runs, self.runs[self.chosen]) if run.answers}.values())
