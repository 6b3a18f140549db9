"""`judge`: a model scores a share of the answers that have no feedback."""

import hashlib

from pydantic import Field

from coevo_plugins import CONTROL, Context, Episode, Plugin, Policy, Score, SetupError, VoidScores, hookimpl
from coevo_plugins.policies.adaptive import series
from coevo_plugins.policies.judging import verdicts

_AUDITS, _AUDITS_READ = 10, 30


class Judge(Plugin):
    name = "judge"
    share: float = Field(default=0.3, gt=0, le=1)
    """Of the answers. Each costs one call, so the default leaves part of the default budget for the rest."""
    criteria: str = ""
    """Your own words on what a good answer is."""
    agreement: float = Field(default=0.7, ge=0, le=1)
    """It is also tried on answers with real feedback. While it agrees with less than this share, it scores nothing."""

    @hookimpl
    def coevo_check_policy(self, policy: Policy) -> None:
        if sum(isinstance(plugin, Judge) for plugin in policy.plugins) > 1:
            raise SetupError("rqgm is a judge itself, with all the settings of judge. Name only one of the two.")

    @hookimpl
    async def coevo_judge(self, ctx: Context, episode: Episode) -> Score | None:
        if ctx.rng.random() >= self.share or ctx.variant == CONTROL:
            return None
        if not ctx.has_model:
            ctx.note("the judge has no model. Pass model=")
            return None
        guidance = self.guidance(ctx)
        if self._doubted(ctx, guidance) or not await ctx.can_afford(1):
            return None
        verdict = await verdicts.on_episode(ctx, episode, self._words(guidance))
        return Score(value=verdict.score, comment=verdict.reason or None, judge=self.version(guidance))

    @hookimpl
    async def coevo_periodic(self, ctx: Context, episode: Episode) -> list[VoidScores]:
        if not (self.agreement and episode.rated and episode.score is not None and ctx.has_model):
            return []
        version = self.version(guidance := self.guidance(ctx))
        due = len(series.read(ctx, version)) < _AUDITS or ctx.rng.random() < self.share
        if not due or not await ctx.can_afford(1):
            return []
        doubted = self._doubted(ctx, guidance)
        series.write(ctx, version, episode, await self.agrees(ctx, episode, guidance))
        if doubted or not self._doubted(ctx, guidance):
            return []
        audits = series.read(ctx, version)[-_AUDITS_READ:]
        reason = f"the judge is set aside: it agreed with real feedback on {sum(audits):g} of {len(audits)} answers"
        return [VoidScores(judge=version, reason=reason)]

    def guidance(self, ctx: Context) -> str:
        """What has been learned about judging."""
        return ""

    def version(self, guidance: str) -> str:
        return f"{self.name}-{hashlib.sha256(guidance.encode()).hexdigest()[:6]}" if guidance else self.name

    async def agrees(self, ctx: Context, episode: Episode, guidance: str) -> bool:
        return await verdicts.agrees(ctx, episode, self._words(guidance))

    def _words(self, guidance: str) -> str:
        return "\n".join(filter(None, (self.criteria, guidance)))

    def _doubted(self, ctx: Context, guidance: str) -> bool:
        audits = series.read(ctx, self.version(guidance))[-_AUDITS_READ:]
        return len(audits) >= _AUDITS and sum(audits) < self.agreement * len(audits)
