"""Measuring the gain over the unwrapped agents, from replayed pairs or from a live holdout.

People choose what to rate, often by how it went. So the gain is worked out under each extreme reading of what is
missing, and without each of the busiest customers. It is stated only if its sign is the same under all of them.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from math import ceil, sqrt
from statistics import fmean
from typing import Any

import numpy as np

from coevo_plugins.records.gain import CONTROL, EVOLVED, Gain, Trend
from coevo_plugins.store import comparisons, summary
from coevo_plugins.store.comparisons import Pair, Served
from coevo_plugins.store.database import Transaction

Estimate = tuple[float, float, float]
"""A value, and the two ends of its interval."""
Method = Callable[[Sequence[Served], Sequence[Pair]], list[Estimate]]
"""Gives the estimate, and then what it would be under each extreme reading. Nothing if it has too little data."""

_Z = 1.96
ENOUGH = 10
_NEARLY_ALL = 0.9
_SUCCESS = 0.8
_SLIGHT = 0.02  # readings that are this close agree, whatever their signs
_BUSIEST = 5
_STALLED = 30  # ratings for each control, where about five are usual
_TREND_TASKS = 100  # at each end

_NO_CONTROL = (
    "The gain can't be measured yet: no task has a control (an answer from the unwrapped agent). That needs a "
    "repeatable agent with expected= in its feedback, or a live holdout (the proof plugin's `holdout` setting)."
)
_FEW_CONTROLS = (
    "The gain can't be measured: it takes ten controls (answers from the unwrapped agent), and {scored:,} ratings have "
    "given {count}. That needs expected= in the feedback on failures, or a live holdout (the proof plugin's `holdout` "
    "setting)."
)
_SKEW = (
    "Only {rated:.0%} of tasks have a score. If failures are rated more often than successes, the rated tasks are a "
    "skewed sample, and the report can't correct for that."
)
_DEPENDS = "No gain can be stated: whether it is a gain or a loss depends on "
_ON_THE_REST = (
    "the tasks that have no score or no control. Rate successes as well as failures, and give each failure its right "
    "answer. If few tasks can be rated, use a live holdout (the proof plugin's `holdout` setting)."
)
_ON_THE_UNREAD = "{count} controls whose answers the scorer couldn't read. Pass a scorer= that can."
_ON_ONE_CUSTOMER = "one customer's ratings. It needs more from staff, or from other customers, each with a scope."
_COVERS = {
    "holdout": "Held-out tasks keep people's rules, so it leaves out what those gain.",
    "rehearsal": "It covers single steps, such as choosing a tool call, and not whole tasks.",
}


def measure(tx: Transaction) -> Gain:
    tasks, pairs, rated = comparisons.served(tx), comparisons.pairs(tx), comparisons.scored_share(tx)
    live = min(len(_scores(tasks, variant)) for variant in (CONTROL, EVOLVED))
    if (count := max(len(pairs), live)) < ENOUGH:
        scored = round(rated * summary.tasks(tx).served)
        needs = ceil((ENOUGH - count) * scored / count) if count else None
        early = f"It is too early to state a gain: that needs about {needs} more ratings." if count else _NO_CONTROL
        if count and scored >= _STALLED * (count + 1):
            needs, early = None, _FEW_CONTROLS.format(count=count, scored=scored)
        return Gain(controls=count, rated=rated, needs=needs, caveat=f"{early} {_skew(rated)}".strip())
    methods = [(len(pairs), "replay", _replayed, pairs), (live, "holdout", _held_out, [])]
    gains = [
        _stated(estimate, tasks, own, method=name, controls=count, rated=rated)
        for count, name, estimate, own in methods
        if count >= ENOUGH
    ]
    return max(gains, key=lambda gain: (gain.value is not None, gain.controls))


def trend(tx: Transaction) -> Trend | None:
    scores = [score for _, score, variant in summary.scores(tx) if variant != CONTROL]
    if (size := min(_TREND_TASKS, len(scores) // 2)) < ENOUGH:
        return None
    _, low, high = unpaired(late := scores[-size:], early := scores[:size])
    return Trend(early=fmean(early), late=fmean(late), tasks=size, low=low, high=high)


def measure_rehearsed(tx: Transaction) -> Gain | None:
    if not (pairs := comparisons.pairs(tx, rehearsed=True)):
        return None
    facts: dict[str, Any] = {"method": "rehearsal", "controls": len(pairs), "rated": comparisons.scored_share(tx)}
    if len(pairs) < ENOUGH:
        early = f"It is too early to state a gain: that takes {ENOUGH} rehearsed steps, and there are {len(pairs)}."
        return Gain(**facts, caveat=early)
    return _stated(_replayed, comparisons.served(tx), pairs, **facts)


def _stated(estimate: Method, tasks: Sequence[Served], pairs: Sequence[Pair], **facts: Any) -> Gain:
    if not _agree(readings := estimate(tasks, pairs)):
        unread = sum(pair.control is None for pair in pairs)
        mostly_unread = unread > (1 - facts["rated"]) * len(pairs)
        return Gain(**facts, caveat=_DEPENDS + (_ON_THE_UNREAD.format(count=unread) if mostly_unread else _ON_THE_REST))
    ratings = Counter[str]()
    for one in tasks:
        ratings.update({} if one.customer is None else {one.customer: one.tasks})
    for customer, _ in ratings.most_common(_BUSIEST):
        rest = [one for one in tasks if one.customer != customer], [one for one in pairs if one.customer != customer]
        if not (without := estimate(*rest)) or not _agree(readings := [*readings, without[0]]):
            return Gain(**facts, caveat=_DEPENDS + _ON_ONE_CUSTOMER)
    values, lows, highs = zip(*readings, strict=True)
    caveat = f"{_COVERS.get(facts['method'], '')} {_skew(facts['rated'])}".strip()
    return Gain(**facts, value=values[0], low=min(lows), high=max(highs), caveat=caveat or None)


def _agree(readings: Sequence[Estimate]) -> bool:
    values = sorted(value for value, _, _ in readings)
    return bool(values) and (values[0] * values[-1] > 0 or values[-1] - values[0] <= _SLIGHT)


def _skew(rated: float) -> str:
    return _SKEW.format(rated=rated) if 0 < rated < _NEARLY_ALL else ""


def _replayed(tasks: Sequence[Served], pairs: Sequence[Pair]) -> list[Estimate]:
    """Successes and failures each count as often as they occur, however many of them got a control."""
    agents, counts = {pair.needs for pair in pairs}, Counter[bool | None]()
    for one in tasks:
        counts[_succeeded(one.score)] += one.tasks * (one.needs in agents and one.variant != CONTROL)
    leads, worst, best = list[tuple[float, float]](), 0.0, 0.0
    for success in (False, True):
        own = [pair for pair in pairs if _succeeded(pair.score) is success]
        drawn = sum(1 / pair.chance for pair in own)
        if not own or not counts[success]:
            worst, best = worst + counts[success] * (success - 1), best + counts[success] * success
            own = []
        lows = [pair.evolved - (1 if pair.control is None else pair.control) for pair in own]
        highs = [pair.evolved - (pair.control or 0) for pair in own]
        for pair, low, high in zip(own, lows, highs, strict=True):
            stands_for = counts[success] / drawn / pair.chance
            worst, best = worst + low * stands_for, best + high * stands_for
            leads += [] if pair.control is None else [(low, 1 / stands_for)]
        # Every unrated task may be a failure, or a success. One extreme pair is added, in case there are few.
        if success:
            best += counts[None] * (sum(highs) + 1) / (len(own) + 1)
        else:
            worst += counts[None] * (sum(lows) - 1) / (len(own) + 1)
    if 2 * len(leads) < ENOUGH:
        return []
    value, low, high = paired(leads)
    ends = sorted((worst / counts.total(), best / counts.total()))
    within = min(max(value, ends[0] - 1e-9), ends[1] + 1e-9)  # but for rounding
    return [(one, max(-1.0, low + one - value), min(1.0, high + one - value)) for one in (within, *ends)]


def _held_out(tasks: Sequence[Served], _: Sequence[Pair]) -> list[Estimate]:
    """Raters can't tell the two groups apart, so they pass over the same kind of task in each."""
    groups = [[_scores(tasks, variant, unrated) for variant in (EVOLVED, CONTROL)] for unrated in (None, 0.0, 1.0)]
    return [unpaired(*both) for both in groups] if 2 * min(map(len, groups[0])) >= ENOUGH else []


def _scores(tasks: Sequence[Served], variant: str, unrated: float | None = None) -> list[float]:
    scored = ((unrated if one.score is None else one.score, one.tasks) for one in tasks if one.variant == variant)
    return [score for score, count in scored if score is not None for _ in range(count)]


def _succeeded(score: float | None) -> bool | None:
    return None if score is None else score >= _SUCCESS


def paired(pairs: Sequence[tuple[float, float]]) -> Estimate:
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


def unpaired(served: Sequence[float], held: Sequence[float]) -> Estimate:
    """The difference of two means. A success and a failure are added to each side, as Agresti and Caffo do."""
    ours, theirs = [*served, 0.0, 1.0], [*held, 0.0, 1.0]
    error = sqrt(np.var(ours) / len(ours) + np.var(theirs) / len(theirs))
    return _interval(fmean(served) - fmean(held), fmean(ours) - fmean(theirs), error)


def _interval(value: float, centre: float, error: float) -> Estimate:
    return value, max(-1.0, min(value, centre - _Z * error)), min(1.0, max(value, centre + _Z * error))
