"""Blame: finding the seat of a team whose mistake caused a bad outcome."""

from collections.abc import Sequence

from pydantic import BaseModel, JsonValue

from coevo_plugins import (
    Attempt,
    Blame,
    Context,
    Episode,
    Exercise,
    ModelError,
    Plugin,
    as_text,
    field_score,
    hookimpl,
    uses_tools,
)
from coevo_plugins.policies.common import grounding
from coevo_plugins.policies.common.outcomes import PASS, unreadable
from coevo_plugins.policies.common.quoting import case, quote, setting

_FIRST_READINGS = 10
_LESSON_RUNS = 12  # about what it takes to write a lesson and test it


class _Reading(BaseModel):
    seat: str
    reason: str = ""
    should_have_said: JsonValue = None


class Blaming(Plugin):
    """Blames the owner of a corrected tool call or field if there is one, and otherwise asks a model to read the trace.

    A model's reading is a guess, so it is checked by rehearsal where the right answer is known.

    After ten such calls, the model is asked only if the feedback has a comment, or the budget would still have room for
    a rule.
    """

    name = "blame"
    ask_model: bool = True
    """Whether to spend a model call on reading the trace, where the feedback doesn't show who was at fault."""

    @hookimpl
    async def coevo_assign_blame(self, ctx: Context, episode: Episode) -> Blame | None:
        team = [one for one in episode.runs[episode.chosen].attempts if one.agent in ctx.seats]
        team = [one for one in team if not ctx.seats[one.agent].selects]
        if len(team) < 2 or all(ctx.seats[one.agent].places for one in team) or not _went_badly(episode):
            return None
        if found := _by_scorer(episode, team) or _by_calls(episode, team) or await _by_fields(ctx, episode, team):
            return found
        answered = [one for one in team if one.final and episode.expected is not None]
        if self.ask_model and team[0] not in answered and (found := await _by_reading(ctx, episode, team)):
            return found
        return _blame(answered, "it gave the answer that was corrected")


def _went_badly(episode: Episode) -> bool:
    """Any score below 1 is bad if it comes with a comment or a correction."""
    given = episode.feedback
    told = episode.seat_scores or (given and (given.comment or given.rules or given.expected is not None))
    return not unreadable(episode) if episode.score is None else episode.score < (1 if told else PASS)


def _blame(attempts: Sequence[Attempt], reason: str) -> Blame | None:
    return Blame(seats=tuple(one.agent for one in attempts), reason=reason) if attempts else None


def _by_scorer(episode: Episode, team: list[Attempt]) -> Blame | None:
    scores = {seat: own.value for seat, own in episode.seat_scores.items() if own.value is not None}
    if len(set(scores.values())) < 2:
        return None
    return _blame([one for one in team if scores.get(one.agent, 1) < max(scores.values())], "the scorer marked it down")


def _by_calls(episode: Episode, team: list[Attempt]) -> Blame | None:
    owners = [one for one in team if episode.expected_calls_of(one) is not None]
    return _blame([one for one in owners if not episode.made_expected_calls(one)], "its tool calls were corrected")


async def _by_fields(ctx: Context, episode: Episode, team: list[Attempt]) -> Blame | None:
    corrected = [(one, right) for one in team if (right := episode.expected_of(one)) is not None]
    wrong = [(one, right) for one, right in corrected if field_score(one, right) != 1]
    # A wrong step explains a wrong answer after it.
    if steps := [one for one, _ in wrong if not one.final]:
        return _blame(steps, "its output was corrected")
    for attempt, right in wrong:
        if found := await _lost_on_the_way(ctx, episode, team[: team.index(attempt) + 1], right):
            return found
    return _blame([one for one, _ in wrong if one.fields], "it wrote the field that was corrected")


