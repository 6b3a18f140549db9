"""Skill as a moving average of rewards.

It starts at 0.5, and each reward r updates it for every member of the team: q(z) <- 0.7 q(z) + 0.3 r.
"""

import math
from statistics import fmean

from pydantic import Field

from coevo_plugins import Context, Episode, Plugin, Profile, Skill, hookimpl

CEILING = 50
"""The pool doesn't grow beyond this many profiles. The paper gives no limit."""


class SharedCredit(Plugin):
    """Gives every member the team's score."""

    name = "credit"

    @hookimpl
    def coevo_assign_credit(self, episode: Episode) -> dict[str, float] | None:
        return None if episode.score is None else {member.profile: episode.score for member in episode.team}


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
    return {profile.id: fmean(own) for profile in ctx.profiles if (own := rewards(ctx, profile, last))}
