"""Examples: successes and corrections, shared at once and at no model cost."""

import hashlib
import re

from pydantic import Field, JsonValue

from coevo_plugins import (
    Attempt,
    Context,
    DataKey,
    Episode,
    Evidence,
    Insight,
    Origin,
    Plugin,
    Profile,
    Task,
    answer_key,
    as_text,
    hookimpl,
)
from coevo_plugins.policies.common.outcomes import own_fields

_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*")
_WORKING_WORDS, _WORKING_NUMBERS = 20, 3
_ENOUGH = 3
_CORRECTED = "it was corrected"


class Examples(Plugin):
    name = "examples"
    success: float = Field(default=0.8, ge=0, le=1)
    max_chars: int = Field(default=3000, ge=1)
    with_tools: bool = False
    """An old answer shown to a tool agent replays last week's price in place of a fresh look-up."""

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        task = episode.task
        if task.earlier:
            ctx.note("a follow-up is no example. If the tasks are independent, reset the agent between them")
            return []
        best: dict[str, tuple[Attempt, JsonValue, str]] = {}
        # One example for each kind of seat: a success if any member had one, else a correction.
        attempts = [attempt for run in episode.last_runs for attempt in run.attempts if attempt.agent in ctx.seats]
        for attempt in sorted(attempts, key=lambda attempt: -episode.credits.get(attempt.profile, 0)):
            if (self.with_tools or not attempt.tools) and (shown := self._output(ctx, episode, attempt)):
                best.setdefault(ctx.seats[attempt.agent].signature, (attempt, *shown))
        made = [await self._example(ctx, episode, signature, *found) for signature, found in best.items()]
        return [example for example in made if example]

    @hookimpl
    def coevo_rank_insights(self, ctx: Context, task: Task, profile: Profile, insights: list[Insight]) -> list[Insight]:
        others = [insight for insight in insights if insight.kind != "example"]
        if ctx.seats[profile.agent].tools and not self.with_tools:
            return others
        # A task with other instructions was another job, however alike it reads. It only fills spare places.
        job = _job(task).items()
        same = [one for one in insights if one.kind == "example" and job <= one.data.items()]
        spare = [one for one in insights if one.kind == "example" and one not in same] if len(same) < _ENOUGH else []
        return others + same + spare

    def _output(self, ctx: Context, episode: Episode, attempt: Attempt) -> tuple[JsonValue, str] | None:
        right = episode.expected if attempt.final else None
        if right is not None and attempt.fields:
            right = own_fields(episode, attempt) or None
        credit = episode.credits.get(attempt.profile, 0)
        # Partial credit means that some field is wrong, which the correction mends.
        if attempt.answer not in (None, "") and credit >= (self.success if right is None else 1):
            if isinstance(attempt.answer, dict) and isinstance(right, dict):
                return attempt.answer | right, "it was answered well"
            bare = isinstance(attempt.answer, str) and len(attempt.answer) <= len(as_text(right)) + 4
            same = bare and answer_key(attempt.answer) == answer_key(right)
            return right if same else attempt.answer, "it was answered well"  # in the house's own spelling
        if right is not None and not attempt.fields and not _same_shape(attempt.answer, right):
            ctx.note("a correction of a structured answer is an example only if it has every field", skipped="partial")
            return None
        if _worked(attempt.answer, right) and len(as_text(right)) < len(as_text(attempt.answer)) / 4:
            return None  # a bare result would teach it to skip the working
        # A correction stands alone, without the reasoning that led somewhere else.
        return None if right is None else (right, _CORRECTED)

    async def _example(
        self, ctx: Context, episode: Episode, signature: str, attempt: Attempt, output: JsonValue, why: str
    ) -> Insight | None:
        task = episode.task
        given = task.text if attempt.input is None else attempt.input
        if not task.text.strip() or attempt.data.get(DataKey.MEDIA):
            ctx.note("a task that text alone can't show is no example", skipped="media")
            return None
        if (size := len(as_text(given)) + len(as_text(output))) > self.max_chars:
            ctx.note(f"an example of {size} characters was skipped: the limit is {self.max_chars}", skipped="oversized")
            return None
        holders = [name for name, seat in ctx.seats.items() if seat.signature == signature]
        nearest = await ctx.search(task.text, kind="example", holders=holders, signature=signature)
        return Insight(
            kind="example",
            text=task.text,
            type=task.type,
            signature=signature,
            input=given,
            output=output,
            data=attempt.data | _job(task),
            holders=tuple(holders),
            origin=Origin(profile=None if why == _CORRECTED else attempt.profile),
            evidence=Evidence(vetting=why),
            replaces=tuple(
                old.id for old, _ in nearest if old.input == given and (task.discovered or old.type == task.type)
            ),
        )


def _worked(answer: JsonValue, right: JsonValue) -> bool:
    """Whether an answer reasons its way to a result, as against merely being wordy."""
    if not isinstance(answer, str) or len(answer.split()) <= _WORKING_WORDS:
        return False
    sums = _NUMBER.fullmatch(as_text(right)) and len(_NUMBER.findall(answer)) >= _WORKING_NUMBERS
    return bool(answer_key(answer) or "=" in answer or sums)


def _same_shape(answer: JsonValue, right: JsonValue) -> bool:
    return not isinstance(answer, dict) or (isinstance(right, dict) and answer.keys() <= right.keys())


def _job(task: Task) -> dict[str, JsonValue]:
    return {"instructions": hashlib.sha256(task.instructions.encode()).hexdigest()[:12]} if task.instructions else {}
