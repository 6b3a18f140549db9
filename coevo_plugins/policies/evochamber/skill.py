"""Skill: q(z) <- 0.7 q(z) + 0.3 r, from 0.5, for every member of the team."""

import math
from statistics import fmean

from pydantic import Field

from coevo_plugins import Context, Episode, Plugin, Profile, Skill, hookimpl


class SharedCredit(Plugin):
    """One reward for the whole team."""

    name = "credit"

    @hookimpl
    def coevo_assign_credit(self, episode: Episode) -> dict[str, float] | None:
        return None if episode.score is None else {member.profile: episode.score for member in episode.team}


class SkillReader(Plugin):
    """The base of the plugins that read q. It is replayed from the credits, so revised feedback corrects it."""

    start: float = Field(default=0.5, ge=0, le=1)
    rate: float = Field(default=0.3, gt=0, le=1)

    def q(self, skill: Skill) -> float:
        value = self.start if skill.prior is None else skill.prior
        for _, reward in skill.recent:
            value = (1 - self.rate) * value + self.rate * reward
        return value

    def vector(self, ctx: Context, profile: Profile) -> dict[str, float]:
        """q for the types that a profile has seen."""
        return {z: self.q(skill) for z, skill in ctx.skills(profile).items() if skill.count or skill.prior is not None}


def overlap(a: dict[str, float], b: dict[str, float]) -> float:
    """The cosine of two skill vectors, unseen types as 0."""
    norms = math.hypot(*a.values()) * math.hypot(*b.values())
    return sum(value * b.get(z, 0.0) for z, value in a.items()) / norms if norms else 0.0


def rewards(ctx: Context, profile: Profile, last: int) -> list[float]:
    """A profile's latest rewards, whatever their type, oldest first."""
    return [reward for _, reward in sorted(c for skill in ctx.skills(profile).values() for c in skill.recent)][-last:]


def recent_rewards(ctx: Context, last: int) -> dict[str, float]:
    """The mean latest reward of each profile that has had a task."""
    return {profile.id: fmean(own) for profile in ctx.profiles if (own := rewards(ctx, profile, last))}
