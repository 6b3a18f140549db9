"""The `curriculum` policy: practises the task types that are improving fastest."""

from math import sqrt
from statistics import fmean, pvariance

from pydantic import Field

from coevo_plugins import Context, Episode, Plugin, Task, hookimpl
from coevo_plugins.policies.common import series

_ROUNDS_KEPT = 100


class Curriculum(Plugin):
    """Chooses the task type for each practice round. It is experimental.

    A rise in scores takes long to show, so how often practice yields a correction is used to predict it.
    """

    name = "curriculum"
    window: int = Field(default=12, ge=2)
    """How many of a type's latest scores are compared with the same number before them."""
    explore: float = Field(default=0.1, ge=0, le=1)
    """The share of rounds for which this plugin doesn't choose the type."""

    @hookimpl
    def coevo_choose_seed(self, ctx: Context, seeds: list[Task]) -> Task | None:
        if ctx.rng.random() < self.explore:
            return None
        # Share rounds in proportion to progress. Giving all to the fastest type would exhaust it and neglect the rest.
        lately, types = ctx.state.get("lately", []), list(dict.fromkeys(seed.type for seed in seeds))
        ctx.rng.shuffle(types)
        best = max(types, key=lambda z: (self._rise(ctx, z) + self._correction_rate(ctx, z)) / (1 + lately.count(z)))
        ctx.state.set("lately", [*lately, best][-_ROUNDS_KEPT:])
        ctx.state.add(f"dropped/{best}")  # reset in coevo_periodic if the round's task is kept
        return ctx.rng.choice([seed for seed in seeds if seed.type == best])

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        if episode.purpose == "practice":
            series.write(ctx, f"corrected/{episode.task.type}", episode, episode.expected is not None)
            ctx.state.set(f"dropped/{episode.task.type}", 0)

    def _correction_rate(self, ctx: Context, z: str | None) -> float:
        """The chance that a round yields a correction. It is low if the answers are all right, or all wrong."""
        rounds = series.read(ctx, f"corrected/{z}")[-self.window :]
        dropped: int = ctx.state.get(f"dropped/{z}", 0)
        return (sum(rounds) + 0.25) / (len(rounds) + dropped + 0.5)

    def _rise(self, ctx: Context, z: str | None) -> float:
        """The recent rise in a type's scores, minus two standard errors so that noise seldom counts as progress."""
        credits = dict(credit for profile in ctx.leads for credit in ctx.skill(profile, z).recent)
        scores = [score for _, score in sorted(credits.items())][-2 * self.window :]
        if (half := len(scores) // 2) < 2:
            return 0.0
        early, late = scores[:half], scores[half:]
        doubt = sqrt((pvariance(early) + pvariance(late) + 1 / half) / half)
        return max(0.0, fmean(late) - fmean(early) - 2 * doubt)
