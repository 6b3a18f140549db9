"""Keeps a CoDream lesson only if the weakest member scores higher when it retries the task with that lesson."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from pydantic import Field

from coevo_plugins import (
    Briefing,
    Candidate,
    Context,
    Draw,
    Episode,
    Insight,
    Pair,
    Plugin,
    Verdict,
    hookimpl,
    own_score,
)
from coevo_plugins.gates import SequentialGate, figures
from coevo_plugins.policies.common.outcomes import answers
from coevo_plugins.policies.papers.evochamber.codream import CoDream

WEAKEST = "weakest"
"""A key of a lesson's `data`: the id of the member that it is tested on."""


@dataclass(frozen=True)
class _Retries:
    """An experiment on the lesson's own task. Both sides are run afresh, since any second try may be luckier."""

    episode: Episode
    count: int

    async def cost(self, ctx: Context, candidate: Candidate) -> int | None:
        return 2 * self.episode.runs[0].usage.calls if any(WEAKEST in one.data for one in candidate.insights) else None

    async def observe(self, ctx: Context, candidate: Candidate) -> AsyncIterator[Pair]:
        episode, (lesson,) = self.episode, candidate.insights

        def with_it(usual: Briefing) -> Briefing:
            others = [one for one in usual.lessons if one.id not in lesson.replaces]
            return usual.model_copy(update={"lessons": [lesson, *others]})

        member = ctx.profile(str(lesson.data[WEAKEST]))
        for _ in range(self.count):
            if member is None:
                return
            before, after = [
                await own_score(ctx, episode, (await ctx.replay(episode, member, amend)).answer)
                for amend in (None, with_it)
            ]
            if before is None or after is None:
                return
            yield Pair(episode=episode.number, before=before, after=after, how="retries")


class Verification(Plugin):
    name = "verification"
    retries: int = Field(default=3, ge=1)
    """How many retries in a row must score higher with the lesson than without it. The paper has one, which a useless
    lesson passes up to a quarter of the time.
    """

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, episode: Episode, insight: Insight) -> str | Insight | None:
        if insight.origin.plugin != CoDream.name:
            return None
        scores = {
            profile.id: score
            for id, answer in answers(episode).items()
            if (profile := ctx.profile(id))
            and ctx.can_replay(episode, profile)
            and (score := await own_score(ctx, episode, answer)) is not None
        }
        if not scores:
            return "no member's attempt can be scored and retried"
        return insight.model_copy(update={"data": insight.data | {WEAKEST: min(scores, key=scores.__getitem__)}})

    @hookimpl
    def coevo_register_experiments(self, episode: Episode | None) -> list[_Retries]:
        return [_Retries(episode, self.retries)] if episode else []

    @hookimpl
    def coevo_choose_gate(self, candidate: Candidate) -> "Verification | None":
        return self if candidate.plugin == CoDream.name else None

    def decide(self, candidate: Candidate, seen: Sequence[Pair | Draw]) -> Verdict:
        """The paper's rule, with the default gate's figures. That gate decides a kept lesson whose scores then fall."""
        usual, pairs = SequentialGate().decide(candidate, seen), [one for one in seen if isinstance(one, Pair)]
        if len(pairs) < len(seen):
            return usual
        higher = all(one.after > one.before for one in pairs)
        outcome = "reject" if not higher else "accept" if len(pairs) >= self.retries else "continue"
        reason = figures(pairs) or "no retry could be scored"
        return usual.model_copy(update={"outcome": outcome, "reason": reason, "chance": 0})
