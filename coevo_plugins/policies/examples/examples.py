"""Examples: successes and corrections, shared at once and at no model cost."""

import hashlib
import re
from typing import NamedTuple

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
    ToolCall,
    answer_key,
    as_text,
    hookimpl,
    right_calls,
    uses_tools,
    word_count,
)
from coevo_plugins.policies.common import grounding
from coevo_plugins.policies.common.actions import showable
from coevo_plugins.policies.common.inputs import same_input
from coevo_plugins.policies.common.outcomes import outvoted
from coevo_plugins.policies.examples.follow_ups import with_background

_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*")
_WORKING_WORDS, _WORKING_NUMBERS = 20, 3
_ENOUGH = 3
_UNDATED = "undated_instructions"
_GOOD, _CORRECTED = "it was answered well", "it was corrected"
_SHORTENED = 0.8  # of max_chars, so that three examples fit a briefing
_SUCCESS = 0.8  # the least score with which a seat's own work becomes an example


class _Shown(NamedTuple):
    output: JsonValue
    calls: list[ToolCall]
    why: str


class Examples(Plugin):
    """Turns successes and corrections into few-shot examples, with no model call.

    It skips oversized tasks, and a bare correction of an answer that showed its working, which would teach the agent to
    skip that. An agent with tools gets its calls as examples, and its answers only under `with_tools`.
    """

    name = "examples"
    max_chars: int = Field(default=3000, ge=1)
    """Retrieved context is shortened to fit this. A task that is longer by itself gives no example."""
    with_tools: bool = False
    """Whether an agent with tools is shown old answers too. It may then repeat an old price, and skip the look-up."""
    from_customers: bool = True
    """Whether a customer's good rating gives an example in that customer's scope. Their correction never does."""

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        best: dict[str, tuple[Attempt, _Shown]] = {}
        # One example for each kind of seat: a success if any member had one, else a correction.
        attempts = [attempt for run in episode.last_runs for attempt in run.attempts if attempt.agent in ctx.seats]
        for attempt in sorted(attempts, key=lambda attempt: -_credit(episode, attempt)):
            if (signature := ctx.seats[attempt.agent].signature) not in best and (
                shown := await self._shown(ctx, episode, attempt)
            ):
                best[signature] = attempt, shown
        made = [await self._example(ctx, episode, signature, *found) for signature, found in best.items()]
        return [example for example in made if example]

    @hookimpl
    def coevo_rank_insights(self, ctx: Context, task: Task, profile: Profile, insights: list[Insight]) -> list[Insight]:
        others = [insight for insight in insights if insight.kind != "example"]
        insights = [one for one in insights if self._suits(ctx, task, profile, one)]
        insights = _without_clashes(insights)
        # Labelled history has no instructions, and counts as this job. An example without any only fills spare places.
        job, signature = job_of(task).get("instructions"), ctx.seats[profile.agent].signature
        insights = [one for one in insights if one.kind == "example" and _holds_under(one, task, job)]
        same = [one for one in insights if not job or "instructions" in one.data or one.signature != signature]
        spare = [one for one in insights if one not in same] if len(same) < _ENOUGH else []
        return others + same + spare

    async def solved(self, ctx: Context, episode: Episode, attempt: Attempt) -> Insight | None:
        """An attempt as it should have gone, for a check to be added to. That stands in for any working."""
        shown = await self._shown(ctx, episode, attempt, checked=True)
        return shown and await self._example(ctx, episode, ctx.seats[attempt.agent].signature, attempt, shown)

    def _suits(self, ctx: Context, task: Task, profile: Profile, example: Insight) -> bool:
        if example.origin.customer and example.evidence.vetting == _CORRECTED:
            return False  # an older store may hold one
        has_tools = ctx.seats[profile.agent].tools or bool(task.tools)
        if not example.tool_calls:
            return self.with_tools or not has_tools
        if task.tools is not None:
            return {call.name for call in example.tool_calls} <= {tool.name for tool in task.tools}
        return has_tools or (example.held_by(profile) and example.signature == ctx.seats[profile.agent].signature)

    async def _shown(self, ctx: Context, episode: Episode, attempt: Attempt, checked: bool = False) -> _Shown | None:
        """What an example of this attempt would show: its tool calls if it has tools, and otherwise its answer."""
        if episode.from_customer and (episode.task.scope is None or not self.from_customers):
            return None
        if (
            episode.from_customer
            and (given := episode.feedback)
            and (given.expected, given.expected_calls) != (None, None)
        ):
            return None  # or they could write what their agent says, and does
        if ctx.seats[attempt.agent].selects or (attempt.chose and not attempt.tool_calls):
            return None  # it is shown routes instead
        good = _credit(episode, attempt) >= _SUCCESS
        if episode.blame and attempt.agent not in episode.blame.seats and not good:
            return None  # a correction is for the seat at fault
        corrected = episode.expected_calls_of(attempt) is not None
        wanted = corrected or (good and not self.with_tools)
        calls = right_calls(episode, attempt, 0) if wanted else None
        # A correction is shown whole, since what it adds may come last.
        if calls := calls if corrected else showable(calls or (), attempt, [episode.task.query, attempt.input]):
            return _Shown(None, calls, _CORRECTED if corrected and not episode.made_expected_calls(attempt) else _GOOD)
        # A seat that speaks after a tool has its result in its input. Only a correction is worth showing that again.
        relays = attempt.tools and not isinstance(attempt.input, dict)
        told = attempt.input is not None and not good and episode.expected_of(attempt) is not None
        acts = uses_tools(attempt) or ctx.seats[attempt.agent].tools or (relays and not told)
        if acts and not self.with_tools:
            if corrected or (episode.expected_of(attempt) is not None and not good):
                ctx.note(
                    f"{attempt.agent} has tools, so only tool calls become its examples. Give the calls or the handoff "
                    "that it should have made as expected_calls=, or else give a rule=",
                    skipped="tools",
                )
            return None
        if (found := self._output(ctx, episode, attempt, checked)) is None:
            return None
        if found[1] == _CORRECTED and await _unsupported(ctx, episode, attempt, found[0]):
            ctx.note("a correction is no example if its context doesn't hold the right answer", skipped="unsupported")
            return None
        return _Shown(found[0], [], found[1])

    def _output(self, ctx: Context, episode: Episode, attempt: Attempt, checked: bool) -> tuple[JsonValue, str] | None:
        right = episode.expected_of(attempt)
        credit = _credit(episode, attempt)
        # Partial credit means that some field is wrong, which the correction fixes.
        if attempt.answer not in (None, "") and credit >= (_SUCCESS if right is None else 1):
            if isinstance(attempt.answer, dict) and isinstance(right, dict):
                return attempt.answer | right, _GOOD
            bare = isinstance(attempt.answer, str) and len(attempt.answer) <= len(as_text(right)) + 4
            same = bare and answer_key(attempt.answer) == answer_key(right)
            return right if same else attempt.answer, _GOOD  # in the house's own spelling
        if right is not None and attempt.final and not attempt.fields and not _same_shape(attempt.answer, right):
            ctx.note("a correction of a structured answer is an example only if it has every field", skipped="partial")
            return None
        if not checked and _worked(attempt.answer, right) and len(as_text(right)) < len(as_text(attempt.answer)) / 4:
            return None  # a bare result would teach it to skip the working
        # A correction stands alone, without the reasoning that led somewhere else.
        return None if right is None else (right, _CORRECTED)

    async def _example(
        self, ctx: Context, episode: Episode, signature: str, attempt: Attempt, shown: _Shown
    ) -> Insight | None:
        task = episode.task
        given: JsonValue = task.text if attempt.input is None else attempt.input
        data = attempt.data
        if len(shown.calls) > 1 and [len(step.tool_calls) > 1 for step in attempt.trace if step.tool_calls] == [True]:
            data = data | {DataKey.PARALLEL: True}  # as the seat makes them itself
        answer: JsonValue = [call.arguments for call in shown.calls] or shown.output
        if not task.text.strip() or attempt.data.get(DataKey.MEDIA):
            ctx.note("a task that text alone can't show is no example", skipped="media")
            return None
        room = int(_SHORTENED * self.max_chars) - len(as_text(answer))
        if len(as_text(given)) + len(as_text(answer)) > self.max_chars and len(task.text) < room:
            given = grounding.shorten_context(given, room, task.text, answer)
            data = {name: grounding.shorten_context(part, room, task.text, answer) for name, part in data.items()}
        if (size := len(as_text(given)) + len(as_text(answer))) > self.max_chars:
            ctx.note(f"an example of {size} characters was skipped: the limit is {self.max_chars}", skipped="oversized")
            return None
        seat = ctx.seats[attempt.agent]
        peers = [one for one in ctx.seats.values() if one.signature == signature]
        # Peers differ in their prompts. Where a seat's own isn't known, additions to it can't be told from that.
        told = attempt.setup.instructions if attempt.setup else ""
        fixed = len(peers) > 1 and not (seat.description and seat.description.splitlines()[-1] in told)
        date, lines = episode.premises_of(attempt, seat.description, fixed=fixed)
        if date and date in seat.description and not _NUMBER.search(as_text(answer)):
            date = None  # it may be the prompt's own date, and the answer shows no sign of it
        if task.earlier or date:
            given, data = with_background(ctx, task, attempt, date, given, data)
        data = data | ({DataKey.CONTEXT: [*lines]} if lines else {})
        if date and date in (task.instructions or ""):
            data = data | {_UNDATED: _undated(task)}
        holders = [s.name for s in peers if not shown.calls or s.tools or task.tools or s.name == attempt.agent]
        nearest = await ctx.search(task.topic, kind="example", holders=holders, signature=signature)
        example = Insight(
            kind="example",
            text=task.topic,
            type=task.type,
            signature=signature,
            input=given,
            output=shown.output,
            tool_calls=tuple(shown.calls),
            data=data | job_of(task),
            holders=tuple(holders),
            origin=Origin(profile=None if shown.why == _CORRECTED or attempt.recalled else attempt.profile),
            evidence=Evidence(vetting=shown.why),
        )
        olds = [
            old
            for old, _ in nearest
            if _same_task(old, given, task, signature)
            and old.ids(DataKey.CONTEXT) in ([], lines)
            and (task.discovered or old.type in (None, task.type))
        ]
        # A worked example that still has the right answer is worth more than a bare one.
        replaced = [old.id for old in olds if not old.check or old.answer != example.answer]
        wider = [old for old in olds if old.scope != task.scope and old.answer != example.answer]
        # The engine then holds it for approval.
        against: JsonValue = [old.id for old in wider if old.protected and episode.rated and not episode.from_customer]
        data = example.data | ({DataKey.RIVALS: against} if against else {})
        return example.model_copy(update={"replaces": tuple(replaced), "data": data})


