"""Insights, and the briefings that carry them to an agent."""

import json
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field, JsonValue

from coevo_plugins.prompts import LESSONS_HEADING, render
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import Record, new_id
from coevo_plugins.records.chat import call_messages
from coevo_plugins.records.checks import OnlyCheck, marked
from coevo_plugins.records.faults import is_bad_request, is_overflow, is_role_order
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.task import Task, is_cluster
from coevo_plugins.records.trace import Tool, ToolCall

Kind = Literal["lesson", "example", "note"]
Status = Literal["pending", "active", "trial", "proven", "retired", "withdrawn"]
Author = Literal["operator", "staff", "plugin"]

TRIAL_KEPT = 600
PERSON = "a person"
"""Stored instead of a plugin's name as the origin of anything that was added or edited by hand."""
HISTORY = "labelled history"
"""Likewise, the origin of an example from `add_examples`."""
ANY = "*"
"""As a holder and a signature: any agent that answers tasks by itself, even one that the store doesn't know yet."""


class Origin(Record):
    """Where an insight came from. The engine adds the plugin and the episode being learned from."""

    plugin: str = ""
    """The name of the plugin that created it, or "a person"."""
    profile: str | None = None
    """The id of the profile whose work it came from."""
    episodes: tuple[str, ...] = ()
    """The ids of the episodes that it was learned from."""
    read: tuple[str, ...] = Field(default=(), repr=False)
    """The ids of the insights that its writer had read, and so may have repeated.

    It also lists the episodes behind any persona that the writer had.
    """
    number: int = 0
    """The number of the episode being learned from."""
    judge: str | None = None
    """That episode's judge, if its feedback wasn't real."""
    customer: bool = False
    """Whether a customer gave the feedback on any of its episodes."""
    scopes: int = 0
    """For a lesson that was drawn from several scopes, how many."""


class Evidence(Record):
    """The scores of the rated tasks on which an insight was shown, and the result of vetting it."""

    shown: int = 0
    """The number of tasks with real feedback on which it was shown."""
    total: float = 0.0
    """The sum of those tasks' scores."""
    judged_shown: int = 0
    """Like `shown`, for tasks scored by a judge or in practice."""
    judged_total: float = 0.0
    """Like `total`, for tasks scored by a judge or in practice. These never decide an A/B test."""
    vetting: str = ""
    """What the checks found before it was stored."""
    trial: tuple[tuple[int, float, bool, float], ...] = ()
    """The last 600 tasks of its A/B test, as (episode number, probability of being shown, shown, score)."""
    trial_scopes: dict[int, int] = Field(default_factory=dict)
    """For a shared insight: by the number of each scoped episode in `trial`, a number that stands for its scope."""
    since: int = 0
    """The number of the last episode before its A/B test began."""
    verdict: str = ""
    """Why it has its current status, or what it is waiting for."""


