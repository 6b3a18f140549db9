"""Controls, from which the gain is measured: a sample of tasks is also answered as the agents were written."""

from pydantic import Field

from coevo_plugins import (
    CONTROL,
    EVOLVED,
    Briefing,
    Context,
    DataKey,
    Episode,
    Exercise,
    Plugin,
    Profile,
    RecordControl,
    answer_key,
    hookimpl,
    right_calls,
    uses_tools,
)
from coevo_plugins.policies.common import series
from coevo_plugins.policies.common.outcomes import scoring_calls
from coevo_plugins.policies.common.pools import oldest

_NEARLY_ALL = 0.9
_FOR_RULES = 11  # calls that controls leave in the budget, once a seat has rules or comments to rehearse
_ENOUGH = 100  # controls; past this the share shrinks, down to a fifth


class Proof(Plugin):
    """Answers a sample of tasks as the agents were written, to measure the gain.

    The share shrinks after 100 controls. Once a seat has rules, controls leave ten calls of the budget for `tuning`.
    """

    name = "proof"
    share: float = Field(default=0.2, ge=0, le=1)
    """The share of scorable tasks that are replayed at first."""
    holdout: float = Field(default=0.0, ge=0, lt=1)
    """The share of live tasks that get nothing but people's rules. For agents that can't be replayed, and thumbs."""
    rehearse: bool = True
    """Whether a task that can't be replayed has its steps rehearsed instead, for the rehearsed gain."""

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
        if DataKey.IMPORTED in episode.data:
            return []
        acts = any(uses_tools(attempt) for attempt in episode.attempts)
        if episode.feedback and episode.rated and not episode.only_routed:
            corrected = (episode.feedback.expected_calls if acts else episode.expected) is not None
            series.write(ctx, _corrected_key(episode), episode, corrected if corrected or episode.score != 1 else None)
        done = sum(skill.count for agent in ctx.seats for skill in ctx.skills(agent).values())
        chance = self.share * max(0.2, min(1.0, _ENOUGH / max(done, 1)) ** 2)
        if self.holdout or episode.score is None or episode.judge or ctx.rng.random() >= chance:
            return []
        rehearsable = any(step.rehearsable for one in episode.attempts for step in one.trace)
        if not rehearsable and not any(map(ctx.repeatable, ctx.leads)):
            return []  # nothing can be run again, so the past tasks needn't be read
        # A control that a model must score costs twice as much, and would leave no budget for lessons.
        if await scoring_calls(ctx):
            chance /= 2
            if ctx.rng.random() >= 0.5:
                return []
        # A pool as written has no way to choose, so its control is any one of its agents.
        leads = oldest(ctx.leads)
        profile = ctx.rng.choice(leads)
        if not acts and _failures_are_corrected(ctx, episode):
            episode = _with_approved_answer(episode)
        if (
            episode.only_routed
            or (acts and episode.expected is None)
            or not all(ctx.can_replay(episode, lead) for lead in leads)
        ):
            return await self._rehearse(ctx, episode, chance)
        if not await ctx.can_afford(episode.runs[0].usage.calls + self._reserve(ctx)):
            return []
        # Both answers go before one judge. A person's score, which only ours would have, is set aside.
        unscored = episode.model_copy(update={"score": None})
        by_person = episode.feedback is not None and episode.feedback.score is not None
        evolved = await ctx.score(unscored, episode.answer) if by_person else episode.score
        if evolved is None or (episode.expected is not None and await ctx.score(unscored, None) is None):
            return []
        control = await ctx.score(unscored, (await ctx.control(episode, profile)).answer)
        reason = "a random sample of tasks is replayed unbriefed"
        return [RecordControl(agent=profile.agent, control=control, evolved=evolved, chance=chance, reason=reason)]

    def _reserve(self, ctx: Context) -> int:
        """Otherwise controls would take each call as it is earned, and worked examples would come late."""
        able = [one for one in ctx.profiles if ctx.seats[one.agent].hides_checks]
        taught = able and any(ctx.insights(kind=kind, holders=able, limit=1) for kind in ("lesson", "comment"))
        return _FOR_RULES if taught else 1

    async def _rehearse(self, ctx: Context, episode: Episode, chance: float) -> list[RecordControl]:
        attempts = episode.runs[episode.chosen].attempts
        acting = [one for one in attempts if uses_tools(one)]
        answering = [one for one in attempts if one.final and episode.expected_of(one) is not None]
        known = [one for one in acting if right_calls(episode, one) is not None]
        if episode.only_routed:
            acting, answering = [], [one for one in attempts if one.chose][:1]
        exercises = [Exercise(ctx, episode, one) for one in (known if acting else answering)]
        whole = all(one.possible and not any(step.shortened for step in one.attempt.trace) for one in exercises)
        if not self.rehearse or not exercises or not whole or (acting and not _failures_are_corrected(ctx, episode)):
            return []
        if not await ctx.can_afford(sum(one.steps for one in exercises) + self._reserve(ctx)):
            return []
        pairs = [(await one.as_served(), (await one.take(lambda _: Briefing())).score) for one in exercises]
        evolved, control = (None if None in side else min(side) for side in zip(*pairs, strict=True))
        if evolved is None:
            return []
        agent, reason = exercises[0].attempt.agent, "a random sample of steps is rehearsed unbriefed"
        return [
            RecordControl(agent=agent, reason=reason, control=control, evolved=evolved, chance=chance, rehearsed=True)
        ]


def _with_approved_answer(episode: Episode) -> Episode:
    """A thumbs-up on a short answer says what the right one is, so that successes get controls as failures do."""
    given, right = episode.feedback, episode.answer
    if isinstance(right, dict):
        right = {name: part for name, part in right.items() if name != "reasoning" and answer_key(part)} or None
    elif isinstance(right, str):
        key = answer_key(right)
        right = right if key == right.strip().casefold() else key  # in its own spelling, for a strict scorer
    if given is None or given.score != 1 or given.expected is not None or given.seat:
        return episode
    return episode.model_copy(update={"feedback": given.model_copy(update={"expected": right})})


def _failures_are_corrected(ctx: Context, episode: Episode) -> bool:
    """A success shows what is right, and a bare thumbs-down doesn't. Successes alone would pass for a gain."""
    corrected = series.read(ctx, _corrected_key(episode))
    return bool(corrected) and sum(corrected) >= _NEARLY_ALL * len(corrected)


def _corrected_key(episode: Episode) -> str:
    return f"corrected#{min(episode.pool)}"
