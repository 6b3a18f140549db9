"""The record of predictions that were made before their outcomes were known, and the threshold that it supports."""

import numpy as np
from numpy.typing import NDArray

from coevo_plugins import Context
from coevo_plugins.gates import change_point, fall

_KEPT = 1000
_COVERAGES = (1.0, 0.96, 0.92, 0.85, 0.7, 0.5, 0.25)
_RISK = 0.1  # the chance that a threshold is accepted although its true error is over the bound
_CHANGE = 8.0  # the log-likelihood ratio that counts as a change in the error rate


class Calibration:
    """Rows of (episode number, confidence, 1 if right), oldest first, under one key of the plugin's state."""

    def __init__(self, ctx: Context, key: str, *, shared: bool = True) -> None:
        self._ctx, self._key, self._shared = ctx, key, shared
        stored = ctx.state.array(key)
        self.rows: NDArray[np.float64] = np.empty((0, 3)) if stored is None else stored.reshape(-1, 3)

    def put(self, number: int, confidence: float, right: bool | None) -> None:
        """Set an episode's row, or remove it if the outcome is unknown."""
        others = self.rows[self.rows[:, 0] != number]
        if right is not None:
            self.keep(np.insert(others, np.searchsorted(others[:, 0], number), (number, confidence, right), axis=0))
        elif len(others) < len(self.rows):
            self.keep(others)

    def keep(self, rows: NDArray[np.float64]) -> None:
        self.rows = rows[-_KEPT:]
        self._ctx.state.set(self._key, self.rows.ravel().tolist(), shared=self._shared)

    def forget_before(self, number: int) -> None:
        self.keep(self.rows[self.rows[:, 0] >= number])

    def threshold(self, bound: float) -> float | None:
        """The lowest confidence from which the error is shown to be within the bound, or None if there is none.

        Each candidate gets an exact binomial test, with Bonferroni's correction for trying several.
        """
        from scipy.special import bdtr

        if not len(self.rows):
            return None
        ranked = self.rows[np.argsort(-self.rows[:, 1])]
        levels = ranked[(np.array(_COVERAGES) * (len(ranked) - 1)).astype(int), 1]
        counts = np.searchsorted(-ranked[:, 1], -levels, side="right")
        errors = counts - np.cumsum(ranked[:, 2])[counts - 1]
        passed = levels[bdtr(errors, counts, bound) <= _RISK / len(_COVERAGES)]
        return float(passed[0]) if len(passed) else None

    def refutes(self, threshold: float, bound: float) -> bool:
        """Whether the error from this confidence up is clearly over the bound."""
        from scipy.special import bdtr

        right = self.above(threshold)[:, 2]
        return bool(len(right)) and bool(bdtr(right.sum(), len(right), 1 - bound) < 0.01)

    def above(self, threshold: float | None) -> NDArray[np.float64]:
        """The rows from a confidence up. By default, the more confident half."""
        if threshold is None and len(self.rows):
            threshold = float(np.median(self.rows[:, 1]))
        return self.rows[self.rows[:, 1] >= (threshold or 0)]

    def fell_at(self, threshold: float, bound: float) -> int | None:
        """The number of the episode from which confident predictions have been wrong far more often than allowed."""
        rows = self.above(threshold)
        at = fall(rows[:, 2].tolist(), _CHANGE)
        return int(rows[at, 0]) if at and 1 - rows[at:, 2].mean() > 2 * bound else None

    def changed_at(self) -> int | None:
        """The number of the episode from which the more confident half have done better or worse."""
        rows = self.above(None)
        return int(rows[at, 0]) if (at := change_point(rows[:, 2].tolist(), _CHANGE)) else None
