"""Chooses who answers by Thompson sampling: sample a skill for each candidate, and pick the highest.

A skill is that on the task's type, moved by the agent's scores on the nearest past tasks.
"""

import random
from collections.abc import Mapping

import numpy as np
from pydantic import Field

from coevo_plugins import AddInsight, Context, Episode, Plugin, Profile, Task, hookimpl
from coevo_plugins.policies.common import centres, nearby
from coevo_plugins.policies.common.beliefs import Belief, beliefs

_CENTRED_AFTER = 10
_SHORT_RECORD = 5
_NEAR_WEIGHT = 8.0  # in tasks: how much surer a skill is once the nearest tasks have moved it
_SECOND_CHANCES = 5  # rated tasks on which a pupil is presumed to be as good as the best
_THRIFT = 0.03  # how much higher the dearest agent's sampled skill must be than that of a free agent


class Thompson(Plugin):
    """Chooses who answers, by Thompson sampling of the skills on the task's type, with a sharpened draw.

    A new type starts from the skills on similar types, and the scores on the nearest tasks move the draw. Old evidence
    fades, and is dropped when an agent's score shifts. Between equals, the cheaper agent wins.
    """

    name = "selector"
    team_size: int = Field(default=1, ge=1)
    sharpness: float = Field(default=8.0, ge=1)
    """Higher values explore less. 1 is plain Thompson sampling, which explores more than is worthwhile."""
    prices: dict[str, float] = Field(default_factory=dict)
    """The relative price of a token, by agent name. By default `Policy.prices`, or else 1."""

    @hookimpl
    async def coevo_select_team(
        self, ctx: Context, task: Task, candidates: list[Profile], size: int | None
    ) -> list[Profile]:
        z, size = task.type or "", size or self.team_size
        if len(candidates) == 1:
            return candidates
        skills = {profile.id: ctx.skills(profile) for profile in candidates}
        found = beliefs(skills, z, await _type_similarities(ctx, task))
        found |= (taught := _taught(ctx, task, candidates, found))
        usual = {one.agent: _mean(found[one.id]) for one in reversed(candidates) if one.id not in taught}
        shifts = await nearby.shifts(ctx, task, usual) if len({one.agent for one in candidates}) > 1 else {}
        for id in (profile.id for profile in candidates if shifts.get(profile.agent)):
            (wins, losses), mean = found[id], _mean(found[id])
            found[id] = wins + _NEAR_WEIGHT * mean, losses + _NEAR_WEIGHT * (1 - mean)
        draws = self.draw(found, ctx.rng)
        tokens = ctx.state.get("tokens", {})
        prices = self.prices or {agent: ctx.policy.cost(agent) or 0 for agent in ctx.policy.prices}
        costs = {p.id: tokens.get(p.agent, 0) * prices.get(p.agent, 1) for p in candidates}
        top_cost = max(costs.values()) or 1

        def merit(profile: Profile) -> tuple[bool, float]:
            suits = profile.parent is None or z in skills[profile.id]  # a fork serves only its own types
            return suits, draws[profile.id] + shifts.get(profile.agent, 0) - _THRIFT * costs[profile.id] / top_cost

        return sorted(candidates, key=merit, reverse=True)[:size]

    def draw(self, found: Mapping[str, Belief], rng: random.Random) -> dict[str, float]:
        draws = {}
        for id, (successes, failures) in found.items():
            # Sharpen less when there are few scores, so that an unlucky start doesn't exclude a profile.
            count = successes + failures - 2
            factor = 1 + (self.sharpness - 1) * count / (count + _SHORT_RECORD)
            draws[id] = rng.betavariate(1 + factor * (successes - 1), 1 + factor * (failures - 1))
        return draws

    @hookimpl
    def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[AddInsight]:
        rivals = {one.agent for one in ctx.leads}
        rivals = rivals if len(rivals) > 1 else {name for name, seat in ctx.seats.items() if seat.places}
        scores = {one.agent: episode.credits[one.profile] for one in episode.team if one.profile in episode.credits}
        if speaker := episode.feedback.speaker if episode.feedback else None:
            scores = {one.agent: 0.0 for one in episode.team} | {speaker: 1.0}
        return nearby.note_of(episode, {agent: score for agent, score in scores.items() if agent in rivals})

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        if len(ctx.seats) > 1 and episode.usage.tokens:
            tokens = ctx.state.get("tokens", {})
            for attempt in episode.attempts:
                used = attempt.usage.tokens
                tokens[attempt.agent] = 0.9 * tokens.get(attempt.agent, used) + 0.1 * used
            ctx.state.set("tokens", tokens, shared=True)


def _mean(belief: Belief) -> float:
    return belief[0] / sum(belief)


def _taught(ctx: Context, task: Task, candidates: list[Profile], found: Mapping[str, Belief]) -> dict[str, Belief]:
    """A member that a teammate has just taught starts afresh, or its old record would keep it benched for ever."""
    best, afresh = max(found.values(), key=_mean), dict[str, Belief]()
    lessons = [one for one in ctx.insights(kind="lesson", holders=candidates) if one.origin.profile]
    for profile in candidates:
        own = [one for one in lessons if one.held_by(profile) and one.origin.profile != profile.id]
        if since := max((one.origin.number for one in own if one.named_type in (None, task.type)), default=0):
            scores = [score for number, score in ctx.skill(profile, task.type).recent if number > since]
            belief = best if len(scores) < _SECOND_CHANCES else (1 + sum(scores), 1 + len(scores) - sum(scores))
            afresh |= {profile.id: belief} if _mean(belief) > _mean(found[profile.id]) else {}
    return afresh


async def _type_similarities(ctx: Context, task: Task) -> dict[str, float]:
    """The cosine similarity of each task type's centroid to that of this task's type."""
    prefix = f"centre/{ctx.embedder}/"
    if centres.count(ctx, own := f"{prefix}{task.type}") < _CENTRED_AFTER:
        centres.add(ctx, own, (await ctx.embed([task.query]))[0])
    centre, keys = np.array(ctx.state.array(own))[:-1], ctx.state.keys()
    near = centres.cosines(ctx, [key for key in keys if key.startswith(prefix)], centre / (np.linalg.norm(centre) or 1))
    return {key.removeprefix(prefix): cosine for key, cosine in near.items()}
