"""Chooses who answers by Thompson sampling: sample a skill for each candidate, and pick the highest."""

import random
from collections.abc import Mapping

import numpy as np
from pydantic import Field

from coevo_plugins import Context, Episode, Plugin, Profile, Task, hookimpl
from coevo_plugins.policies.common import centres
from coevo_plugins.policies.common.beliefs import Belief, beliefs

_CENTRED_AFTER = 10
_SHORT_RECORD = 5
_THRIFT = 0.03  # how much higher the dearest agent's sampled skill must be than that of a free agent


class Thompson(Plugin):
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
        draws = self.draw(beliefs(skills, z, await _type_similarities(ctx, task)), ctx.rng)
        tokens = ctx.state.get("tokens", {})
        prices = self.prices or {agent: ctx.policy.cost(agent) or 0 for agent in ctx.policy.prices}
        costs = {p.id: tokens.get(p.agent, 0) * prices.get(p.agent, 1) for p in candidates}
        top_cost = max(costs.values()) or 1

        def merit(profile: Profile) -> tuple[bool, float]:
            suits = profile.parent is None or z in skills[profile.id]  # a fork serves only its own types
            return suits, draws[profile.id] - _THRIFT * costs[profile.id] / top_cost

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
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        if len(ctx.seats) > 1 and episode.usage.tokens:
            tokens = ctx.state.get("tokens", {})
            for attempt in episode.attempts:
                used = attempt.usage.tokens
                tokens[attempt.agent] = 0.9 * tokens.get(attempt.agent, used) + 0.1 * used
            ctx.state.set("tokens", tokens, shared=True)


async def _type_similarities(ctx: Context, task: Task) -> dict[str, float]:
    """The cosine similarity of each task type's centroid to that of this task's type."""
    prefix = f"centre/{ctx.embedder}/"
    if centres.count(ctx, own := f"{prefix}{task.type}") < _CENTRED_AFTER:
        centres.add(ctx, own, (await ctx.embed([task.query]))[0])
    centre, keys = np.array(ctx.state.array(own))[:-1], ctx.state.keys()
    near = centres.cosines(ctx, [key for key in keys if key.startswith(prefix)], centre / (np.linalg.norm(centre) or 1))
    return {key.removeprefix(prefix): cosine for key, cosine in near.items()}
