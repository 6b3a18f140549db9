"""Scoring a seat on a past task by rehearsal, where the right step is known."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from coevo_plugins.engine.experiments.grading import (
    agrees,
    field_score,
    handoff_names,
    own_score,
    right_calls,
    uses_tools,
)
from coevo_plugins.engine.work.context import Context
from coevo_plugins.records.answers import answer_key
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.routing import named_in
from coevo_plugins.records.run import Attempt
from coevo_plugins.records.trace import ToolCall, TraceStep

Simulator = Callable[[ToolCall], Awaitable[str | None]]

_SPARE_STEPS = 2  # a changed briefing may take a few more steps to reach its reply


class Rehearsed(NamedTuple):
    score: float | None
    simulated: bool


class Exercise:
    """One seat's part in a rated episode, as a test that can be taken again with another briefing.

    `stand_in` is an attempt of another seat, which then takes the test, with its own instructions and tools.
    """

    def __init__(self, ctx: Context, episode: Episode, attempt: Attempt, stand_in: Attempt | None = None) -> None:
        self.episode, self.attempt, self._ctx = episode, attempt, ctx
        own = {name: getattr(stand_in, name) for name in ("agent", "profile", "setup")} if stand_in else {}
        self._asked = attempt.model_copy(update=own)
        self.calls = right_calls(episode, attempt)
        self._rated_only = episode.expected_calls_of(attempt) is None
        good = episode.credits.get(attempt.profile) == 1 and not uses_tools(attempt)
        self._output = episode.expected_of(attempt) or (attempt.answer if good else None)
        self._verified = episode.by_verifier and ctx.has_verifier and attempt.final
        self._speaker = _right_choice(episode, attempt)
        turns = [at for at, step in enumerate(attempt.trace) if at == 0 or step.input is not None] or [0]
        acting = [at for at, step in enumerate(attempt.trace) if step.tool_calls and self.calls is not None]
        self._start = max(at for at in turns if not acting or at <= acting[0])
        self._start = 0 if self._speaker and self.calls is None else self._start
        self._one_turn = not any(self._start < at <= acting[-1] for at in turns) if acting else True

    @property
    def possible(self) -> bool:
        """Whether the right step is known, and the seat can be asked it again."""
        known = self.calls is not None or self._speaker is not None or answer_key(self._output) is not None
        return (known or self._verified) and self._one_turn and self._ctx.can_rehearse(self.episode, self._asked)

    @property
    def steps(self) -> int:
        """The most model calls that one try takes."""
        if self.calls is not None:
            return max(1, len(self.calls))
        if self._speaker:
            return 1
        return len(self.attempt.trace) - self._start + _SPARE_STEPS if uses_tools(self.attempt) else 1

    async def as_served(self) -> float | None:
        """The recorded steps, measured just as a rehearsal is."""
        if self.calls is not None:
            return self._call_score(self.attempt.trace[self._start :][: self.steps], cut_short=False)
        if self._speaker:
            return float(self.attempt.chose == self._speaker)
        return await self._output_score(self.attempt.answer)

    async def take(self, amend: Callable[[Briefing], Briefing] | None, simulate: Simulator | None = None) -> Rehearsed:
        """Rehearse it with the briefing that `amend` makes of the usual one, and return its `score`."""
        done = await self._ctx.rehearse(
            self.episode, self._asked, amend, start=self._start, steps=self.steps, simulate=simulate
        )
        if self.calls is not None:
            cut_short = not done.finished and len(done.trace) < self.steps
            return Rehearsed(self._call_score(done.trace, cut_short), done.simulated)
        if self._speaker:
            return Rehearsed(float(named_in(done.trace[0], self._ctx.seats) == self._speaker), False)
        return Rehearsed(await self._output_score(done.output) if done.finished else None, done.simulated)

    def _call_score(self, trace: Sequence[TraceStep], cut_short: bool) -> float:
        """A rehearsal that the recording can't carry further is right if all its calls so far are."""
        left = list(self.calls or ())
        handoffs = handoff_names(self.attempt)
        ignored = set() if any(call.name in handoffs for call in left) else handoffs
        made = [call for step in trace for call in step.tool_calls if call.name not in ignored]
        for call in made:
            if (found := next((one for one in left if agrees(call, one, loosely=self._rated_only)), None)) is None:
                return 0.0
            left.remove(found)
        return float(not left or (cut_short and bool(made)))

    async def _output_score(self, output: JsonValue) -> float | None:
        episode, attempt = self.episode, self.attempt
        if not self._verified and (not attempt.final or episode.expected_of(attempt) is None):
            right = self._output
            if isinstance(right, dict):  # reasoning may differ freely
                right = {name: value for name, value in right.items() if name != "reasoning"}
            return field_score(attempt.model_copy(update={"answer": output}), right)
        if attempt.fields and isinstance(output, dict):
            own = {name: output.get(its) for name, its in attempt.fields.items()}
            output = episode.answer | own if isinstance(episode.answer, dict) else next(iter(own.values()))
        return await own_score(self._ctx, episode.model_copy(update={"score": None}), output)


def _right_choice(episode: Episode, attempt: Attempt) -> str | None:
    """Whom a seat should have chosen first. It is known only where that was its first step, and one member worked."""
    if attempt.chose is None or len(episode.workers) != 1 or not attempt.trace:
        return None
    if named_in(attempt.trace[0], episode.pool) != attempt.chose:
        return None
    if episode.feedback and episode.feedback.speaker:
        return episode.feedback.speaker
    return attempt.chose if episode.credits.get(attempt.profile) == 1 else None
