"""The briefing: what is added to one agent's prompt for one task."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from pydantic import Field

from coevo_plugins.prompts import LESSONS_HEADING, render
from coevo_plugins.records import providers
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import Record
from coevo_plugins.records.chat import call_messages
from coevo_plugins.records.checks import OnlyCheck, marked
from coevo_plugins.records.faults import is_bad_request, is_overflow
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.premises import hashes_of
from coevo_plugins.records.task import Task
from coevo_plugins.records.trace import Tool


class Briefing(Record):
    """What is added to one agent's prompt for one task: a persona, lessons, staff comments, examples and notes."""

    persona: str = ""
    """The profile's text for the system prompt."""
    lessons: list[Insight] = Field(default_factory=list)
    """The lessons to show, in order. They are numbered, and the agent is told that the earlier one wins a clash."""
    comments: list[Insight] = Field(default_factory=list)
    """What staff said of similar tasks, the most similar first."""
    examples: list[Insight] = Field(default_factory=list)
    """The examples to show. The most similar comes last, next to the task."""
    routes: list[Insight] = Field(default_factory=list)
    """For a seat that chooses who speaks: similar past tasks, each with the seat that was right to take it."""
    speakers: list[str] = Field(default_factory=list)
    """For the same seat: the seats that it is advised to choose from."""
    notes: list[str] = Field(default_factory=list)
    """Text for this run only: what teammates said, and the structure's instructions for this step."""
    temperature: float | None = Field(default=None, gt=0, le=1)
    """The least temperature to sample at, so that this try can differ from the others. See `sampling`."""
    trials: dict[str, float] = Field(default_factory=dict)
    """By id, the probability of being shown, for each insight that was shown or withheld at random."""
    heading: str | None = Field(default=None, exclude=True)
    """The line above the lessons. None means the prompt `lessons_heading`. It is not stored."""
    demands: frozenset[str] = Field(default=frozenset(), exclude=True, repr=False)
    """What the seat's provider is known to demand of a conversation. The engine sets it, and the methods meet it."""
    prompts: dict[str, str] = Field(default_factory=dict, exclude=True, repr=False)
    """The policy's own versions of the prompts that a briefing is written with, by name. They are not stored."""

    @property
    def insights(self) -> list[Insight]:
        """The lessons, the comments, the routes, then the examples."""
        return [*self.lessons, *self.comments, *self.routes, *self.examples]

    @property
    def all_notes(self) -> list[str]:
        """The notes, and the advice on `speakers` in words."""
        if not (names := " or ".join(seat.rpartition("/")[2] for seat in self.speakers)):
            return self.notes
        return [*self.notes, render("advised_speakers", {"names": names}, self.prompts.get("advised_speakers"))]

    @property
    def rules(self) -> list[Insight]:
        """The lessons that a person gave or pinned. No request is sent without them."""
        return [one for one in self.lessons if one.is_order]

    @property
    def has_checks(self) -> bool:
        """Whether it has worked examples. The model may then write a check too, which is no part of its reply."""
        return any(one.check for one in self.examples)

    @property
    def as_text(self) -> bool:
        """Whether the provider refuses tool calls that its model didn't make, so that they must be described."""
        return providers.AS_TEXT in self.demands

    @property
    def example_turns(self) -> list[Insight]:
        """The examples to show as earlier turns. None for a provider that refuses those: `system` then has them."""
        return [] if self.as_text else self.examples

    def meeting(self, demands: frozenset[str]) -> "Briefing":
        """Return it for a provider with these demands as well."""
        if demands <= self.demands:
            return self
        examples = list(map(closed, self.examples)) if providers.CLOSING in demands else self.examples
        return self.model_copy(update={"demands": self.demands | demands, "examples": examples})

    def sampling(self, own: object) -> dict[str, float]:
        """Return `{"temperature": ...}` for this run's model calls, or `{}` if the agent's own setting stands.

        Args:
            own: The agent's own temperature. With None its model samples already, and may refuse a temperature.
        """
        lower = self.temperature and isinstance(own, int | float) and own < self.temperature
        return {"temperature": self.temperature} if self.temperature and lower else {}

    def worked_examples_among(self, examples: Sequence[Insight]) -> list[Insight]:
        """Return the newest whole set of worked examples whose rules are all among the lessons, in the same order."""
        sets: dict[str, list[Insight]] = {}
        for one in sorted(examples, key=lambda one: one.created, reverse=True):
            if one.check:
                sets.setdefault(str(one.data.get(DataKey.WORKED_SET)), []).append(one)
        for found in sets.values():
            rules, members = found[0].ids(DataKey.RULES), found[0].ids(DataKey.WORKED_SET)
            if [one.id for one in self.lessons if one.id in rules] == rules and len(found) == len(members):
                return sorted(found, key=lambda one: one.position)
        return []

    def fitting(self, prompt: Any) -> "Briefing":
        """Return it without the examples whose answers depended on something that this prompt lacks.

        Args:
            prompt: The agent's own request: its system prompt, or plain data that holds all of its text.
        """
        if not any(one.ids(DataKey.CONTEXT) for one in self.examples):
            return self
        lines = hashes_of(prompt)
        kept = [one for one in self.examples if lines.issuperset(one.ids(DataKey.CONTEXT))]
        return self.model_copy(update={"examples": kept})

    def lighter(self, error: BaseException) -> "Briefing | None":
        """Return a briefing to retry with, after an error that this one may have caused. It always has the `rules`.

        After an overflow or any other refusal, the examples go first, and then all but the rules. If the provider
        only refused their form, they are sent in one that it takes. If the model wrote a
        check and nothing after it, the worked examples lose their checks.

        Returns:
            None if `error` is none of those, or if there is nothing left to drop.
        """
        if (met := self.meeting(providers.after_refusal(self.demands, error))).messages("") != self.messages(""):
            return met
        if isinstance(error, OnlyCheck) and self.has_checks:
            return self.model_copy(update={"examples": [unchecked(one) for one in self.examples]})
        if not (is_overflow(error) or is_bad_request(error)):
            return None
        if self.examples:
            nearest = self.examples[-1:] if is_overflow(error) and len(self.examples) > 1 else []
            return self.model_copy(update={"examples": nearest})
        least = Briefing(lessons=self.rules, heading=self.heading, prompts=self.prompts, demands=self.demands)
        return least if least.system() != self.system() else None

    def system(self, own: str | None = None, task: Task | None = None) -> str:
        """Build a system prompt: the agent's own, the task's instructions, the persona, lessons, comments and notes.

        Args:
            own: The agent's own system prompt.
            task: The task, whose `instructions` are included.
        """
        advice = ""
        if self.lessons:
            # A model's lesson gets one line, so that it can't pose as a new section.
            texts = (one.task if one.is_order else " ".join(one.task.split()) for one in self.lessons)
            lines = (f"{at}. {text}" for at, text in enumerate(texts, 1))
            usual = render(LESSONS_HEADING, {}, self.prompts.get(LESSONS_HEADING))
            heading = usual if self.heading is None else self.heading
            advice = "\n".join(filter(None, (heading, *lines)))
        told = (own, task.instructions if task else None, self.persona)
        described = "" if self.example_turns else self.examples_as_text()
        parts = (*told, advice, self._comments(), self._routes(), described, *self.all_notes)
        return "\n\n".join(part for part in parts if part)

    def examples_as_text(self) -> str:
        """Describe the examples. Each task is quoted as JSON, so that its words can't pose as an instruction."""
        shown = "\n\n".join(
            f"User: {json.dumps(one.task, ensure_ascii=False)}\nYou: {marked(one.check)}"
            + "\n".join(filter(None, [*(f"(call the tool {call})" for call in one.tool_calls), as_text(one.output)]))
            for one in self.examples
        )
        return shown and render("examples_as_text", {"examples": shown}, self.prompts.get("examples_as_text"))

    def offered(self, tools: Collection[str] | None) -> "Briefing":
        """Return it without the examples that call any tool but these. None means that the tools aren't known."""
        usable = [one for one in self.examples if tools is None or all(call.name in tools for call in one.tool_calls)]
        return self if len(usable) == len(self.examples) else self.model_copy(update={"examples": usable})

    def _comments(self) -> str:
        def line(comment: Insight) -> str:
            # As JSON, so that the words of a task can't pose as staff's.
            about = f"On {json.dumps(comment.input, ensure_ascii=False)}: " if comment.input else ""
            return f"- {about}{comment.answer}"

        comments = "\n".join(map(line, self.comments))
        return comments and render("staff_comments", {"comments": comments}, self.prompts.get("staff_comments"))

    def _routes(self) -> str:
        lines = ((json.dumps(one.task, ensure_ascii=False), one.answer.rpartition("/")[2]) for one in self.routes)
        routes = "\n".join(f"- {task}: {seat}" for task, seat in lines)
        return routes and render("past_routes", {"routes": routes}, self.prompts.get("past_routes"))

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
        offered = task.tools if tools is None else tools
        names = None if offered is None else [Tool.model_validate(tool).name for tool in offered]
        own = (self if system is None else self.fitting(system)).offered(names)
        messages = [{"role": "system", "content": prompt}] if (prompt := own.system(system, task)) else []
        return providers.meeting(
            self.demands, [*messages, *own.example_messages(), {"role": "user", "content": task.text}]
        )

    def example_messages(self, tools: Collection[str] | None = None) -> list[dict[str, Any]]:
        """Build only the examples' chat messages, in OpenAI's form.

        Args:
            tools: The names of the tools on offer, if known. An example that calls any other tool is left out.
        """
        messages: list[dict[str, Any]] = []
        for example in self.offered(tools).example_turns:
            messages.append({"role": "user", "content": example.task})
            calls, together = example.tool_calls, example.data.get(DataKey.PARALLEL)
            check = marked(example.check)
            for reply in [calls] if calls and together else [[call] for call in calls]:
                messages += call_messages(reply, check, "demo", len(messages))
                check = ""
            if example.output or not example.tool_calls:
                messages.append({"role": "assistant", "content": check + as_text(example.output)})
        return providers.meeting(self.demands, messages)


def closed(example: Insight) -> Insight:
    """Some providers want a reply after a tool's result. Others are spared it, since a small model copies it."""
    return example.model_copy(update={"output": example.output or "Done."}) if example.tool_calls else example


def unchecked(example: Insight) -> Insight:
    return example.model_copy(update={"check": ""})
