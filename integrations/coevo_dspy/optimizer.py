"""A warm start from labelled data, in the shape of a DSPy optimiser."""

from collections.abc import Callable, Iterable
from typing import Any

from dspy.teleprompt import Teleprompter
from dspy.utils.exceptions import AdapterParseError

from coevo_dspy.wrappers import Evolving, coevolve, episode_id
from coevo_plugins import SetupError


class CoEvolve(Teleprompter):
    """Takes `coevolve`'s options. Without `store=` or `evolution=`, what it learns is kept in memory."""

    def __init__(self, metric: Callable[..., Any] | None = None, **options: Any) -> None:
        self.metric = metric
        self.options = options if "evolution" in options else {"store": ":memory:", **options}

    def compile(self, student: Any, *, trainset: Iterable[Any]) -> Any:
        """Answer each example, then learn from its labels. The wrapper that is returned goes on learning."""
        examples = list(trainset)
        for number, example in enumerate(examples):
            if not _is_labelled(example):
                raise SetupError(f"trainset[{number}] must be a dspy.Example with labels, made with .with_inputs(...).")
        program = coevolve(student, metric=self.metric, **self.options)
        for number, example in enumerate(examples):
            try:
                result = program(**example.inputs())
            except AdapterParseError as error:
                result = error
            Evolving.feedback(program, result, expected=dict(example.labels().items()))
            program.evolution.settle_sync()
            episode = program.evolution.episode(episode_id(result))
            if episode.score is None and (failures := program.evolution.events("failure", episode=episode.id)):
                raise SetupError(f"trainset[{number}] couldn't be scored. {failures[-1].reason}")
        program._compiled = True
        return program


def _is_labelled(example: Any) -> bool:
    try:
        return bool(example.labels().keys())
    except (AttributeError, ValueError):
        return False
