"""What every arm is given, and what it hands back."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from benchmarks.real.replies import CachedModel
from coevo_plugins import Briefing, Insight, Task, Usage
from coevo_plugins.streams import code, scorers
from coevo_plugins.streams.reader import Item, read_stream
from coevo_plugins.streams.runner import gets_feedback


class Work(BaseModel):
    """The models, task order, feedback and output caps that all the arms of one table share."""

    model_config = ConfigDict(extra="forbid")

    stream: Path
    models: list[str]
    base_url: str | None = None
    cache: Path
    scorer: str = "exact"
    limit: int | None = None
    typed: bool = True
    reveal: bool = True
    feedback_rate: float = 1.0
    max_tokens: int = 16
    reflection_tokens: int = 256
    seed: int = 0

    def items(self) -> list[Item]:
        items = read_stream(self.stream)[: self.limit]
        scorers.check(items, self.scorer)
        if self.scorer == "code":
            warnings.warn(code.WARNING, stacklevel=1)
        return items if self.typed else [item.model_copy(update={"type": None}) for item in items]

    def answering(self, name: str | None = None, temperature: float = 0, sample: int = 0) -> CachedModel:
        return CachedModel(name or self.models[0], self.base_url, self.max_tokens, self.cache, temperature, sample)

    def reflecting(self, name: str | None = None) -> CachedModel:
        return CachedModel(name or self.models[0], self.base_url, self.reflection_tokens, self.cache)

    def score(self, item: Item, answer: str) -> float:
        return scorers.SCORERS[self.scorer](item, answer)

    def play(self, answer: Callable[[Task], str], learn: Callable[[Task, str], object] | None = None) -> list[float]:
        """`answer` never sees a label. `learn` gets a right answer afterwards, if this work's feedback gives one."""
        scores = []
        for item in self.items():
            task = Task(text=item.text, type=item.type, instructions=item.instructions)
            said = answer(task)
            scores.append(self.score(item, said))
            if learn and gets_feedback(item, self.feedback_rate, self.seed):
                if self.reveal and item.expected is not None:
                    learn(task, str(item.expected))
                elif scores[-1] == 1:
                    learn(task, said)
        return scores


class Outcome(BaseModel):
    scores: list[float]
    serving: Usage = Usage()
    learning: Usage = Usage()
    remarks: dict[str, object] = {}


def chat(task: Task, solved: Iterable[tuple[str, str]] = ()) -> list[dict[str, str]]:
    """The messages that the library would send, so that arms differ only in what they choose to show."""
    examples = [Insight(kind="example", text=text, output=answer) for text, answer in solved]
    return Briefing(examples=examples).messages(task)
