"""Adds a profile with a new persona for a task type that every profile does badly on."""

from statistics import fmean

from pydantic import Field

from coevo_plugins import AddProfile, Attempt, Briefing, Change, Context, Plugin, Profile, RetireProfile, hookimpl
from coevo_plugins.policies.common.beliefs import estimates
from coevo_plugins.policies.common.personas import write_persona
from coevo_plugins.policies.rules import exam


class Growth(Plugin):
    """The persona must first beat its parent on replays of past tasks, and then keep beating it on live tasks."""

    name = "growth"
    below: float = Field(default=0.5, ge=0, le=1)
    """A persona is tried only if the best estimated skill on the type is below this."""
    after: int = Field(default=50, ge=1)
    """How many rated tasks a type needs before a persona is tried. The number doubles after each try."""
    tasks: int = Field(default=8, ge=1)
    """How many past tasks are replayed with and without the persona."""
    lead: float = Field(default=3, gt=0)
    """By how much the persona's total score on those replays must be higher."""
    probation: int = Field(default=30, ge=1)
    """After this many rated tasks, a new profile that is no better than its parent is retired."""

    @hookimpl
    async def coevo_evolve_population(self, ctx: Context) -> list[Change]:
        changes: list[Change] = [*self._retirements(ctx)]
        for z in sorted({z for profile in ctx.profiles for z, skill in ctx.skills(profile).items() if skill.count}):
            due = self.after * 2 ** ctx.state.get(z, 0)
            if ctx.has_model and sum(ctx.skill(profile, z).count for profile in ctx.profiles) >= due:
                changes += await self._fork(ctx, z)
        return changes

    async def _fork(self, ctx: Context, z: str) -> list[AddProfile]:
        skills = estimates(ctx, ctx.profiles, z)
        parent = max(ctx.profiles, key=lambda profile: skills[profile.id])
        if (
            skills[parent.id] >= self.below
            or not ctx.repeatable(parent)
            or not await ctx.can_afford(1 + 2 * self.tasks)
        ):
            return []
        ctx.state.set(z, ctx.state.get(z, 0) + 1)
        if not (persona := await write_persona(ctx, "persona_growth", z, parent)):
            return []
        pairs = await self._compare(ctx, parent, z, persona)
        before, after = sum(old for old, _ in pairs), sum(new for _, new in pairs)
        finding = f"replays of {len(pairs)} tasks scored {before:.3g} without the persona and {after:.3g} with it"
        if after - before < self.lead:
            ctx.note(f"no profile was added: {finding}")
            return []
        priors = {z: after / len(pairs)}
        return [AddProfile(agent=parent.agent, parent=parent.id, persona=persona, priors=priors, reason=finding)]

    async def _compare(self, ctx: Context, parent: Profile, z: str, persona: str) -> list[tuple[float, float]]:
        """The scores of past tasks without the persona and with it. Empty if there are none, or no budget for them."""
        seat = Attempt(agent=parent.agent, profile=parent.id)
        past = [one for one in await exam.past_tasks(ctx, z) if exam.replayable(ctx, one, parent)]
        asked = exam.sample(exam.questions(ctx, [seat], past), self.tasks)
        if not await ctx.can_afford(2 * sum(one.calls for one in asked)):
            return []

        def dressed(usual: Briefing) -> Briefing:
            return usual.model_copy(update={"persona": persona})

        pairs = [((await one.take(None)).score, (await one.take(dressed)).score) for one in asked]
        return [(old, new) for old, new in pairs if old is not None and new is not None]

    def _retirements(self, ctx: Context) -> list[RetireProfile]:
        forks = [(one, parent) for one in ctx.profiles if one.parent and (parent := ctx.profile(one.parent))]
        return [
            RetireProfile(profile=fork.id, reason=f"it does no better than its parent, {parent.id}")
            for fork, parent in forks
            if self._failed(ctx, fork, parent)
        ]

    def _failed(self, ctx: Context, fork: Profile, parent: Profile) -> bool:
        """Whether a new profile has finished its probation without beating its parent.

        The selector soon stops choosing a poor profile, so the parent's tasks since then also count toward probation.
        """
        own = {z: skill for z, skill in ctx.skills(fork).items() if skill.recent}
        rated = sum(
            skill.count + sum(number > skill.recent[0][0] for number, _ in ctx.skill(parent, z).recent)
            for z, skill in own.items()
        )
        leads = [(skill.mean or 0) - estimates(ctx, [parent], z)[parent.id] for z, skill in own.items()]
        return rated >= self.probation and fmean(leads) <= 0
