"""The measured gain over the unwrapped agents."""

from typing import Literal

from coevo_plugins.records.base import Record

CONTROL = "control"
"""The variant of a live task that is held out: the agents answer it as they were written."""
EVOLVED = "evolved"
"""The variant of the other tasks while a holdout runs. The gain compares the two."""


class Gain(Record):
    """The mean score of the answers given, less that of the agents as written. `value` is None until it is known."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    """The ends of a 95% interval."""
    method: Literal["replay", "holdout"] | None = None
    controls: int = 0
    """Tasks that were answered by the agents as written, and scored."""
    rated: float = 0.0
    """The share of tasks that have a score."""
    needs: int | None = None
    """While it is too early, about how many more ratings it will take."""
    caveat: str | None = None
    """Why there is no figure, or what the figure can't allow for."""

    def __str__(self) -> str:
        if self.value is None:
            return self.caveat or ""
        figure = f"{self.value:+.2f} (95% interval {self.low:+.2f} to {self.high:+.2f})"
        return f"{figure}, from {self.controls} controls by {self.method}. {self.caveat or ''}".strip()
