"""How each member of a team did."""

from coevo_plugins import Attempt, Context, DataKey, Episode, Run, answer_key

PASS = 0.6
"""A score below this is a failure."""
VARIED = 1.0
"""The temperature of a try that should differ from those before it."""
APPROACHES = ("approach_literal", "approach_simple")
"""Prompts that make one agent answer in another way, which chance alone seldom does."""


def failed_check(run: Run) -> bool:
    return run.verified is not None and not run.passed


def reason_of(failed: Run) -> str:
    return (failed.verified and failed.verified.comment) or failed.error or "it failed a check, which gave no reason"


def unreadable(episode: Episode) -> bool:
    """Whether it has no score only because its answer couldn't be read. That may have been right."""
    return episode.score is None and bool(answer_key(episode.expected) and episode.answer) and not episode.comment


async def scoring_calls(ctx: Context) -> int:
    """1 if the scorer seems to call a model, because learning from every recent right answer took a call. Else 0."""
    scored = [one for one in await ctx.episodes(limit=10, real=True) if one.expected is not None]
    return int(len(scored) >= 3 and all(one.learning.calls for one in scored))


def disagreed(episode: Episode) -> bool:
    """Whether members' first answers differed. Differing prose is not disagreement."""
    firsts = {run.profile: run for run in reversed(episode.runs) if run.answers}
    return len({run.key for run in firsts.values()} - {None}) > 1


def outvoted(episode: Episode) -> list[str]:
    """Where a team worked on one run's steps: the profiles that would have taken others."""
    entries = episode.data.get(DataKey.STEPS, ())
    return [str(id) for entry in entries if isinstance(ids := entry["outvoted"], list) for id in ids]


def at_fault(episode: Episode) -> list[Attempt]:
    """The attempts that a lesson from this episode is for: those of the blamed seats, or else the worst scored."""
    if episode.blame:
        return [one for one in episode.runs[episode.chosen].attempts if one.agent in episode.blame.seats]
    tried = [attempt for run in episode.last_runs for attempt in run.attempts]
    worst = min((episode.credits.get(one.profile, 0) for one in tried), default=0)
    return [one for one in tried if episode.credits.get(one.profile, 0) == worst]
