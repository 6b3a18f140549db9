"""What every arm is given, and what it hands back."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, JsonValue

from benchmarks.real.replies import CachedModel, RecordedModel
from coevo_plugins import Briefing, Evolution, Insight, Task, Usage
from coevo_plugins.scorers import code
from coevo_plugins.streams import scoring
from coevo_plugins.streams.agents import check_models
from coevo_plugins.streams.reader import Item, read_stream
from coevo_plugins.streams.runner import FeedbackKind, feedback_on, gets_feedback

_WRITER_TOKENS = 4096


class Work(BaseModel):
    """The models, task order, feedback and output caps that all the arms of one table share."""

    model_config = ConfigDict(extra="forbid")

    stream: Path
    models: list[str]
    base_url: str | None = None
    cache: Path
    scorer: str = "exact"
    limit: int | None = None
    only_type: str | None = None
    typed: bool = True
    feedback: FeedbackKind = FeedbackKind.expected
    feedback_rate: float = 1.0
    max_tokens: int = 16
    reflection_tokens: int = 256
    writer: str | None = None
    """The model that writes rules and worked examples, if not the agent's own. `recorded:FILE` replays a recording."""
    max_error: float = 0.05
    prices: dict[str, float] = {}
    """With `max_error`, the settings of the arm `frugal`. Prices are by model."""
    seed: int = 0
    second_half: bool = False
    """Whether arms that learn nothing from their own answers are asked only the second half of the tasks."""

    def items(self) -> list[Item]:
        items = [item for item in read_stream(self.stream) if self.only_type in (None, item.type)][: self.limit]
        scoring.check(items, self.scorer)
        check_models(self.models, items)
        if self.scorer == "code":
            warnings.warn(code.WARNING, stacklevel=1)
        return items if self.typed else [item.model_copy(update={"type": None}) for item in items]

    def answering(self, name: str | None = None, temperature: float = 0, sample: int = 0) -> CachedModel:
        return CachedModel(name or self.models[0], self.base_url, self.max_tokens, self.cache, temperature, sample)

    def reflecting(self, name: str | None = None) -> CachedModel:
        return CachedModel(name or self.models[0], self.base_url, self.reflection_tokens, self.cache)

    def writing(self) -> CachedModel | RecordedModel | None:
        if self.writer and self.writer.startswith("recorded:"):
            return RecordedModel(Path(__file__).parents[1] / self.writer.removeprefix("recorded:"), self.cache.parent)
        return CachedModel(self.writer, self.base_url, _WRITER_TOKENS, self.cache) if self.writer else None

    def ask(self, model: CachedModel, task: Task, solved: Iterable[tuple[str, JsonValue]] = ()) -> JsonValue:
        """The model's text, or its list of tool calls if those are what is scored."""
        reply = model(chat(task, solved), task.tools or ())
        return scoring.as_answer(reply.tool_calls) if self.scorer == "calls" else reply.text

    def score(self, item: Item, answer: JsonValue) -> float:
        return scoring.SCORERS[self.scorer](item, answer) or 0.0

    def feedback_on(self, item: Item, score: float) -> dict[str, Any]:
        """The arguments of `feedback`, as `coevo run` gives them. Empty if this task gets none."""
        rated = gets_feedback(item, self.feedback_rate, self.seed)
        return feedback_on(item, scoring.SCORERS[self.scorer], score, self.feedback) if rated else {}

    def play(
        self, answer: Callable[[Task], JsonValue], learn: Callable[[Task, Any], object] | None = None
    ) -> "Outcome":
        """`answer` never sees a label. `learn` gets a right answer afterwards, if this work's feedback gives one."""
        items, scores = self.items(), []
        early = items[: len(items) // 2]
        # With comments, a failure brings the right answer, and a success is one.
        told = self.feedback != FeedbackKind.score and all(self._right(item) is not None for item in early)
        skipped = len(early) if self.second_half and (told or not learn) else 0
        for at, item in enumerate(items):
            task, right = item.task(), self._right(item)
            if at >= skipped:
                scores.append(self.score(item, said := answer(task)))
                if right is None or "expected" not in self.feedback_on(item, scores[-1]):
                    right = said if scores[-1] == 1 else None
            # A task that needs no call leaves nothing to show.
            if learn and right not in (None, []) and gets_feedback(item, self.feedback_rate, self.seed):
                learn(task, right)
        return Outcome(scores=scores, skipped=skipped)

    def _right(self, item: Item) -> JsonValue:
        if self.scorer == "calls":
            return scoring.as_answer(item.expected_calls or ())
        return None if item.expected is None else str(item.expected)


class Outcome(BaseModel):
    scores: list[float]
    skipped: int = 0
    """How many tasks at the start were not asked, and so have no score."""
    serving: Usage = Usage()
    learning: Usage = Usage()
    remarks: dict[str, object] = {}

    @property
    def by_task(self) -> dict[int, float]:
        return dict(enumerate(self.scores, self.skipped))

    def costing(self, serving: Usage, learning: Usage | None = None, **remarks: object) -> "Outcome":
        return self.model_copy(update={"serving": serving, "learning": learning or Usage(), "remarks": remarks})


def rules_of(evolution: Evolution) -> list[str]:
    """Each rule in its order, and then each worked example's check."""
    books = evolution.rulebooks()
    return [
        text
        for book in books
        for text in (*(one.text for one in book.rules), *(f"Check: {one.check}" for one in book.worked_examples))
    ]


def chat(task: Task, solved: Iterable[tuple[str, JsonValue]] = ()) -> list[dict[str, Any]]:
    """The messages that the library would send, so that arms differ only in what they choose to show."""
    examples = [
        Insight.model_validate(
            {"kind": "example", "text": text, "tool_calls" if isinstance(right, list) else "output": right}
        )
        for text, right in solved
    ]
    return Briefing(examples=examples).messages(task)