def _credit(episode: Episode, attempt: Attempt) -> float:
    if episode.by_verifier:  # nine tests of ten are no pass
        return float(any(run.passed and attempt in run.attempts for run in episode.runs))
    by_others = attempt.recalled or attempt.profile in outvoted(episode)
    return (episode.score or 0) if by_others else episode.credits.get(attempt.profile, 0)


def _without_clashes(insights: list[Insight]) -> list[Insight]:
    """Of a scope's example and a shared one of the same task, only one is shown: the scope's, unless it ranks lower."""
    examples, losers = [one for one in insights if one.kind == "example"], set()
    for own in (one for one in examples if one.scope):
        for shared in (one for one in examples if not one.scope and same_input(one.input, own.input)):
            outranked = shared.protected or (own.origin.customer and not shared.origin.judge)
            losers.add(own.id if outranked and not own.protected and shared.id not in own.rivals else shared.id)
    return [one for one in insights if one.id not in losers]


def _same_task(example: Insight, given: JsonValue, task: Task, signature: str) -> bool:
    """An example from labelled history may have the task as text, where the seat takes fields."""
    return same_input(example.input, given) or (example.signature != signature and same_input(example.text, task.topic))


async def _unsupported(ctx: Context, episode: Episode, attempt: Attempt, right: JsonValue) -> bool:
    """A right answer beside context that lacks it would teach the model to make things up."""
    if not grounding.has_context(episode, attempt) or grounding.holds(grounding.seen_by(attempt), right):
        return False
    return not await grounding.is_label(ctx, episode, attempt, right)


