"""Insights, and the briefings that carry them to an agent."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field, JsonValue

from coevo_plugins.prompts import LESSONS_HEADING, render
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import Record, new_id
from coevo_plugins.records.faults import is_overflow
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.task import Task

Kind = Literal["lesson", "example", "note"]
Status = Literal["pending", "active", "trial", "proven", "retired", "withdrawn"]

TRIAL_KEPT = 600
PERSON = "a person"
"""In place of a plugin, as the origin of what was added or edited by hand."""


class Origin(Record):
    """Where an insight came from. The engine adds the plugin and the episode being learned from."""

    plugin: str = ""
    profile: str | None = None
    episodes: tuple[str, ...] = ()
    read: tuple[str, ...] = Field(default=(), repr=False)
    """Insights, and the episodes behind personas, that its writer had before it, and so may have repeated."""
    number: int = 0
    """The number of the episode being learned from."""
    judge: str | None = None
    """That episode's judge, if its feedback wasn't real."""


class Evidence(Record):
    """How the rated tasks went on which an insight was shown, and what vetting found."""

    shown: int = 0
    total: float = 0.0
    judged_shown: int = 0
    judged_total: float = 0.0
    """The same for judges' scores and practice, which are kept apart and decide no trial."""
    vetting: str = ""
    trial: tuple[tuple[int, float, bool, float], ...] = ()
    """The last 600 tasks where chance decided, as (episode number, chance of being shown, shown, score)."""
    since: int = 0
    """The trial began after this episode."""
    verdict: str = ""
    """Why it has its status."""


class Insight(Record):
    """A lesson (a short rule), an example (a solved or corrected task), or a note that no agent is shown."""

    id: str = Field(default_factory=new_id)
    kind: Kind = "lesson"
    text: str
    """What is embedded: a lesson's rule, or the text of an example's task."""
    type: str | None = None
    """The task type that it is for, or None for all."""
    scope: str | None = None
    """Set by the engine, from the episode."""
    holders: tuple[str, ...] = ()
    """Profile ids, and names of agents whose every profile holds it."""
    status: Status = "active"
    former: Status | None = None
    """The status that it takes when it is approved, or when the one that replaced it is withdrawn."""
    pinned: bool = False
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    origin: Origin = Field(default_factory=Origin)
    evidence: Evidence = Field(default_factory=Evidence)
    replaces: tuple[str, ...] = ()
    """Insights that are retired when this one is kept."""
    signature: str | None = None
    """The kind of seat whose work an example shows."""
    input: JsonValue = None
    output: JsonValue = None
    data: dict[str, JsonValue] = Field(default_factory=dict)
    """Anything else that the plugin or adapter which made it needs back."""
    similarity: float | None = Field(default=None, exclude=True)
    """Its cosine to the task that it was retrieved for. Never stored."""

    @property
    def task(self) -> str:
        """An example's input, as text."""
        return as_text(self.input) or self.text

    @property
    def answer(self) -> str:
        """An example's output, as text."""
        return as_text(self.output)

    @property
    def in_use(self) -> bool:
        return self.status not in ("pending", "retired", "withdrawn")

    def held_by(self, profile: Profile) -> bool:
        return profile.id in self.holders or profile.agent in self.holders


class Briefing(Record):
    """What one profile is given for one task."""

    persona: str = ""
    lessons: list[Insight] = Field(default_factory=list)
    examples: list[Insight] = Field(default_factory=list)
    """The nearest comes last, next to the task."""
    notes: list[str] = Field(default_factory=list)
    """What teammates said, and what the structure asks of this step."""
    trials: dict[str, float] = Field(default_factory=dict)
    """The insights that were shown or left out at random, each with its chance of being shown."""
    heading: str | None = Field(default=None, exclude=True)
    """The line above the lessons. None means the prompt `lessons_heading`. It is not stored."""

    @property
    def insights(self) -> list[Insight]:
        return [*self.lessons, *self.examples]

    def lighter(self, error: BaseException) -> "Briefing | None":
        """Less to repeat a model call with, if the error is a context overflow and there is something left to drop."""
        if not is_overflow(error):
            return None
        if self.examples:
            return self.model_copy(update={"examples": self.examples[-1:] if len(self.examples) > 1 else []})
        return Briefing() if self.system() else None

    def system(self, own: str | None = None, task: Task | None = None) -> str:
        """The agent's own system prompt, then the task's instructions, the persona, lessons and notes."""
        advice = ""
        if self.lessons:
            # One line each, so that no lesson can pose as a new section.
            lines = (f"- {' '.join(lesson.text.split())}" for lesson in self.lessons)
            heading = render(LESSONS_HEADING, {}) if self.heading is None else self.heading
            advice = "\n".join(filter(None, (heading, *lines)))
        parts = (own, task.instructions if task else None, self.persona, advice, *self.notes)
        return "\n\n".join(part for part in parts if part)

    def messages(self, task: Task | str, system: str | None = None) -> list[dict[str, str]]:
        """Plain chat messages: one system message, the examples as turns, then the task."""
        task = Task(text=task) if isinstance(task, str) else task
        prompt = self.system(system, task)
        messages = [{"role": "system", "content": prompt}] if prompt else []
        for example in self.examples:
            messages.append({"role": "user", "content": example.task})
            messages.append({"role": "assistant", "content": example.answer})
        return [*messages, {"role": "user", "content": task.text}]
