"""Testing a lesson on other past tasks, with and without it. A retry of its own task would prove little."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from pydantic import Field

from coevo_plugins import Briefing, Context, Episode, Evidence, Insight, Plugin, Profile, answer_key, hookimpl
from coevo_plugins.policies.adaptive import world_model
from coevo_plugins.policies.adaptive.beliefs import last_fall
from coevo_plugins.policies.adaptive.trials import asked_for, rivals
from coevo_plugins.policies.common.actions import uses_tools
from coevo_plugins.policies.common.outcomes import answers, at_fault, own_score
from coevo_plugins.policies.common.rehearsing import Exercise

T = TypeVar("T")


class Replay(Plugin):
    """A cheap first screen: so few tasks can't prove a lesson, but they do stop one that the agent ignores."""

    name = "replay"
    tasks: int = Field(default=4, ge=1)
    """How many past tasks a lesson is tested on. Those that can't be replayed are rehearsed."""
    world_model: bool = False
    """Whether, in a rehearsal, a model makes up the result of a tool call that the recording lacks."""

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, episode: Episode, insight: Insight) -> str | Insight | None:
        # A comment may change the rules, and then past answers are no test of it.
        if insight.kind != "lesson" or asked_for(insight):
            return None

        def taught(briefing: Briefing) -> Briefing:
            others = [one for one in briefing.lessons if one.id not in rivals(insight)]
            return briefing.model_copy(update={"lessons": [insight, *others]})

        weakest = ctx.profile(min(answers(episode), key=lambda id: episode.credits.get(id, 0)))
        own, faulty = insight.origin.episodes, at_fault(episode)
        # A replay is scored by its answer, so it can't test what one seat, or a tool call, should have been.
        by_step = episode.expected is None and any(map(uses_tools, faulty))
        by_step |= bool(episode.blame) and any(not one.final for one in faulty)
        pairs = (
            await compare(ctx, weakest, episode.task.type, taught, self.tasks, own) if weakest and not by_step else []
        )
        if not pairs:
            return await self._rehearse(ctx, episode, insight, taught)
        before, after = (sum(side) for side in zip(*pairs, strict=True))
        finding = f"replays of {len(pairs)} other tasks scored {before:.3g} without it and {after:.3g} with it"
        if after >= before and any(new > old for old, new in pairs):
            return insight.model_copy(update={"evidence": Evidence(vetting=finding)})
        return finding

    async def _rehearse(
        self, ctx: Context, episode: Episode, lesson: Insight, taught: Callable[[Briefing], Briefing]
    ) -> str | Insight:
        seats = {one.agent for one in at_fault(episode) if ctx.can_rehearse(episode, one)}
        past = await _past(ctx, episode.task.type, lesson.origin.episodes) if seats else []
        every = (Exercise(ctx, one, attempt) for one in past for attempt in one.attempts if attempt.agent in seats)
        sample = _both_ends([one for one in every if one.possible], self.tasks)
        simulate = partial(world_model.simulate, ctx) if self.world_model else None
        tries = []
        if await ctx.can_afford(2 * sum(one.steps for one in sample)):
            tries = [(await one.take(None, simulate), await one.take(taught, simulate)) for one in sample]
        pairs = [(old.score, new.score) for old, new in tries if old.score is not None and new.score is not None]
        if not pairs:
            return lesson.model_copy(update={"evidence": Evidence(vetting="not tested by replay")})
        before, after = (sum(side) for side in zip(*pairs, strict=True))
        finding = f"rehearsals of {len(pairs)} other tasks scored {before:.3g} without it and {after:.3g} with it"
        if any(one.simulated for pair in tries for one in pair):
            finding += f", with {world_model.SIMULATED}"
            lesson = lesson.model_copy(
                update={"origin": lesson.origin.model_copy(update={"judge": world_model.SIMULATED})}
            )
        # With thumbs alone, only successes can be rehearsed. Those can show harm, but no gain.
        helps = any(new > old for old, new in pairs) or all(one.episode.score == 1 for one in sample)
        return (
            lesson.model_copy(update={"evidence": Evidence(vetting=finding)}) if helps and after >= before else finding
        )


async def compare(
    ctx: Context,
    profile: Profile,
    type: str | None,
    amend: Callable[[Briefing], Briefing],
    tasks: int,
    unlike: Collection[str] = (),
) -> list[tuple[float, float]]:
    """The scores of past tasks without a change and with it. Empty where there are none, or no budget for them."""
    if not ctx.repeatable(profile):
        return []
    sample = _both_ends(
        [one for one in await _past(ctx, type, unlike) if ctx.can_replay(one, profile) and _scorable(one)], tasks
    )
    if not await ctx.can_afford(2 * sum(one.runs[0].usage.calls for one in sample)):
        return []

    async def score(one: Episode, change: Callable[[Briefing], Briefing] | None) -> float:
        return await own_score(ctx, one, (await ctx.replay(one, profile, change)).answer) or 0.0

    return [(await score(one, None), await score(one, amend)) for one in sample]


async def _past(ctx: Context, type: str | None, unlike: Collection[str]) -> list[Episode]:
    """Rated tasks of the type since the rules last seemed to change, the worst first."""
    since = last_fall(ctx, type)
    past = [one for one in await ctx.episodes(type=type, limit=50) if one.id not in unlike and one.number >= since]
    return sorted(past, key=lambda one: one.score or 0)


def _both_ends(worst_first: list[T], count: int) -> list[T]:
    """Failures show what a change fixes, and successes what it breaks."""
    return [worst_first[i // 2 if i % 2 == 0 else ~(i // 2)] for i in range(min(count, len(worst_first)))]


def _scorable(episode: Episode) -> bool:
    known = episode.expected is not None
    return episode.score is not None and (known or (episode.score == 1 and answer_key(episode.answer) is not None))
