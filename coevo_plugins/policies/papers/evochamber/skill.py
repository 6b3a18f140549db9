"""Skill as a moving average of rewards.

It starts at 0.5, and each reward r updates it: q(z) <- 0.7 q(z) + 0.3 r.
"""

import math
from statistics import fmean

from pydantic import Field

from coevo_plugins import Context, Episode, Plugin, Profile, Skill, hookimpl
from coevo_plugins.policies.teams.credit import MemberCredit

CEILING = 50
"""The pool doesn't grow beyond this many profiles. The paper gives no limit."""


class Credit(MemberCredit):
    """Credits each member for its own answer, which tells the strong from the weak in far fewer tasks."""

    shared: bool = False
    """Give every member the team's score, as the paper does."""

    @hookimpl
    async def coevo_assign_credit(self, ctx: Context, episode: Episode) -> dict[str, float] | None:
        if self.shared and episode.score is not None:
            return {member.profile: episode.score for member in episode.team}
        return await super().coevo_assign_credit(ctx, episode)


class SkillReader(Plugin):
    """Base class for plugins that use the skill q. It is recomputed from scores, so revised feedback corrects it."""

    start: float = Field(default=0.5, ge=0, le=1)
    """The skill of a profile that has no scores."""
    rate: float = Field(default=0.3, gt=0, le=1)
    """The weight of each new reward."""

    def q(self, skill: Skill) -> float:
        value = self.start if skill.prior is None else skill.prior
        for _, reward in skill.recent:
            value = (1 - self.rate) * value + self.rate * reward
        return value

    def vector(self, ctx: Context, profile: Profile) -> dict[str, float]:
        """A profile's skill q on each type for which it has scores or a prior."""
        return {z: self.q(skill) for z, skill in ctx.skills(profile).items() if skill.count or skill.prior is not None}


def overlap(a: dict[str, float], b: dict[str, float]) -> float:
    """The cosine similarity of two skill vectors. A missing type counts as 0."""
    norms = math.hypot(*a.values()) * math.hypot(*b.values())
    return sum(value * b.get(z, 0.0) for z, value in a.items()) / norms if norms else 0.0


def rewards(ctx: Context, profile: Profile, last: int) -> list[float]:
    """A profile's latest rewards over all task types, oldest first."""
    return [reward for _, reward in sorted(c for skill in ctx.skills(profile).values() for c in skill.recent)][-last:]


def recent_rewards(ctx: Context, last: int) -> dict[str, float]:
    """The mean of each profile's latest rewards, by id. Profiles with none are left out."""
    return {profile.id: fmean(own) for profile in workers(ctx) if (own := rewards(ctx, profile, last))}


def workers(ctx: Context) -> list[Profile]:
    """A seat that only chooses who speaks has no use for a persona."""
    return [one for one in ctx.profiles if not ctx.seats[one.agent].selects]


def peers(ctx: Context, agent: str) -> list[Profile]:
    """The profiles that can do an agent's work: all of a pool's, or those of one seat in a native team."""
    leads = ctx.leads
    pooled = len({one.agent for one in leads}) > 1 and any(one.agent == agent for one in leads)
    return leads if pooled else [one for one in ctx.profiles if one.agent == agent]
