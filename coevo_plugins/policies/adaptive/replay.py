"""Testing a lesson on other past tasks, with and without it. A retry of its own task would prove little."""

from collections.abc import Callable, Collection

from pydantic import Field

from coevo_plugins import Briefing, Context, Episode, Evidence, Insight, Plugin, Profile, answer_key, hookimpl
from coevo_plugins.policies.adaptive.beliefs import last_fall
from coevo_plugins.policies.adaptive.trials import asked_for, rivals
from coevo_plugins.policies.common.outcomes import answers, own_score


class Replay(Plugin):
    """A cheap first screen: so few tasks can't prove a lesson, but they do stop one that the agent ignores."""

    name = "replay"
    tasks: int = Field(default=4, ge=1)

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, episode: Episode, insight: Insight) -> str | Insight | None:
        # A comment may change the rules, and then past answers are no test of it.
        if insight.kind != "lesson" or asked_for(insight):
            return None

        def taught(briefing: Briefing) -> Briefing:
            others = [one for one in briefing.lessons if one.id not in rivals(insight)]
            return briefing.model_copy(update={"lessons": [insight, *others]})

        weakest = ctx.profile(min(answers(episode), key=lambda id: episode.credits.get(id, 0)))
        own = insight.origin.episodes
        pairs = await compare(ctx, weakest, episode.task.type, taught, self.tasks, own) if weakest else []
        if not pairs:
            return insight.model_copy(update={"evidence": Evidence(vetting="not tested by replay")})
        before, after = (sum(side) for side in zip(*pairs, strict=True))
        finding = f"replays of {len(pairs)} other tasks scored {before:.3g} without it and {after:.3g} with it"
        if after >= before and any(new > old for old, new in pairs):
            return insight.model_copy(update={"evidence": Evidence(vetting=finding)})
        return finding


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
    since = last_fall(ctx, type)
    past = [one for one in await ctx.episodes(type=type, limit=50) if one.id not in unlike and one.number >= since]
    past = sorted((one for one in past if ctx.can_replay(one, profile) and _scorable(one)), key=lambda e: e.score or 0)
    # Failures show what it mends and successes what it breaks, so take from both ends.
    sample = [past[i // 2 if i % 2 == 0 else ~(i // 2)] for i in range(min(tasks, len(past)))]
    if not await ctx.can_afford(2 * sum(one.runs[0].usage.calls for one in sample)):
        return []

    async def score(one: Episode, change: Callable[[Briefing], Briefing] | None) -> float:
        return await own_score(ctx, one, (await ctx.replay(one, profile, change)).answer) or 0.0

    return [(await score(one, None), await score(one, amend)) for one in sample]


def _scorable(episode: Episode) -> bool:
    known = episode.expected is not None
    return episode.score is not None and (known or (episode.score == 1 and answer_key(episode.answer) is not None))