def _worked(answer: JsonValue, right: JsonValue) -> bool:
    """Whether an answer reasons its way to a result, as against merely being wordy."""
    if not isinstance(answer, str) or word_count(answer) <= _WORKING_WORDS:
        return False
    sums = _NUMBER.fullmatch(as_text(right)) and len(_NUMBER.findall(answer)) >= _WORKING_NUMBERS
    ends_bare = word_count(re.split(r"[.!?:\n\u3002]", answer.strip(" .!*\n\u3002"))[-1]) <= word_count(as_text(right))
    return bool(answer_key(answer) or "=" in answer or sums or ends_bare)


def _same_shape(answer: JsonValue, right: JsonValue) -> bool:
    return not isinstance(answer, dict) or (isinstance(right, dict) and answer.keys() <= right.keys())


def job_of(task: Task) -> dict[str, JsonValue]:
    """What an example's `data` holds, to say what its task had in its prompt beside the agent's own."""
    job: dict[str, JsonValue] = {"instructions": _digest(task.instructions)} if task.instructions else {}
    return job | ({"job_context": task.context} if task.context else {})


def _holds_under(example: Insight, task: Task, job: JsonValue) -> bool:
    """An answer under other instructions was to another question, unless they differ only in the date that it shows."""
    return example.data.get("instructions", job) == job or example.data.get(_UNDATED) == _undated(task)


def _undated(task: Task) -> str:
    return _digest(re.sub(r"\d+", "0", task.instructions or ""))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
