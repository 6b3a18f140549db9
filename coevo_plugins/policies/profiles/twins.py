"""Near-duplicates. A FAISS search nominates profiles whose instructions are alike, and their scores must agree too."""

from pydantic import Field

from coevo_plugins import Context, MergeProfiles, Plugin, Profile, Usage, hookimpl

_EPISODES = 100
_FEWEST = 15  # rated tasks for each, on types that both have tried
_SKILL_GAP = 0.15  # the most that their mean scores may differ on those types


class Twins(Plugin):
    """Evolved twins merge. The user's own agents are only reported, since dropping one is the user's to decide.

    Their instructions must be alike, and their scores on 15 tasks each agree within 0.15. Exact copies are named at
    once. A function's instructions are its docstring, and an agent that is seldom chosen takes long to be compared.
    """

    name = "twins"
    similarity: float = Field(default=0.95, ge=0, le=1)
    """The cosine similarity of their instructions, personas and rules that makes two profiles candidates."""

    @hookimpl(specname="coevo_choose_variant", tryfirst=True)
    def name_copies(self, ctx: Context) -> None:
        """Agents with the same instructions, tools and model need no scores to be told of."""
        if len(ctx.seats) < 2:
            return
        alike: dict[object, list[str]] = {}
        for name, seat in ctx.seats.items():
            if seat.description and not seat.selects:
                setup = (seat.description, frozenset(seat.tool_names), seat.tools, seat.model)
                alike.setdefault(setup, []).append(name)
        copies = [" and ".join(names) for names in alike.values() if len(names) > 1]
        said = (f"The agents {names} are twins: they have the same instructions, tools and model." for names in copies)
        ctx.warn(f"copies/{min(ctx.seats)}", " ".join(said) or None)

    @hookimpl
    async def coevo_evolve_population(self, ctx: Context) -> list[MergeProfiles]:
        merges, reported = list[MergeProfiles](), list[str]()
        tried = [one for one in ctx.profiles if sum(skill.real[1] for skill in ctx.skills(one).values()) >= _FEWEST]
        pairs: set[frozenset[str]] = set()
        for a, b, similarity in await ctx.twins(self.similarity) if len(tried) > 1 else ():
            if not (scores := self._agreeing_scores(ctx, a, b)):
                continue
            figures = f"similarity {similarity:.2f}, scores {scores[0]:.2f} and {scores[1]:.2f}"
            if a.agent == b.agent:
                keep, drop = sorted((a, b), key=ctx.profiles.index)
                taken = {id for one in merges for id in (one.keep, one.drop)}
                if (drop.parent or drop.persona) and taken.isdisjoint((a.id, b.id)):
                    merges.append(MergeProfiles(keep=keep.id, drop=drop.id, reason=f"they are twins: {figures}"))
            elif _comparable(ctx, a, b) and (pair := frozenset((a.agent, b.agent))) not in pairs:
                pairs.add(pair)
                drop, keep = (a, b) if scores[0] < scores[1] else (b, a)
                saving = await _saving(ctx, keep.agent, drop.agent)
                reported.append(f"The agents {a.agent} and {b.agent} are near-duplicates ({figures}). {saving}")
        ctx.warn(min(ctx.seats), " ".join(reported) or None)
        return merges

    def _agreeing_scores(self, ctx: Context, a: Profile, b: Profile) -> tuple[float, float] | None:
        own, other = ctx.skills(a), ctx.skills(b)
        shared = [
            (own[z].real, other[z].real) for z in own.keys() & other.keys() if own[z].real[1] and other[z].real[1]
        ]
        weights = [min(first[1], second[1]) for first, second in shared]
        if sum(weights) < _FEWEST or a.specialties != b.specialties:
            return None
        means = [(first[0] / first[1], second[0] / second[1]) for first, second in shared]
        gap = sum(weight * abs(x - y) for weight, (x, y) in zip(weights, means, strict=True)) / sum(weights)
        first, second = (
            sum(w * pair[at] for w, pair in zip(weights, means, strict=True)) / sum(weights) for at in (0, 1)
        )
        return (first, second) if gap <= _SKILL_GAP else None


def _comparable(ctx: Context, a: Profile, b: Profile) -> bool:
    """Agents whose instructions we can't see only seem alike."""
    first, second = ctx.seats[a.agent], ctx.seats[b.agent]
    return bool(first.description and second.description) and first.tools == second.tools


async def _saving(ctx: Context, keep: str, drop: str) -> str:
    """Only where both worked on one task is any work saved. Elsewhere the other would do it instead."""
    episodes, saved = await ctx.episodes(limit=_EPISODES), Usage()
    for episode in episodes:
        if any(one.agent == keep for one in episode.attempts):
            saved = sum((one.usage for one in episode.attempts if one.agent == drop), saved)
    if not saved.calls:
        return f"Dropping {drop} would save its upkeep, and no model calls on tasks that only one of them answers."
    share = saved.calls / max(saved.calls, sum(one.usage.calls for one in episodes))
    tokens = f" and {saved.tokens:,} tokens" if saved.tokens else ""
    calls = f"{saved.calls} model calls ({share:.0%})"
    return f"Dropping {drop} would have saved {calls}{tokens} on the last {len(episodes)} rated tasks."
