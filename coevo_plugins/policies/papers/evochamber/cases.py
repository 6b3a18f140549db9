"""Which answers to a task are worth reflecting on, and what a member is shown of them."""

from typing import NamedTuple

from coevo_plugins import Attempt, Context, Episode, Exercise, Profile, Run, own_score
from coevo_plugins.policies.common import pace
from coevo_plugins.policies.common.outcomes import at_fault
from coevo_plugins.policies.common.quoting import case, quote, setting


class Try(NamedTuple):
    profile: Profile
    run: Run
    attempt: Attempt
    score: float | None


async def tries(ctx: Context, episode: Episode) -> list[Try]:
    """Each member's first answer, and the one that was given. In a native team, those of the seat at fault."""
    firsts = {run.profile: run for run in reversed(episode.runs) if run.answers}
    faulty, found = {one.agent for one in at_fault(episode)}, []
    for run in (one for one in episode.runs if one in firsts.values() or one.number == episode.chosen):
        own = [one for one in run.attempts if one.agent in ctx.seats and not ctx.seats[one.agent].selects]
        attempt = max(own, key=lambda one: (one.agent in faulty, one.final), default=None)
        if attempt and (profile := ctx.profile(attempt.profile)):
            score = await own_score(ctx, episode, run.answer)
            prose = score is None and run.key is None  # it can't be told from the answer that was given
            found.append(Try(profile, run, attempt, episode.score if prose else score))
    return found


def is_corrected(episode: Episode) -> bool:
    """Whether the feedback says what was wrong, and not only that something was."""
    given = episode.feedback
    return not episode.judge and bool(
        given and (given.comment or (given.expected, given.expected_calls) != (None, None))
    )


def can_retry(ctx: Context, episode: Episode, one: Try) -> bool:
    replayable = one.profile in ctx.leads and ctx.can_replay(episode, one.profile)
    return replayable or Exercise(ctx, episode, one.attempt).possible


def member_case(ctx: Context, episode: Episode, one: Try) -> str:
    """The member's own instructions and tools, then the task, its steps, the answer and the feedback."""
    lines = setting(ctx, one.attempt)
    lines = [*[ctx.prompt("evochamber_member")] * bool(lines), *lines, case(episode, one.run.answer)]
    if (given := episode.runs[episode.chosen]).passed and not one.run.passed:
        lines.append(ctx.prompt("codream_pass", answer=quote(given.answer)))
    return "\n".join(lines)


def is_due(ctx: Context) -> bool:
    """Whether a plugin should write on this occasion, given how its last lessons fared."""
    return pace.is_due(ctx, max((one.number for one in ctx.trials() if one.verdict.outcome != "reject"), default=0))
