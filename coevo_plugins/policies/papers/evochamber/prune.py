"""Retires a profile whose rewards stay well below the pool's mean."""

from statistics import fmean

from pydantic import Field

from coevo_plugins import Context, Plugin, RetireProfile, hookimpl
from coevo_plugins.policies.papers.evochamber.skill import recent_rewards, rewards


class Prune(Plugin):
    name = "prune"
    ratio: float = Field(default=0.8, ge=0)
    """A reward is low if it is below this share of the pool's mean."""
    streak: int = Field(default=10, ge=1)
    """How many low rewards in a row retire a profile."""

    @hookimpl
    def coevo_evolve_population(self, ctx: Context) -> list[RetireProfile]:
        bar = self.ratio * fmean(recent_rewards(ctx, self.streak).values() or [0.0])
        return [
            RetireProfile(profile=profile.id, reason=f"its last {self.streak} rewards were all below {bar:.2f}")
            for profile in ctx.profiles
            if len(latest := rewards(ctx, profile, self.streak)) == self.streak and max(latest) < bar
        ]
