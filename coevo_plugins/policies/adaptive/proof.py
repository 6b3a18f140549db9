"""Controls, from which the gain is measured: a sample of tasks is also answered as the agents were written."""

from pydantic import Field

from coevo_plugins import CONTROL, EVOLVED, Briefing, Context, Episode, Plugin, Profile, RecordControl, hookimpl
from coevo_plugins.policies.common.pools import oldest


class Proof(Plugin):
    name = "proof"
    share: float = Field(default=0.2, ge=0, le=1)
    """The share of scorable tasks that are replayed at first."""
    enough: int = Field(default=100, ge=1)
    """Past this many controls the share shrinks, down to a fifth."""
    holdout: float = Field(default=0.0, ge=0, lt=1)
    """The share of live tasks that are answered as written. For agents that can't be replayed, and for thumbs."""
    reserve: int = Field(default=1, ge=0)
    """Calls that controls leave in the budget, for comments."""

    @hookimpl
    def coevo_choose_variant(self, ctx: Context) -> str | None:
        return (CONTROL if ctx.rng.random() < self.holdout else EVOLVED) if self.holdout else None

    @hookimpl
    def coevo_select_team(self, ctx: Context, candidates: list[Profile], size: int | None) -> list[Profile] | None:
        return ctx.rng.sample(oldest(candidates), size or 1) if ctx.variant == CONTROL else None

    @hookimpl(trylast=True)
    def coevo_brief(self, ctx: Context) -> Briefing | None:
        return Briefing() if ctx.variant == CONTROL else None

    @hookimpl
    def coevo_assign_credit(self, ctx: Context) -> dict[str, float] | None:
        return {} if ctx.variant == CONTROL else None  # unbriefed, it shows nothing of a profile

    @hookimpl
    async def coevo_periodic(self, ctx: Context, episode: Episode) -> list[RecordControl]:
        done = sum(skill.count for agent in ctx.seats for skill in ctx.skills(agent).values())
        chance = self.share * max(0.2, min(1.0, self.enough / max(done, 1)) ** 2)
        if self.holdout or episode.score is None or episode.judge or ctx.rng.random() >= chance:
            return []
        # A pool as written has no way to choose, so its control is any one of its agents.
        leads = oldest(ctx.leads)
        profile = ctx.rng.choice(leads)
        if not all(ctx.can_replay(episode, lead) for lead in leads):
            return []
        if not await ctx.can_afford(episode.runs[0].usage.calls + self.reserve):
            return []
        # Both answers go before one judge. A person's score, which only ours would have, is set aside.
        unscored = episode.model_copy(update={"score": None})
        by_person = episode.feedback is not None and episode.feedback.score is not None
        evolved = await ctx.score(unscored, episode.answer) if by_person else episode.score
        if evolved is None or (episode.expected is not None and await ctx.score(unscored, None) is None):
            return []
        if (control := await ctx.score(unscored, (await ctx.control(episode, profile)).answer)) is None:
            return []
        reason = "a random sample of tasks is replayed unbriefed"
        return [RecordControl(agent=profile.agent, control=control, evolved=evolved, chance=chance, reason=reason)]
