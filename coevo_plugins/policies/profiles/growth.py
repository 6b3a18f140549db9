"""Adds a profile with a new persona for a task type that every profile does badly on."""

from pydantic import Field

from coevo_plugins import AddProfile, Candidate, Context, Plugin, hookimpl
from coevo_plugins.policies.common.beliefs import estimates
from coevo_plugins.policies.common.personas import write_persona

_POOR = 0.5  # the best estimated skill on the type is below this
_CALLS = 17  # to write a persona, and screen it on eight tasks


class Growth(Plugin):
    """The profile is added only once its persona has passed the gate.

    A persona is written for a repeatable agent, on a type where no profile is right half the time. The wait, `after`,
    doubles with each try.
    """

    name = "growth"
    after: int = Field(default=50, ge=1)
    """How many rated tasks a type needs before a persona is tried. The number doubles after each try."""

    @hookimpl
    async def coevo_evolve_population(self, ctx: Context) -> list[Candidate]:
        candidates = []
        for z in sorted({z for profile in ctx.profiles for z, skill in ctx.skills(profile).items() if skill.count}):
            due = self.after * 2 ** ctx.state.get(z, 0)
            if ctx.has_model and sum(ctx.skill(profile, z).count for profile in ctx.profiles) >= due:
                candidates += await self._fork(ctx, z)
        return candidates

    async def _fork(self, ctx: Context, z: str) -> list[Candidate]:
        skills = estimates(ctx, ctx.profiles, z)
        parent = max(ctx.profiles, key=lambda profile: skills[profile.id])
        if skills[parent.id] >= _POOR or not ctx.repeatable(parent) or not await ctx.can_afford(_CALLS):
            return []
        ctx.state.set(z, ctx.state.get(z, 0) + 1)
        if not (persona := await write_persona(ctx, "persona_growth", z, parent)):
            return []
        reason = f"a persona for {z}, on which every profile does badly"
        fork = AddProfile(agent=parent.agent, parent=parent.id, persona=persona, priors={z: 1.0}, reason=reason)
        return [Candidate(changes=(fork,), seats=(parent.id,), type=z, reason=reason)]
