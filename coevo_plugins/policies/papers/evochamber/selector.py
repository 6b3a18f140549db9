"""Chooses a team greedily, one member at a time.

The anchor has the highest skill, the complement works well with the anchor and differs from it, and each further member
is a scout, which has had few tasks of the type and differs from the team.
"""

from collections.abc import Callable
from statistics import fmean

from pydantic import Field

from coevo_plugins import Context, Profile, Task, hookimpl
from coevo_plugins.policies.papers.evochamber.skill import SkillReader, overlap

_ROLES = ("the anchor", "the complement", "a scout")


class Selector(SkillReader):
    name = "selector"
    team_size: int = Field(default=3, ge=1)
    skill_weight: float = 1.0
    synergy_weight: float = 0.3
    diversity_weight: float = 0.5
    novelty_weight: float = 0.3
    synergy_after: int = Field(default=5, ge=1)
    """How many tasks two profiles must have shared before their joint record counts."""

    @hookimpl
    def coevo_select_team(self, ctx: Context, task: Task, candidates: list[Profile], size: int | None) -> list[Profile]:
        z = task.type
        left = ctx.rng.sample(candidates, len(candidates))  # shuffled, to break ties at random
        team: list[Profile] = []
        merits: list[Callable[[Profile], float]] = [
            lambda profile: self.q(ctx.skill(profile, z)),
            lambda profile: self.complement(ctx, z, profile, team[0]),
            lambda profile: self.scout(ctx, z, profile, team),
        ]
        while left and len(team) < (size or self.team_size):
            team.append(max(left, key=merits[min(len(team), 2)]))
            left.remove(team[-1])
        if len(team) > 1:
            roles = (f"{one.id} as {_ROLES[min(at, 2)]}" for at, one in enumerate(team))
            ctx.record(why=f"EVOCHAMBER chose {', '.join(roles)}.")
        return team

    def complement(self, ctx: Context, z: str | None, profile: Profile, anchor: Profile) -> float:
        return (
            self.skill_weight * self.q(ctx.skill(profile, z))
            + self.synergy_weight * self.synergy(ctx, z, profile, anchor)
            + self.diversity_weight * (1 - overlap(self.vector(ctx, profile), self.vector(ctx, anchor)))
        )

    def scout(self, ctx: Context, z: str | None, profile: Profile, team: list[Profile]) -> float:
        own = self.vector(ctx, profile)
        shared = fmean(overlap(own, self.vector(ctx, member)) for member in team)
        return self.novelty_weight / (1 + ctx.skill(profile, z).count) + self.diversity_weight * (1 - shared)

    def synergy(self, ctx: Context, z: str | None, a: Profile, b: Profile) -> float:
        """The pair's mean reward on the tasks of this type that they shared, or 0 if there are too few."""
        theirs = dict(ctx.skill(b, z).recent)
        together = [reward for number, reward in ctx.skill(a, z).recent if number in theirs]
        return fmean(together) if len(together) >= self.synergy_after else 0.0
