"""Keeps a lesson only if the member that failed scores higher with it on that task, and no lower on its successes."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import Field

from coevo_plugins import (
    Briefing,
    Candidate,
    Context,
    Draw,
    Episode,
    Exercise,
    Insight,
    Pair,
    Plugin,
    Profile,
    Verdict,
    hookimpl,
    own_score,
)
from coevo_plugins.gates import SequentialGate, figures
from coevo_plugins.policies.common.outcomes import VARIED
from coevo_plugins.policies.papers.evochamber.codream import WEAKEST


@dataclass(frozen=True)
class _Retries:
    """Both sides of a pair are run afresh, since any second try may be luckier than the first."""

    episode: Episode
    retries: int
    successes: int

    async def cost(self, ctx: Context, candidate: Candidate) -> int | None:
        return 2 * self.episode.runs[0].usage.calls if _is_ours(candidate) else None

    async def observe(self, ctx: Context, candidate: Candidate) -> AsyncIterator[Pair]:
        """Its own task comes first, where most lessons fall. Repeats are sampled, or they would add nothing."""
        own, (lesson,) = self.episode, candidate.insights
        if (member := ctx.profile(str(lesson.data[WEAKEST]))) is None:
            return
        past = [one for one in await ctx.episodes(type=own.task.type) if one.id != own.id and one.score == 1]
        tests = [(one, None) for one in (own, *past[: self.successes])] + [(own, VARIED)] * 2 * (self.retries - 1)
        for episode, temperature in tests:
            sides = (partial(_amended, lesson=one, temperature=temperature) for one in (None, lesson))
            before, after = [await _score(ctx, episode, member, amend) for amend in sides]
            if before is not None and after is not None:
                yield Pair(episode=episode.number, before=before, after=after, how="retries")
            elif episode is own:
                return


class Verification(Plugin):
    name = "verification"
    retries: int = Field(default=3, ge=1)
    """How many retries, the first among them, must score higher with the lesson than without it. None may score lower,
    and fewer than this may tie, as a weak model's samples often do. The paper has one, which a useless lesson passes up
    to a quarter of the time. With three, that is at most 5%.
    """
    successes: int = Field(default=2, ge=0)
    """How many of the latest successes it must not spoil. They are tried between the first retry and the second."""

    @hookimpl
    def coevo_register_experiments(self, episode: Episode | None) -> list[_Retries]:
        return [_Retries(episode, self.retries, self.successes)] if episode else []

    @hookimpl
    def coevo_choose_gate(self, candidate: Candidate) -> "Verification | None":
        return self if _is_ours(candidate) else None

    def decide(self, candidate: Candidate, seen: Sequence[Pair | Draw]) -> Verdict:
        """The paper's rule, with the default gate's figures. That gate decides a kept lesson whose scores then fall."""
        usual, pairs = SequentialGate().decide(candidate, seen), [one for one in seen if isinstance(one, Pair)]
        if len(pairs) < len(seen):
            return usual
        own = [one.after > one.before for one in pairs if one.episode == pairs[0].episode]
        failed = own[:1] == [False] or own.count(False) >= self.retries or any(one.after < one.before for one in pairs)
        outcome = "reject" if failed else "accept" if sum(own) >= self.retries else "continue"
        reason = figures(pairs) or "no retry could be scored"
        return usual.model_copy(update={"outcome": outcome, "reason": reason, "chance": 0})


def _is_ours(candidate: Candidate) -> bool:
    return any(WEAKEST in one.data for one in candidate.insights)


def _amended(usual: Briefing, lesson: Insight | None, temperature: float | None) -> Briefing:
    lessons = [*(one for one in usual.lessons if one.id not in lesson.replaces), lesson] if lesson else usual.lessons
    return usual.model_copy(update={"lessons": lessons, "temperature": temperature})


async def _score(
    ctx: Context, episode: Episode, member: Profile, amend: Callable[[Briefing], Briefing]
) -> float | None:
    """An agent that can't be run again has its recorded step asked again."""
    by_calls = episode.feedback and episode.feedback.expected_calls is not None
    if ctx.can_replay(episode, member) and member in ctx.leads and not by_calls:
        return await own_score(ctx, episode, (await ctx.replay(episode, member, amend)).answer)
    exercises = (Exercise(ctx, episode, one) for one in episode.attempts if one.agent == member.agent)
    exercise = next((one for one in exercises if one.possible), None)
    return (await exercise.take(amend)).score if exercise else None
