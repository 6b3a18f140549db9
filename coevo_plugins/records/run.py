"""One run of an agent on a task: what each seat did, and how its answer was scored."""

from collections.abc import Callable
from typing import Any

from pydantic import Field, JsonValue

from coevo_plugins.records.answers import answer_key
from coevo_plugins.records.base import Record, Usage
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.limits import TAG_CHARS
from coevo_plugins.records.trace import Setup, Tool, ToolCall, TraceStep, calls_in

VERIFIER = "the verifier"
"""Stands for a judge's name, where the score came from the `verifier` option."""


class Attempt(Record):
    """What one seat did in one run. The adapter sets the fields up to `setup`, and the engine sets the rest."""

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

    chose: str | None = None
    """The seat that it chose or handed the task to, if that one had not yet taken part."""
    trace: tuple[TraceStep, ...] = ()
    """The seat's model calls in order, each with its tool calls and their results. Empty if traces are off."""
    setup: Setup | None = None
    """The seat's own instructions and tools at the time, if the adapter knows them."""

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
    recalled: bool = False
    """Whether its answer was recalled from examples, with no model call. It was then shown nothing."""
    hidden_tools: tuple[str, ...] | None = ()
    """The names of its tools that its model wasn't offered. None if there may be any."""

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Every tool call in the trace, in order."""
        return calls_in(self.trace)

    @property
    def tools_offered(self) -> tuple[Tool, ...]:
        """The tools in its `setup`, if any."""
        return (self.setup and self.setup.tools) or ()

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
            comments=[one for one in shown if one.kind == "comment"],
            examples=[one for one in shown if one.kind == "example" and not one.is_route],
            routes=[one for one in shown if one.is_route],
            notes=list(self.notes),
            trials=self.trials,
        )


class Score(Record):
    """A score with details, which a scorer, a verifier or a judge may return instead of a number."""

    value: float | None = Field(ge=0, le=1, allow_inf_nan=False)
    """From 0 to 1, or None if the answer can't be scored."""
    comment: str | None = None
    """An explanation of the score. It becomes `Episode.critique`."""
    usage: Usage = Field(default_factory=Usage)
    """What scoring cost. It counts against the budget."""
    judge: str | None = Field(default=None, min_length=1, max_length=TAG_CHARS)
    """For `coevo_judge`: a name for this version of the judge, used by `VoidScores`. By default, the plugin's name."""
    seats: dict[str, "Score"] = Field(default_factory=dict)
    """From a scorer that can tell the seats of a team apart: each one's own score and comment, by seat name."""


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
    extracted: JsonValue = None
    """What the `extract` option found in the answer, if anything."""
    verified: Score | None = None
    """What the verifier said of the answer when it was served. None if there is no verifier, or it gave no score."""
    outage: bool = False
    """Whether its last model call failed, and something else made up the answer. It then gets no score."""
    result: Any = Field(default=None, exclude=True, repr=False)
    """The framework's own output, untouched. Never stored."""

    @property
    def key(self) -> str | None:
        """The `answer_key` of its answer, or of the part that was extracted. Runs agree if theirs are equal."""
        return answer_key(self.answer if self.extracted is None else self.extracted)

    @property
    def passed(self) -> bool:
        """Whether the verifier gave its answer the full score."""
        return self.verified is not None and self.verified.value == 1
