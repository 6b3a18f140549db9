"""The `judge` policy: a model scores a sample of the answers that have no feedback."""

import hashlib

from pydantic import Field

from coevo_plugins import CONTROL, Context, Episode, Plugin, Policy, Score, SetupError, VoidScores, hookimpl
from coevo_plugins.policies.common import series
from coevo_plugins.policies.experimental.judging import verdicts

_AUDITS, _AUDITS_READ = 10, 30
_AUDITS_OF_A_KIND = 3
_PROBING = 0.1  # of its usual share, while its replies can't be read


class Judge(Plugin):
    """Scores answers with a model, and checks that model against real feedback. It is experimental.

    It scores from 1 to 10, between `<score>` tags or as its whole reply. What it sees is quoted, so a tool's result
    can't pose as a score, and is cut to 2,000 characters a part and 40 lines of trace. A judge that passes everything
    agrees as often as the agent is right, so it is also stopped if it has met three wrong answers and caught under a
    third, or likewise failed the right ones.
    """

    name = "judge"
    share: float = Field(default=0.3, gt=0, le=1)
    """The share of answers to score. Each costs one call, so the default leaves some of the default budget over."""
    criteria: str = ""
    """Your description of a good answer, which is added to the judge's prompt."""
    agreement: float = Field(default=0.7, ge=0, le=1)
    """The judge is also tested on answers that have real feedback. It scores nothing while it agrees with less than
    this share of them, or with under a third of either the right or the wrong ones. 0 switches the test off.
    """

    @hookimpl
    def coevo_check_policy(self, policy: Policy) -> None:
        if sum(isinstance(plugin, Judge) for plugin in policy.plugins) > 1:
            raise SetupError("The plugin 'rqgm' includes 'judge' and all its settings. Name only one of the two.")

    @hookimpl
    async def coevo_judge(self, ctx: Context, episode: Episode) -> Score | None:
        if ctx.rng.random() >= self.share * (_PROBING if verdicts.is_unreadable(ctx) else 1) or ctx.variant == CONTROL:
            return None
        if not ctx.has_model:
            ctx.note("the judge has no model. Pass model=")
            return None
        guidance = self.guidance(ctx)
        if self._objection(ctx, guidance) or not await ctx.can_afford(1):
            return None
        verdict = await verdicts.on_episode(ctx, episode, self._with_criteria(guidance))
        return Score(value=verdict.score, comment=verdict.reason or None, judge=self.version(guidance))

    @hookimpl
    async def coevo_periodic(self, ctx: Context, episode: Episode) -> list[VoidScores]:
        if not (self.agreement and verdicts.can_test(episode) and ctx.has_model):
            return []
        version = self.version(guidance := self.guidance(ctx))
        due = len(series.read(ctx, version)) < _AUDITS or ctx.rng.random() < self.share
        if not due or not await ctx.can_afford(1):
            return []
        suspended = self._objection(ctx, guidance)
        series.write(ctx, version, episode, agreed := await self.agrees(ctx, episode, guidance))
        for kind, is_one in (("right", verdicts.is_good(episode)), ("wrong", not verdicts.is_good(episode))):
            series.write(ctx, f"{version}/{kind}", episode, agreed if is_one else None)
        if suspended or not (objection := self._objection(ctx, guidance)):
            return []
        return [VoidScores(judge=version, reason=f"the judge is suspended: {objection}")]

    def guidance(self, ctx: Context) -> str:
        """Learned instructions for the judge. There are none here, and `rqgm` overrides this."""
        return ""

    def version(self, guidance: str) -> str:
        """The name under which this guidance's scores are stored, so that they can be discarded together."""
        return f"{self.name}-{hashlib.sha256(guidance.encode()).hexdigest()[:6]}" if guidance else self.name

    async def agrees(self, ctx: Context, episode: Episode, guidance: str) -> bool:
        return await verdicts.agrees(ctx, episode, self._with_criteria(guidance))

    def _with_criteria(self, guidance: str) -> str:
        return "\n".join(filter(None, (self.criteria, guidance)))

    def _objection(self, ctx: Context, guidance: str) -> str | None:
        """How the judge has recently disagreed with real feedback too often to be used, or None."""
        audits = series.read(ctx, version := self.version(guidance))[-_AUDITS_READ:]
        if not self.agreement or len(audits) < _AUDITS:
            return None
        if sum(audits) < self.agreement * len(audits):
            return f"it agreed with real feedback on {sum(audits):g} of {len(audits)} answers"
        # A judge that passes everything agrees as often as the agent is right, so each kind is also counted alone.
        for kind in ("right", "wrong"):
            some = series.read(ctx, f"{version}/{kind}")[-_AUDITS:]
            if len(some) >= _AUDITS_OF_A_KIND and sum(some) < len(some) / 3:
                return f"it agreed with real feedback on {sum(some):g} of {len(some)} {kind} answers"
        return None
