"""Copies the profiles with the best recent rewards.

A copy keeps its parent's insights, and gets a persona that is rewritten for the parent's best task type.
"""

import math

from pydantic import Field

from coevo_plugins import AddProfile, Context, hookimpl
from coevo_plugins.policies.common.personas import write_persona
from coevo_plugins.policies.papers.evochamber.skill import CEILING, SkillReader, recent_rewards

_WINDOW = 10  # of a profile's latest rewards


class Fork(SkillReader):
    name = "fork"
    share: float = Field(default=0.1, ge=0, le=1)
    """The share of the pool that is copied."""

    @hookimpl
    async def coevo_evolve_population(self, ctx: Context) -> list[AddProfile]:
        pool, recent = ctx.profiles, recent_rewards(ctx, _WINDOW)
        ranked = sorted((p for p in pool if recent.get(p.id)), key=lambda p: -recent[p.id])
        places = min(math.ceil(round(self.share * len(pool), 9)), max(0, CEILING - len(pool)))
        forks = []
        for parent in ranked[:places]:
            q = self.vector(ctx, parent)
            best = max(q, key=q.__getitem__)
            if persona := await write_persona(ctx, "persona_fork", best, parent):
                reason = f"{parent.id} is among the best, with a recent reward of {recent[parent.id]:.2f}"
                forks.append(AddProfile(agent=parent.agent, parent=parent.id, persona=persona, priors=q, reason=reason))
        return forks
