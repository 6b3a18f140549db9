"""Measuring the gain over the unwrapped agents, from replayed pairs or from a live holdout."""

from collections.abc import Sequence
from math import ceil, sqrt
from statistics import fmean, pvariance

from coevo_plugins.records.gain import CONTROL, EVOLVED, Gain
from coevo_plugins.store import comparisons, summary
from coevo_plugins.store.database import Transaction

_Z = 1.96
_ENOUGH = 10
_NEARLY_ALL = 0.9

_NO_CONTROL = (
    "The gain can't be measured yet: no task has a control (an answer from the unwrapped agent). That needs a "
    "repeatable agent with expected= in its feedback, or a live holdout (the proof plugin's `holdout` setting)."
)
_STEPS_ONLY = "It covers single steps, such as choosing a tool call, and not whole tasks."
_SKEW = (
    "Only {rated:.0%} of tasks have a score. If failures are rated more often than successes, the rated tasks are a "
    "skewed sample, and the report can't correct for that."
)


def measure(tx: Transaction) -> Gain:
    pairs, held = comparisons.pairs(tx), comparisons.scores(tx, CONTROL)
    served = comparisons.scores(tx, EVOLVED) if held else []
    rated, live = comparisons.scored_share(tx), min(len(held), len(served))
    skew = _SKEW.format(rated=rated) if 0 < rated < _NEARLY_ALL else ""
    if (count := max(len(pairs), live)) < _ENOUGH:
        scored = round(rated * summary.tasks(tx).served)
        needs = ceil((_ENOUGH - count) * scored / count) if count else None
        early = f"It is too early to state a gain: that needs about {needs} more ratings." if count else _NO_CONTROL
        return Gain(controls=count, rated=rated, needs=needs, caveat=f"{early} {skew}".strip())
    replayed = len(pairs) >= live
    value, low, high = paired(pairs) if replayed else unpaired(served, held)
    method = "replay" if replayed else "holdout"
    return Gain(value=value, low=low, high=high, method=method, controls=count, rated=rated, caveat=skew or None)


def measure_rehearsed(tx: Transaction) -> Gain | None:
    if not (pairs := comparisons.pairs(tx, rehearsed=True)):
        return None
    rated = comparisons.scored_share(tx)
    caveat = f"{_STEPS_ONLY} {_SKEW.format(rated=rated) if rated < _NEARLY_ALL else ''}".strip()
    if len(pairs) < _ENOUGH:
        early = f"It is too early to state a gain: that takes {_ENOUGH} rehearsed steps, and there are {len(pairs)}."
        return Gain(controls=len(pairs), rated=rated, method="rehearsal", caveat=early)
    value, low, high = paired(pairs)
    return Gain(value=value, low=low, high=high, method="rehearsal", controls=len(pairs), rated=rated, caveat=caveat)


def paired(pairs: Sequence[tuple[float, float]]) -> tuple[float, float, float]:
    """The mean score difference and its interval, from (difference, sampling probability), weighted by 1 / probability.

    Half a win, half a loss and one tie are added, as Agresti and Min do, so that a few equal pairs don't look certain.
    """
    weighed = [(lead, 1 / chance) for lead, chance in pairs]
    total = sum(weight for _, weight in weighed)
    effective = total**2 / sum(weight**2 for _, weight in weighed)
    value = sum(lead * weight for lead, weight in weighed) / total
    centre = value * effective / (effective + 2)
    spread = sum(((lead - centre) * weight * effective / total) ** 2 for lead, weight in weighed) + 1 + 2 * centre**2
    return _interval(value, centre, sqrt(spread) / (effective + 2))


def unpaired(served: Sequence[float], held: Sequence[float]) -> tuple[float, float, float]:
    """The difference of two means. A success and a failure are added to each side, as Agresti and Caffo do."""
    ours, theirs = [*served, 0.0, 1.0], [*held, 0.0, 1.0]
    error = sqrt(pvariance(ours) / len(ours) + pvariance(theirs) / len(theirs))
    return _interval(fmean(served) - fmean(held), fmean(ours) - fmean(theirs), error)


def _interval(value: float, centre: float, error: float) -> tuple[float, float, float]:
    return value, max(-1.0, min(value, centre - _Z * error)), min(1.0, max(value, centre + _Z * error))