class Insight(Record):
    """Something learned: a lesson (a short rule), an example (a solved or corrected task), or a note."""

    id: str = Field(default_factory=new_id)
    """The unique id."""
    kind: Kind = "lesson"
    """"lesson", "example" or "note". Notes are for plugins, and are never shown to an agent."""
    text: str
    """A lesson's rule, or the text of an example's task. This is what is embedded for search."""
    type: str | None = None
    """The task type that it is for, or None for all."""
    scope: str | None = None
    """The scope (tenant) that may see it, or None for all. The engine sets it from the episode."""
    holders: tuple[str, ...] = ()
    """Who may be shown it: profile ids, or agent names, which stand for all of an agent's profiles."""
    status: Status = "active"
    """Where it is in its life.

    "active", "trial" (being A/B tested) and "proven" are in use. "pending" awaits approval, "retired" was taken out of
    use, and "withdrawn" came from feedback that was revised or rolled back.
    """
    former: Status | None = None
    """The status that it gets when it is approved, or when the insight that replaced it is withdrawn."""
    pinned: bool = False
    """Whether a person pinned it, so that it is always shown on its task type and no plugin can retire it."""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    """When it was created, in UTC."""
    origin: Origin = Field(default_factory=Origin)
    """Where it came from."""
    evidence: Evidence = Field(default_factory=Evidence)
    """How the tasks went on which it was shown."""
    replaces: tuple[str, ...] = ()
    """The ids of the insights that are retired when this one is accepted."""
    signature: str | None = None
    """For an example, the `Seat.signature` of the seat that it came from, or "*" if it came from labelled history."""
    input: JsonValue = None
    """An example's input, as text or fields. For a lesson that makes sense only beside its task, that task's text."""
    output: JsonValue = None
    """An example's answer, as text or fields."""
    tool_calls: tuple[ToolCall, ...] = ()
    """In an example of actions: the calls to make, in order. Their results and the final answer are not kept."""
    check: str = ""
    """In a worked example: the line that applies the rules to the task, before the answer."""
    position: float = 0
    """A lesson's place in a rulebook, or a worked example's in its set: lowest first, and then oldest first."""
    data: dict[str, JsonValue] = Field(default_factory=dict)
    """Extra data for the plugin or adapter that created it."""
    similarity: float | None = Field(default=None, exclude=True)
    """Its cosine similarity to the task that it was retrieved for. Never stored."""

    @property
    def task(self) -> str:
        """An example's input as text, or a lesson with the task that it was said of, if it needs that."""
        if self.kind == "lesson" and self.input:
            return f"{self.text} (Said of the task {json.dumps(as_text(self.input), ensure_ascii=False)})"
        return as_text(self.input) or self.text

    @property
    def answer(self) -> str:
        """An example's output as text, or its tool calls as JSON."""
        return as_text([call.model_dump(include={"name", "arguments"}) for call in self.tool_calls] or self.output)

    @property
    def in_use(self) -> bool:
        """Whether its status is "active", "trial" or "proven"."""
        return self.status not in ("pending", "retired", "withdrawn")

    @property
    def author(self) -> Author:
        """Whose words it is: "operator" (added or edited by hand), "staff" (a comment), or "plugin"."""
        return "operator" if self.origin.plugin == PERSON else "staff" if self.data.get(DataKey.COMMENTED) else "plugin"

    @property
    def protected(self) -> bool:
        """Whether the operator wrote, edited or pinned it, so that learning never retires or overrules it."""
        return self.pinned or self.author == "operator"

    @property
    def named_type(self) -> str | None:
        """Its task type, unless that was found by clustering. Only a type that the user named limits a rule."""
        return None if is_cluster(self.type) else self.type

    @property
    def rivals(self) -> list[str]:
        """The ids of the older lessons that are left out whenever this one is shown."""
        return _ids(self.data.get(DataKey.RIVALS))

    def held_by(self, profile: Profile) -> bool:
        """Return whether `holders` names this profile or its agent, or is for any agent."""
        return not {profile.id, profile.agent, ANY}.isdisjoint(self.holders)

    def fits(self, signature: str) -> bool:
        """Return whether an example can be shown to a seat with this `Seat.signature`."""
        return self.signature in (signature, ANY)


def _ids(stored: JsonValue) -> list[str]:
    return [str(id) for id in stored] if isinstance(stored, list) else []


