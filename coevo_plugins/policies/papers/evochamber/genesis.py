"""Adds a profile with a new persona and no insights, if the pool is small or nobody is good at a recurring type."""

from collections import Counter

from pydantic import Field

from coevo_plugins import AddProfile, Context, hookimpl
from coevo_plugins.policies.common.personas import write_persona
from coevo_plugins.policies.papers.evochamber.skill import CEILING, SkillReader, peers, workers

_RECURRING = 5  # tasks of a type


class Genesis(SkillReader):
    name = "genesis"
    min_pool: int = Field(default=3, ge=0)
    """A profile is added while the pool is smaller than this."""
    competent: float = Field(default=0.4, ge=0, le=1)
    """A profile is added if no skill on a recurring type is above this."""

    @hookimpl
    async def coevo_evolve_population(self, ctx: Context) -> list[AddProfile]:
        pool = workers(ctx)
        tasks = {(z, number) for p in pool for z, skill in ctx.skills(p).items() for number, _ in skill.recent}
        recurring = sorted(z for z, count in Counter(z for z, _ in tasks).items() if count >= _RECURRING)
        best = {z: max(self.q(ctx.skill(profile, z)) for profile in pool) for z in recurring}
        hardest = min(best, key=best.__getitem__, default=None)
        sizes = Counter(profile.agent for profile in pool)
        agent = min(sizes, key=sizes.__getitem__)
        if len(pool) >= CEILING:
            return []
        if hardest is not None and best[hardest] <= self.competent:
            reason = f"nobody is above {self.competent} on a recurring type"
        elif len(peers(ctx, agent)) < self.min_pool:
            reason = f"the pool has fewer than {self.min_pool} profiles"
        else:
            return []
        persona = await write_persona(ctx, "persona_genesis", hardest)
        # It starts as a scout. At the usual starting skill, it would lead where all are weak, with nothing to show.
        priors = {z: q for z, q in best.items() if q < self.start}
        return [AddProfile(agent=agent, persona=persona, priors=priors, reason=reason)] if persona else []
