"""Sequential statistical tests, which stay valid when they are checked after every task."""

from collections.abc import Sequence
from math import lgamma, log

import numpy as np
from numpy.typing import NDArray

Trial = Sequence[tuple[int, float, bool, float]]
"""An A/B test's rows: (episode number, chance of being shown, whether it was shown, score)."""

# The alternative hypotheses: pairs of success rates without the lesson and with it.
_WITHOUT, _WITH = np.array(
    [
        (mid - gap / 2, mid + gap / 2)
        for mid in np.arange(0.1, 1, 0.1)
        for gap in (0.1, 0.18, 0.3, 0.6)
        if abs(mid - 0.5) + gap / 2 < 0.495
    ]
).T


def evidence_of(trial: Trial, *, helping: bool) -> float:
    """The e-value that a lesson helps, or with `helping=False` that it harms. Higher is stronger evidence.

    If it has no such effect, the chance that this ever reaches k is at most 1 / k. The test measures how well each
    score predicts whether the lesson was shown. We randomize that with a known chance, so the test stays valid when the
    base rate drifts, and when failures are rated more often than successes.
    """
    if not trial:
        return 1.0
    _, chance, shown, score = np.array(trial, dtype=float).T[:, :, None]
    on, off = (_WITH, _WITHOUT) if helping else (_WITHOUT, _WITH)
    actual, mixed = shown * on + (1 - shown) * off, chance * on + (1 - chance) * off
    bets = score * np.log(actual / mixed) + (1 - score) * np.log((1 - actual) / (1 - mixed))
    return float(np.exp(np.minimum(bets.sum(axis=0), 500)).mean())


def change_point(scores: Sequence[float], threshold: float) -> int:
    """The index at which the mean score most likely changed, or 0 if no log-likelihood ratio passes `threshold`."""
    if len(set(scores)) < 2:
        return 0
    sums, counts = np.cumsum(scores, dtype=float), np.arange(1.0, len(scores) + 1)
    whole = _fit(sums, counts)
    ratios = whole[:-1] + _fit(sums[-1] - sums[:-1], counts[-1] - counts[:-1]) - whole[-1]
    at = int(ratios.argmax())
    return at + 1 if ratios[at] > threshold else 0


def fall(scores: Sequence[float], threshold: float) -> int:
    """The index at which the scores dropped, or 0 if they haven't. Earlier rises, as from learning, are skipped."""
    start = 0
    while at := change_point(scores[start:], threshold):
        if np.mean(scores[start + at :]) < np.mean(scores[start : start + at]):
            return start + at
        start += at
    return 0


def log_evidence_of_difference(a: tuple[float, int], b: tuple[float, int]) -> float:
    """The log of the e-value that two (total, count) records have different success rates.

    It is valid however the next one to try was chosen.
    """
    apart = sum(lgamma(total + 1) + lgamma(count - total + 1) - lgamma(count + 2) for total, count in (a, b))
    total, count = a[0] + b[0], a[1] + b[1]
    return apart - sum(part * log(part / count) for part in (total, count - total) if part > 0)


def _fit(sums: NDArray[np.float64], counts: NDArray[np.float64]) -> NDArray[np.float64]:
    means = np.clip(sums / counts, 1e-9, 1 - 1e-9)
    fit: NDArray[np.float64] = sums * np.log(means) + (counts - sums) * np.log(1 - means)
    return fit
