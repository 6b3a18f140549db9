"""One task's record: who tried what, and how it turned out."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field, JsonValue

from coevo_plugins.records.answers import answer_key, as_text
from coevo_plugins.records.base import Record, Usage
from coevo_plugins.records.conversation import Addition
from coevo_plugins.records.feedback import Feedback, rates
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.premises import Premises, dates_in, digest, lines_in, undated
from coevo_plugins.records.profile import Member
from coevo_plugins.records.repairs import Repair, repairs_in
from coevo_plugins.records.run import VERIFIER, Attempt, Run, Score
from coevo_plugins.records.task import Task
from coevo_plugins.records.trace import ToolCall, same_calls


class Blame(Record):
    """Which seats of a team caused a bad outcome. The others are not marked down, and don't get the lesson."""

    seats: tuple[str, ...] = Field(min_length=1)
    """The names of the seats at fault."""
    reason: str = Field(min_length=1)
    """How that is known."""


class Plan(Record):
    """Which profiles were chosen for a task, and what they were shown. A conversation's next turn reuses it."""

    leads: tuple[str, ...] = ()
    """The ids of the profiles chosen from a pool."""
    briefed: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By profile id, the ids of the insights that it was shown, the best first."""
    benched: tuple[str, ...] = ()
    """The names of the interchangeable seats that did not take part."""
    selectors: tuple[str, ...] = ()
    """The names of the seats that only choose who speaks."""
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
    additions: tuple[Addition, ...] = Field(default=(), repr=False)
    """What briefings have added to the conversation up to this turn, by reference."""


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
    follows: str | None = None
    """The id of the turn before, if a tool call failed in it."""
    data: dict[str, list[dict[str, JsonValue]]] = Field(default_factory=dict)
    """By plugin name, the entries that it added with `ctx.record`."""
    result: Any = Field(default=None, exclude=True, repr=False)
    """The framework's own output, untouched. Never stored."""

    feedback: Feedback | None = None
    """All its feedback so far, added up by field. None if there is none yet."""
    judge: str | None = None
    """The judge or practice plugin that gave the feedback, or "the verifier". None if it came from `feedback`."""
    score: float | None = None
    """The feedback's score, or the scorer's once learning has run."""
    critique: str | None = None
    """The scorer's comment. Unlike a person's comment, it doesn't become a lesson by itself."""
    seat_scores: dict[str, Score] = Field(default_factory=dict)
    """The scorer's score and comment for each seat, if it gave any."""
    blame: Blame | None = None
    """Which seats the feedback is about, once learning has run and if that could be told."""
    credits: dict[str, float] = Field(default_factory=dict)
    """By profile id, the score that each member was credited with."""
    learning: Usage = Field(default_factory=Usage)
    """What learning from it has cost."""

    @property
    def rated(self) -> bool:
        """Whether it has real feedback, which means from the application and not from a judge or practice."""
        return self.feedback is not None and self.judge is None

    @property
    def by_verifier(self) -> bool:
        """Whether its score is the verifier's. That stands until a person gives a score or a correction."""
        if self.feedback is None or self.judge is not None:
            return self.feedback is not None and self.judge == VERIFIER
        return not rates(self.feedback) and self.runs[self.chosen].verified is not None

    @property
    def key(self) -> str | None:
        """`Run.key`, for the answer that was given."""
        run = self.runs[self.chosen]
        return run.key if run.answer == self.answer else answer_key(self.answer)

    @property
    def recalled(self) -> bool:
        """Whether its answer was recalled from examples, with no model call."""
        return any(attempt.recalled for attempt in self.runs[self.chosen].attempts)

    @property
    def workers(self) -> list[str]:
        """The seats that did the work, in order, as against those that chose them or passed the task on."""
        worked = (one for one in self.runs[self.chosen].attempts if one.final or one.answer is not None or one.trace)
        return [one.agent for one in worked if one.chose is None]

    @property
    def only_routed(self) -> bool:
        """Whether its feedback says who should have taken the task, and nothing of how good the answer was."""
        given = self.feedback
        return given is not None and given.speaker is not None and not rates(given) and not self.by_verifier

    @property
    def named_by_staff(self) -> bool:
        """Whether staff have said who should have taken the task."""
        return self.feedback is not None and self.feedback.speaker is not None and self.feedback.speaker_by == "staff"

    @property
    def from_customer(self) -> bool:
        """Whether its score or correction came from a customer, whose words must not reach anyone else's prompt."""
        return self.feedback is not None and self.feedback.by == "customer"

    @property
    def staff_comment(self) -> str | None:
        """The comment from the feedback, if staff gave it. Any other is only evidence."""
        return self.feedback.comment if self.feedback and self.feedback.comment_by == "staff" else None

    @property
    def untrusted(self) -> bool:
        """Whether any of its feedback came from a customer, or is a comment that nobody signed."""
        return self.from_customer or self.comment != self.staff_comment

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

    def repairs(self, previous: "Episode | None" = None) -> list[Repair]:
        """Return the tool calls that failed, in this turn or the `previous` one, and were then changed and worked."""
        before = {one.agent: one.tool_calls for one in previous.runs[previous.chosen].attempts} if previous else {}
        own = self.runs[self.chosen].attempts
        return [found for one in own for found in repairs_in(one.agent, one.tool_calls, before.get(one.agent, ()))]

    def expected_of(self, attempt: Attempt) -> JsonValue:
        """Return what the feedback says that one seat should have produced, or None if it doesn't say.

        Fields are under the seat's own names. They may be intermediate ones, such as a search query.
        """
        expected, named = self.expected, self.feedback and self.feedback.seat
        own = attempt.answer if isinstance(attempt.answer, dict) else {}
        if expected is None or named not in (None, attempt.agent):
            return None
        if not attempt.fields and (attempt.final or not own):
            return expected if attempt.final or named else None
        final = self.answer if isinstance(self.answer, dict) else {}
        if not isinstance(expected, dict):  # a bare value is for the last field
            if not attempt.fields:
                return {list(own)[-1]: expected} if named else None
            expected = {list(final or attempt.fields)[-1]: expected}
        inner = {name: value for name, value in expected.items() if name in own and (named or name not in final)}
        return (
            inner | {attempt.fields[name]: value for name, value in expected.items() if name in attempt.fields} or None
        )

    def expected_calls_of(self, attempt: Attempt) -> list[ToolCall] | None:
        """Return the tool calls that the feedback says one seat should have made, or None if it doesn't say.

        A call belongs to the seat that the feedback names, or else to the one that had the tool.
        """
        given = self.feedback
        if given is None or given.expected_calls is None or given.seat not in (None, attempt.agent):
            return None
        if given.seat or not given.expected_calls:
            return (
                list(given.expected_calls)
                if given.seat or attempt.tool_calls or attempt.tools_offered or attempt.final
                else None
            )
        team = next((run.attempts for run in self.runs if attempt in run.attempts), self.runs[self.chosen].attempts)
        return [call for call in given.expected_calls if _owner(call, team).agent == attempt.agent] or None

    def premises_of(self, attempt: Attempt, prompt: str, *, fixed: bool = False) -> Premises:
        """Return what a seat's answer may have depended on besides the task, as far as its trace shows.

        Args:
            attempt: The seat's attempt.
            prompt: What the seat is told on every task, as in `Seat.description`.
            fixed: Whether to take all of its system prompt for that, even where `prompt` lacks it.
        """
        inputs = [step.input for step in attempt.trace if isinstance(step.input, list)]
        chat = [one for heard in inputs for one in heard if isinstance(one, dict)]
        said = "\n".join((*self.task.earlier, self.task.text, as_text(attempt.input)))
        alone = len(self.runs[self.chosen].attempts) == 1  # in a team, the others speak as users
        told = [attempt.setup.instructions if attempt.setup else "", self.task.instructions, prompt]
        added = [] if fixed else [told[0]]
        for one, after in zip(chat, [*chat[1:], {}], strict=False):
            unanswered = alone and one.get("role") == "user" and after.get("role") != "assistant"
            if one.get("role") in ("system", "developer"):
                told.append(as_text(one.get("content")))
            elif not one.get("injected") and not (unanswered and as_text(one.get("content")) not in said):
                continue
            added.append(as_text(one.get("content")))
        # One date is the day's. Of several, any may be a person's own.
        date = next(iter(dates)) if len(dates := dates_in(told)) == 1 else None
        usual = set(lines_in(prompt))
        lines = [undated(line) if date and date in line else line for line in lines_in(added) if line not in usual]
        known = (entry["usual"] for entry in self.data.get(DataKey.IMPORTED, ()))
        return Premises(date, sorted(set(map(digest, lines)).difference(*known)))  # type: ignore[arg-type]

    def made_expected_calls(self, attempt: Attempt) -> bool | None:
        """Return whether a seat made just the calls expected of it, or None if that isn't known.

        Order doesn't count, and handoffs count only if one is expected.
        """
        visible = attempt.tool_calls or (attempt.trace and attempt.setup and attempt.setup.tools is not None)
        if (wanted := self.expected_calls_of(attempt)) is None or not visible:
            return None
        handoffs = {tool.name for tool in attempt.tools_offered if tool.handoff}
        ignored = set() if any(call.name in handoffs for call in wanted) else handoffs
        return same_calls([call for call in attempt.tool_calls if call.name not in ignored], wanted)


def _owner(call: ToolCall, team: Sequence[Attempt]) -> Attempt:
    """Of the seats that had the tool: one that used it, or else used any tool, or else gave the answer."""

    def claim(attempt: Attempt) -> tuple[bool, ...]:
        used = [one.name for one in attempt.tool_calls]
        return (
            any(tool.name == call.name for tool in attempt.tools_offered),
            call.name in used,
            bool(used),
            attempt.final,
        )

    return max(reversed(team), key=claim)


def with_attempts(episode: Episode, change: Callable[[Attempt], Attempt]) -> Episode:
    runs = tuple(run.model_copy(update={"attempts": tuple(map(change, run.attempts))}) for run in episode.runs)
    return episode.model_copy(update={"runs": runs})
