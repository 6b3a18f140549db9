"""Merges two profiles if their embeddings are similar (by a FAISS search) and their skills agree too."""

from pydantic import Field

from coevo_plugins import Context, MergeProfiles, Profile, hookimpl
from coevo_plugins.policies.papers.evochamber.skill import SkillReader, overlap, peers

_SKILL_GAP = 0.15  # on any type; cosine similarity ignores scale, so it takes 0.9 and 0.1 on one type as identical


class Merge(SkillReader):
    name = "merge"
    similarity: float = Field(default=0.95, ge=0, le=1)
    """The cosine similarity that both their embeddings and their skill vectors must exceed."""
    min_tasks: int = Field(default=10, ge=0)
    """How many rated tasks each profile needs first."""
    floor: int = Field(default=3, ge=1)
    """Merging doesn't shrink the pool below this many profiles."""

    @hookimpl
    async def coevo_evolve_population(self, ctx: Context) -> list[MergeProfiles]:
        merges: list[MergeProfiles] = []
        taken: set[str] = set()
        for a, b, similarity in await ctx.twins(self.similarity):
            if {a.id, b.id} & taken or not self._agree(ctx, a, b):
                continue
            if b not in peers(ctx, a.agent):
                continue
            if a.agent != b.agent:
                self._report(ctx, *sorted((a.agent, b.agent)))
            elif len(peers(ctx, a.agent)) - len(merges) > self.floor:
                reason = f"they have a similarity of {similarity:.2f}, and the same skills"
                merges.append(MergeProfiles(keep=a.id, drop=b.id, reason=reason))
                taken |= {a.id, b.id}
        return merges

    def _agree(self, ctx: Context, a: Profile, b: Profile) -> bool:
        if any(sum(skill.count for skill in ctx.skills(p).values()) < self.min_tasks for p in (a, b)):
            return False
        qa, qb = self.vector(ctx, a), self.vector(ctx, b)
        return overlap(qa, qb) > self.similarity and all(
            abs(qa[z] - qb[z]) <= _SKILL_GAP for z in qa.keys() & qb.keys()
        )

    def _report(self, ctx: Context, a: str, b: str) -> None:
        if not ctx.state.get(key := f"{a}#{b}"):
            ctx.state.set(key, True)
            ctx.note(
                f"the agents {a} and {b} look alike and do equally well, so one of them may be enough", agents=[a, b]
            )
