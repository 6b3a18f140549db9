"""The measured gain over the unwrapped agents."""

from typing import Literal

from coevo_plugins.records.base import Record

CONTROL = "control"
"""The variant of a live task that is held out as a control: the agents answer it with nothing but people's rules."""
EVOLVED = "evolved"
"""The variant of the other tasks while a holdout runs. The gain compares the two."""


class Gain(Record):
    """The mean score of the answers given, minus that of the unwrapped agents. Print it for a summary."""

    value: float | None = None
    """The difference, from -1 to 1. None while there is too little data, or missing ratings could turn its sign."""
    low: float | None = None
    """The lower end of the 95% confidence interval."""
    high: float | None = None
    """The upper end of the 95% confidence interval."""
    method: Literal["replay", "holdout", "rehearsal"] | None = None
    """"replay" if the unwrapped agents answered the same tasks again, or "holdout" if they served some live ones.

    A live task always has people's rules, so a holdout measures what everything else adds.
    """
    controls: int = 0
    """The number of tasks that the unwrapped agents answered and were scored on."""
    rated: float = 0.0
    """The fraction of tasks that have a score."""
    needs: int | None = None
    """While there is too little data, about how many more ratings are needed."""
    caveat: str | None = None
    """Why there is no figure, or what might bias it."""

    def __str__(self) -> str:
        if self.value is None:
            return self.caveat or ""
        figure = f"{self.value:+.2f} (95% interval {self.low:+.2f} to {self.high:+.2f})"
        return f"{figure}, from {self.controls} controls by {self.method}. {self.caveat or ''}".strip()
