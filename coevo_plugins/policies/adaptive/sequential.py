"""Tests that stay valid when they are looked at after every task."""

from collections.abc import Sequence
from math import lgamma, log

import numpy as np
from numpy.typing import NDArray

Trial = Sequence[tuple[int, float, bool, float]]

# The alternatives that a trial weighs: how well tasks go without the lesson, and with it.
_WITHOUT, _WITH = np.array(
    [
        (mid - gap / 2, mid + gap / 2)
        for mid in np.arange(0.1, 1, 0.1)
        for gap in (0.1, 0.18, 0.3, 0.6)
        if abs(mid - 0.5) + gap / 2 < 0.495
    ]
).T


def evidence_of(trial: Trial, *, helping: bool) -> float:
    """An e-value: unless the lesson helps (or harms), the chance that this ever reaches k is at most 1 / k.

    It bets on the coin, given the score. The coin is ours and fair, so the bet holds however the base rate drifts,
    and however much more often failures are rated than successes.
    """
    if not trial:
        return 1.0
    _, chance, shown, score = np.array(trial, dtype=float).T[:, :, None]
    on, off = (_WITH, _WITHOUT) if helping else (_WITHOUT, _WITH)
    actual, mixed = shown * on + (1 - shown) * off, chance * on + (1 - chance) * off
    bets = score * np.log(actual / mixed) + (1 - score) * np.log((1 - actual) / (1 - mixed))
    return float(np.exp(np.minimum(bets.sum(axis=0), 500)).mean())


def change_point(scores: Sequence[float], threshold: float) -> int:
    """Where the scores most plainly changed level, if the log-likelihood ratio passes the threshold. Otherwise 0."""
    if len(scores) < 2:
        return 0
    sums, counts = np.cumsum(scores, dtype=float), np.arange(1.0, len(scores) + 1)
    whole = _fit(sums, counts)
    ratios = whole[:-1] + _fit(sums[-1] - sums[:-1], counts[-1] - counts[:-1]) - whole[-1]
    at = int(ratios.argmax())
    return at + 1 if ratios[at] > threshold else 0


def fall(scores: Sequence[float], threshold: float) -> int:
    """Where the scores changed for the worse, or 0. It looks past a rise, such as early learning."""
    start = 0
    while at := change_point(scores[start:], threshold):
        if np.mean(scores[start + at :]) < np.mean(scores[start : start + at]):
            return start + at
        start += at
    return 0


def log_evidence_of_difference(a: tuple[float, int], b: tuple[float, int]) -> float:
    """The log of an e-value against two (total, count) records having one rate, whoever chose which to try next."""
    apart = sum(lgamma(total + 1) + lgamma(count - total + 1) - lgamma(count + 2) for total, count in (a, b))
    total, count = a[0] + b[0], a[1] + b[1]
    return apart - sum(part * log(part / count) for part in (total, count - total) if part > 0)


def _fit(sums: NDArray[np.float64], counts: NDArray[np.float64]) -> NDArray[np.float64]:
    means = np.clip(sums / counts, 1e-9, 1 - 1e-9)
    fit: NDArray[np.float64] = sums * np.log(means) + (counts - sums) * np.log(1 - means)
    return fit
