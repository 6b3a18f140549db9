"""`curriculum`: practice goes to the task types where learning is fastest."""

from math import sqrt
from statistics import fmean, pvariance

from pydantic import Field

from coevo_plugins import Context, Episode, Plugin, Task, hookimpl
from coevo_plugins.policies.adaptive import series

_ROUNDS_KEPT = 100


class Curriculum(Plugin):
    """A rise in scores is slow to show, so the corrections that practice yields stand in for the rise to come."""

    name = "curriculum"
    window: int = Field(default=12, ge=2)
    """The latest scores of a type are compared with as many before them."""
    explore: float = Field(default=0.1, ge=0, le=1)

    @hookimpl
    def coevo_choose_seed(self, ctx: Context, seeds: list[Task]) -> Task | None:
        if ctx.rng.random() < self.explore:
            return None
        # Rounds are shared in proportion to pace. Giving all to the fastest would exhaust it, and starve the rest.
        lately, types = ctx.state.get("lately", []), list(dict.fromkeys(seed.type for seed in seeds))
        ctx.rng.shuffle(types)
        best = max(types, key=lambda z: (self._rise(ctx, z) + self._promise(ctx, z)) / (1 + lately.count(z)))
        ctx.state.set("lately", [*lately, best][-_ROUNDS_KEPT:])
        ctx.state.add(f"dropped/{best}")  # until the round turns out to have kept its task
        return ctx.rng.choice([seed for seed in seeds if seed.type == best])

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        if episode.purpose == "practice":
            series.write(ctx, f"corrected/{episode.task.type}", episode, episode.expected is not None)
            ctx.state.set(f"dropped/{episode.task.type}", 0)

    def _promise(self, ctx: Context, z: str | None) -> float:
        """The chance of a correction. On a type that is mastered, or hopeless, no answer corrects another."""
        rounds = series.read(ctx, f"corrected/{z}")[-self.window :]
        dropped: int = ctx.state.get(f"dropped/{z}", 0)
        return (sum(rounds) + 0.25) / (len(rounds) + dropped + 0.5)

    def _rise(self, ctx: Context, z: str | None) -> float:
        """Less two standard errors, so that noise seldom passes for progress."""
        credits = dict(credit for profile in ctx.leads for credit in ctx.skill(profile, z).recent)
        scores = [score for _, score in sorted(credits.items())][-2 * self.window :]
        if (half := len(scores) // 2) < 2:
            return 0.0
        early, late = scores[:half], scores[half:]
        doubt = sqrt((pvariance(early) + pvariance(late) + 1 / half) / half)
        return max(0.0, fmean(late) - fmean(early) - 2 * doubt)
