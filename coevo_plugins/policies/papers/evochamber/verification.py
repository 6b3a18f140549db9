"""Keeps a CoDream lesson only if the weakest member scores higher when it retries the task with that lesson."""

from coevo_plugins import Context, Episode, Evidence, Insight, Plugin, hookimpl, own_score
from coevo_plugins.policies.common.outcomes import answers


class Verification(Plugin):
    name = "verification"

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, episode: Episode, insight: Insight) -> str | Insight | None:
        if insight.origin.plugin != "codream":
            return None
        scored = [
            (score, profile)
            for id, answer in answers(episode).items()
            if (profile := ctx.profile(id))
            and ctx.can_replay(episode, profile)
            and (score := await own_score(ctx, episode, answer)) is not None
        ]
        if not scored:
            return "no member's attempt can be scored and retried"
        before, weakest = min(scored, key=lambda pair: pair[0])
        retry = await ctx.replay(episode, weakest, lambda b: b.model_copy(update={"lessons": [insight, *b.lessons]}))
        after = await own_score(ctx, episode, retry.answer)
        if after is None:
            return "the retry can't be scored without the right answer"
        finding = f"{weakest.id} scored {before:.2g} without it and {after:.2g} in a retry with it"
        if after <= before:
            return finding
        return insight.model_copy(
            update={"evidence": Evidence(vetting=finding), "data": {**insight.data, "helped": weakest.id}}
        )
