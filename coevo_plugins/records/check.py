"""The result of running golden tasks through an application."""

from statistics import fmean

from pydantic import JsonValue

from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import Record, Usage
from coevo_plugins.records.describing import calls_text
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.shortening import shorten
from coevo_plugins.records.trace import ToolCall

_CHARS = 300


class CheckedTask(Record):
    """One golden task, and how it went."""

    place: str
    """Where it is in its file or list."""
    text: str
    """The task."""
    wanted: dict[str, JsonValue]
    """Whichever of "expected", "expected_calls" and "speaker" its row has."""
    score: float = 0.0
    """From 0 to 1. A task that raised, or whose answer couldn't be scored, has 0."""
    reason: str | None = None
    """The error, or what the scorer or the verifier said."""
    answer: JsonValue = None
    """The answer that was given."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The tool calls that were made."""
    workers: tuple[str, ...] = ()
    """The seats that did the work."""
    shown: dict[str, list[Insight]] = {}  # noqa: RUF012
    """By seat, the rules, comments and examples that were in its prompt."""

    def __str__(self) -> str:
        facts = [
            *self.wanted.items(),
            ("answer", self.answer),
            ("tool calls", self.tool_calls and calls_text(self.tool_calls)),
            ("worked on by", "speaker" in self.wanted and ", ".join(self.workers)),
            ("reason", self.reason),
        ]
        for seat, own in self.shown.items():
            facts += [
                (f"{seat} was shown the {'rule' if one.kind == 'lesson' else one.kind} {one.id}", _content(one))
                for one in own
            ] or [(f"{seat} was shown", "nothing")]
        lines = (
            f"  {label}: {_line(value)}" for label, value in facts if value is not False and value not in (None, ())
        )
        return "\n".join((f"{self.place} scored {self.score:.2g}: {_line(self.text)}", *lines))


class Check(Record):
    """What `Evolution.check` found. Print it for each failure, and the score."""

    tasks: list[CheckedTask]
    """Every task, in order."""
    min_score: float
    """The mean score that it had to reach."""
    usage: Usage
    """What it cost. The store doesn't count it."""

    @property
    def score(self) -> float:
        """The mean score."""
        return fmean(one.score for one in self.tasks)

    @property
    def passed(self) -> bool:
        """Whether the score reached `min_score`."""
        return round(self.score, 9) >= self.min_score

    @property
    def failures(self) -> list[CheckedTask]:
        """The tasks that scored under 1."""
        return [one for one in self.tasks if one.score < 1]

    def __str__(self) -> str:
        right = f"{len(self.tasks) - len(self.failures)} of {len(self.tasks)} tasks right"
        verdict = (
            f"{'Passed' if self.passed else 'Failed'}: the score is {self.score:.4g}, and {self.min_score:g} is needed"
        )
        return "\n\n".join((*map(str, self.failures), f"{verdict} ({right}, {self.usage.calls} model calls)."))


class CheckFailed(AssertionError):
    """`Evolution.check` scored too low. Its message names each failing task, and `result` has them all."""

    def __init__(self, result: Check) -> None:
        super().__init__(result)
        self.result = result


def _content(insight: Insight) -> str:
    return insight.task if insight.kind == "lesson" else f"{_line(insight.task)[:150]} -> {insight.answer}"


def _line(value: object) -> str:
    return " ".join(as_text(shorten(as_text(value), _CHARS)).split())  # type: ignore[arg-type]
