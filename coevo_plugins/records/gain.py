"""The measured gain over the unwrapped agents."""

from typing import Literal

from coevo_plugins.records.base import Record

CONTROL = "control"
"""The variant of a live task that is held out as a control: the agents answer it with nothing but people's rules."""
EVOLVED = "evolved"
"""The variant of the other tasks while a holdout runs. The gain compares the two."""
IMPORTED = "imported"
"""The variant of a task from another tool's traces. We didn't brief its answer, so it is no part of the gain."""


class Trend(Record):
    """The scores of the earliest rated tasks and of the latest. Unlike a gain, it doesn't say what changed them."""

    early: float
    """The mean score of the earliest."""
    late: float
    """The mean score of the latest."""
    tasks: int
    """How many tasks each mean is of."""
    low: float
    """The lower end of the 95% confidence interval of the change."""
    high: float
    """The upper end."""

    def __str__(self) -> str:
        change = f"the change's 95% interval is {self.low:+.2f} to {self.high:+.2f}"
        return f"{self.early:.2f} on the first {self.tasks} rated tasks, {self.late:.2f} on the latest; {change}"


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