async def _lost_on_the_way(ctx: Context, episode: Episode, chain: list[Attempt], right: JsonValue) -> Blame | None:
    """Where answers are looked up, the last seat can't give one that never reached it."""
    *before, last = chain
    fetched = [at for at, one in enumerate(chain) if _looked_up(episode, one)]
    if not before or not fetched or uses_tools(last) or grounding.holds(grounding.seen_by(last), right):
        return None
    if await grounding.is_label(ctx, episode, last, right):
        return None
    if had := [one for one in before if grounding.holds(grounding.seen_by(one), right)]:
        dropped = [one for one in had[-1:] if not grounding.holds(one.answer, right)]
        return _blame(dropped, "the right answer was in what it read, and not in what it passed on")
    if not isinstance(last.input, dict):
        return None  # in a chat, a tool may do anything, and the answer needn't come from it
    searcher = fetched[0] if chain[fetched[0]].tool_calls else fetched[0] - 1
    return _blame(before[searcher : searcher + 1] if searcher >= 0 else [], "its search didn't find the right answer")


def _looked_up(episode: Episode, attempt: Attempt) -> bool:
    handoffs = {tool.name for tool in attempt.tools_offered if tool.handoff}
    given_context = isinstance(attempt.input, dict) and grounding.has_context(episode, attempt)
    return given_context or any(call.name not in handoffs for call in attempt.tool_calls)


async def _by_reading(ctx: Context, episode: Episode, team: list[Attempt]) -> Blame | None:
    # A reading for every failure could use up the budget, and then no lesson would ever be written.
    done = ctx.state.get("readings", 0)
    spare = 0 if episode.staff_comment or done < _FIRST_READINGS else _LESSON_RUNS * episode.runs[0].usage.calls
    if not ctx.has_model or not await ctx.can_afford(1 + spare):
        return None
    ctx.state.add("readings", shared=True)
    seats = "\n\n".join("\n".join([f"Agent {quote(one.agent)}", *setting(ctx, one)]) for one in team)
    names = ", ".join(one.agent for one in team)
    try:
        read = await ctx.ask_json(
            ctx.prompt("blame", seats=seats, case=case(episode, episode.answer), names=names), _Reading
        )
        suspect = next((one for one in team if read and read.seat in (one.agent, one.agent.rpartition("/")[2])), None)
        if read is None or suspect is None:
            return None
        confirmed = await _confirm(ctx, episode, team, suspect, read.should_have_said)
    except ModelError as error:  # the score and the correction needn't wait for the model to come back
        ctx.note(f"no seat was blamed, because the model failed: {error}")
        return None
    if confirmed is False:
        ctx.note(
            f"a model blamed {suspect.agent}, but the answer was still wrong in a rehearsal with its output corrected"
        )
        return None
    how = "confirmed by rehearsal" if confirmed else "not confirmed"
    said = f", and said {quote(read.reason, 300)}" if read.reason else ""
    return _blame([suspect], f"a model read the trace ({how}){said}")


async def _confirm(
    ctx: Context, episode: Episode, team: list[Attempt], suspect: Attempt, better: JsonValue
) -> bool | None:
    """Whether the answer comes out right once the suspect's output is corrected. None if that can't be tried."""
    last = next((one for one in reversed(team) if one.final), suspect)
    old, new = as_text(suspect.answer), as_text(better)
    if last is suspect or not old or not new or uses_tools(suspect):
        return None
    trace = tuple(step.model_copy(update={"input": _replaced(step.input, old, new)}) for step in last.trace)
    exercise = Exercise(ctx, episode, last.model_copy(update={"trace": trace}))
    if trace == last.trace or not exercise.possible or not await ctx.can_afford(exercise.steps):
        return None
    score = (await exercise.take(None)).score
    if score in (1, None):
        return True if score else None
    # A seat in between may have repeated the mistake, and then the rehearsal proves nothing.
    return False if team.index(last) - team.index(suspect) == 1 else None


def _replaced(value: JsonValue, old: str, new: str) -> JsonValue:
    if isinstance(value, dict):
        return {name: _replaced(part, old, new) for name, part in value.items()}
    if isinstance(value, list):
        return [_replaced(part, old, new) for part in value]
    return new if isinstance(value, str) and value.strip() == old else value
