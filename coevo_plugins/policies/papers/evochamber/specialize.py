"""Shifts the strongest profile's persona toward its best task type. This happens once for each profile and type."""

from coevo_plugins import Candidate, Context, SetPersona, hookimpl
from coevo_plugins.policies.common.personas import write_persona
from coevo_plugins.policies.papers.evochamber.skill import SkillReader, workers

_MIN_TASKS = 5
_STRONG = 0.8  # the skill that the profile needs on the type


class Specialize(SkillReader):
    name = "specialize"
    tested: bool = True
    """Whether the new persona must first pass the gate as harmless. In the paper it is used at once."""

    @hookimpl
    async def coevo_evolve_population(self, ctx: Context) -> list[SetPersona | Candidate]:
        due = [
            (self.q(skill), profile, z)
            for profile in workers(ctx)
            for z, skill in ctx.skills(profile).items()
            if skill.count >= _MIN_TASKS and self.q(skill) >= _STRONG and not ctx.state.get(f"{profile.id}/{z}")
        ]
        if not due:
            return []
        q, profile, z = max(due, key=lambda entry: entry[0])
        ctx.state.set(f"{profile.id}/{z}", True)
        if not (persona := await write_persona(ctx, "persona_specialize", z, profile)):
            return []
        change = SetPersona(profile=profile.id, persona=persona, reason=f"its skill on {z} is {q:.2f}")
        tried = Candidate(changes=(change,), seats=(profile.id,), claim="harmless", reason=change.reason)
        return [tried if self.tested else change]