class Briefing(Record):
    """What is added to one agent's prompt for one task: a persona, lessons, examples and notes."""

    persona: str = ""
    """The profile's text for the system prompt."""
    lessons: list[Insight] = Field(default_factory=list)
    """The lessons to show, in order. They are numbered, and the agent is told that the earlier one wins a clash."""
    examples: list[Insight] = Field(default_factory=list)
    """The examples to show. The most similar comes last, next to the task."""
    notes: list[str] = Field(default_factory=list)
    """Text for this run only: what teammates said, and the structure's instructions for this step."""
    trials: dict[str, float] = Field(default_factory=dict)
    """By id, the probability of being shown, for each insight that was shown or withheld at random."""
    heading: str | None = Field(default=None, exclude=True)
    """The line above the lessons. None means the prompt `lessons_heading`. It is not stored."""

    @property
    def insights(self) -> list[Insight]:
        """The lessons, then the examples."""
        return [*self.lessons, *self.examples]

    @property
    def has_checks(self) -> bool:
        """Whether it has worked examples. The model may then write a check too, which is no part of its reply."""
        return any(one.check for one in self.examples)

    def worked_examples_among(self, examples: Sequence[Insight]) -> list[Insight]:
        """Return the newest whole set of worked examples whose rules are all among the lessons, in the same order."""
        sets: dict[str, list[Insight]] = {}
        for one in sorted(examples, key=lambda one: one.created, reverse=True):
            if one.check:
                sets.setdefault(str(one.data.get(DataKey.WORKED_SET)), []).append(one)
        for found in sets.values():
            rules, members = _ids(found[0].data.get(DataKey.RULES)), _ids(found[0].data.get(DataKey.WORKED_SET))
            if [one.id for one in self.lessons if one.id in rules] == rules and len(found) == len(members):
                return sorted(found, key=lambda one: one.position)
        return []

    def lighter(self, error: BaseException) -> "Briefing | None":
        """Return a shorter briefing to retry with, after a prompt overflowed the model's context window.

        If the provider refused a user message right after a tool's result, the examples of actions get a closing reply.
        If the model wrote a check and nothing after it, the worked examples lose their checks. If the provider
        refused the request for any other reason, nothing is left, since the briefing may have been the cause.

        Returns:
            None if `error` is none of those, or if there is nothing left to drop.
        """
        if is_role_order(error) and any(one.tool_calls and not one.output for one in self.examples):
            # Some providers want a reply between a tool's result and the next question. Others are spared it,
            # since a small model copies it.
            closed = [one.model_copy(update={"output": one.output or "Done."}) for one in self.examples]
            return self.model_copy(update={"examples": closed})
        if isinstance(error, OnlyCheck) and self.has_checks:
            bare = [one.model_copy(update={"check": ""}) for one in self.examples]
            return self.model_copy(update={"examples": bare})
        if not is_overflow(error):
            return Briefing() if is_bad_request(error) and (self.examples or self.system()) else None
        if self.examples:
            return self.model_copy(update={"examples": self.examples[-1:] if len(self.examples) > 1 else []})
        return Briefing() if self.system() else None

    def system(self, own: str | None = None, task: Task | None = None) -> str:
        """Build a system prompt: the agent's own, then the task's instructions, the persona, lessons and notes.

        Args:
            own: The agent's own system prompt.
            task: The task, whose `instructions` are included.
        """
        advice = ""
        if self.lessons:
            # One line each, so that no lesson can pose as a new section.
            lines = (f"{at}. {' '.join(lesson.task.split())}" for at, lesson in enumerate(self.lessons, 1))
            heading = render(LESSONS_HEADING, {}) if self.heading is None else self.heading
            advice = "\n".join(filter(None, (heading, *lines)))
        parts = (own, task.instructions if task else None, self.persona, advice, *self.notes)
        return "\n\n".join(part for part in parts if part)

    def messages(
        self, task: Task | str, system: str | None = None, *, tools: Sequence[Any] | None = None
    ) -> list[dict[str, Any]]:
        """Build chat messages: a system message if needed, the examples as earlier turns, then the task.

        Args:
            task: The task, or its text.
            system: The agent's own system prompt.
            tools: The tools that the model will be offered, by default the task's. An example that calls any other
                is left out.

        Returns:
            Messages in OpenAI's form. An example of actions is a tool call followed by a placeholder result.

        Example:
            ```python
            def clerk(task, briefing):
                return my_model(briefing.messages(task, system="You route support tickets."))
            ```
        """
        task = Task(text=task) if isinstance(task, str) else task
        prompt = self.system(system, task)
        messages = [{"role": "system", "content": prompt}] if prompt else []
        offered = task.tools if tools is None else tools
        names = None if offered is None else [Tool.model_validate(tool).name for tool in offered]
        return [*messages, *self.example_messages(names), {"role": "user", "content": task.text}]

    def example_messages(self, tools: Collection[str] | None = None) -> list[dict[str, Any]]:
        """Build only the examples' chat messages, in OpenAI's form.

        Args:
            tools: The names of the tools on offer, if known. An example that calls any other tool is left out.
        """
        messages: list[dict[str, Any]] = []
        for example in self.examples:
            if tools is None or all(call.name in tools for call in example.tool_calls):
                messages.append({"role": "user", "content": example.task})
                calls, together = example.tool_calls, example.data.get(DataKey.PARALLEL)
                check = marked(example.check)
                for reply in [calls] if calls and together else [[call] for call in calls]:
                    messages += call_messages(reply, check, "demo", len(messages))
                    check = ""
                if example.output or not example.tool_calls:
                    messages.append({"role": "assistant", "content": check + as_text(example.output)})
        return messages
