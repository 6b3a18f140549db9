"""A warm start from labelled data, in the shape of a DSPy optimiser."""

from collections.abc import Callable, Iterable
from typing import Any, Unpack

import dspy
from dspy.teleprompt import Teleprompter
from dspy.utils.exceptions import AdapterParseError

from coevo_dspy.connection import TaskText
from coevo_dspy.wrappers import Evolving, EvolvingProgram, coevolve, episode_id
from coevo_plugins import SetupError
from coevo_plugins.kit import Options, current_tags


class OptimizerOptions(Options[dspy.BaseLM], total=False):
    """The options of `coevolve` other than `metric`, for type checkers."""

    name: str | None
    version: str | int | None
    task_text: TaskText
    answer: str | Callable[[Any], Any] | None


class CoEvolve(Teleprompter):
    """A DSPy optimiser that wraps a program and teaches it from labelled examples.

    Args:
        metric: A DSPy metric, which scores each answer against its example.
        **options: The options of `coevolve`. Without `store=` or `evolution=`, what is learned is kept in memory.
    """

    def __init__(self, metric: Callable[..., Any] | None = None, **options: Unpack[OptimizerOptions]) -> None:
        self.metric = metric
        self.options: OptimizerOptions = options if "evolution" in options else {"store": ":memory:", **options}

    def compile(self, student: Any, *, trainset: Iterable[Any]) -> EvolvingProgram:
        """Answer each example, then learn from its labels.

        Args:
            student: The program. It is not changed.
            trainset: `dspy.Example`s with labels, made with `.with_inputs(...)`.

        Returns:
            The wrapped program, which goes on learning from feedback.

        Raises:
            SetupError: An option is invalid, or an example has no labels or can't be scored.
        """
        examples = list(trainset)
        for number, example in enumerate(examples):
            if not _is_labelled(example):
                raise SetupError(f"trainset[{number}] must be a dspy.Example with labels, made with .with_inputs(...).")
        for_all = "scope" not in current_tags()  # a training set is nobody's lost scope
        program = coevolve(student, metric=self.metric, **self.options)
        for number, example in enumerate(examples):
            try:
                result = program(**example.inputs())
            except AdapterParseError as error:
                result = error
            Evolving.feedback(program, result, expected=dict(example.labels().items()), share=for_all)
            program.evolution.settle_sync()
            episode = program.evolution.episode(episode_id(result))
            if (
                episode
                and episode.score is None
                and (failures := program.evolution.events("failure", episode=episode.id))
            ):
                raise SetupError(f"trainset[{number}] couldn't be scored. {failures[-1].reason}")
        program._compiled = True
        return program


def _is_labelled(example: Any) -> bool:
    try:
        return bool(example.labels().keys())
    except (AttributeError, ValueError):
        return False
