"""`curriculum`: practice goes to the task types where the scores are rising fastest."""

from math import sqrt
from statistics import fmean, pvariance

from pydantic import Field

from coevo_plugins import Context, Plugin, Task, hookimpl


class Curriculum(Plugin):
    """A Thompson draw on each type's progress. One that is mastered, or hopeless, shows none and is left alone."""

    name = "curriculum"
    window: int = Field(default=12, ge=2)
    """The latest scores of a type are compared with as many before them."""
    least: int = Field(default=2, ge=2)
    """A type with fewer scores goes first."""
    explore: float = Field(default=0.1, ge=0, le=1)

    @hookimpl
    def coevo_choose_seed(self, ctx: Context, seeds: list[Task]) -> Task | None:
        if ctx.rng.random() < self.explore:
            return None
        draws = {z: self._draw(ctx, z) for z in dict.fromkeys(seed.type for seed in seeds)}
        best = max(draws, key=draws.__getitem__)
        return ctx.rng.choice([seed for seed in seeds if seed.type == best])

    def _draw(self, ctx: Context, z: str | None) -> float:
        credits = dict(credit for profile in ctx.leads for credit in ctx.skill(profile, z).recent)
        scores = [score for _, score in sorted(credits.items())][-2 * self.window :]
        if len(scores) < self.least:
            return (
                ctx.rng.random()
            )  # and not always first, or one whose tasks never pass the filter would take every round
        half = len(scores) // 2
        doubt = sqrt((pvariance(scores) + 0.1 / len(scores)) * 4 / len(scores))
        return abs(ctx.rng.gauss(max(0.0, fmean(scores[half:]) - fmean(scores[:half])), doubt))
