"""A warm start from labelled data, in the shape of a DSPy optimiser."""

import logging
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any, Unpack

import dspy
from dspy.teleprompt import Teleprompter
from dspy.utils.exceptions import AdapterParseError
from tqdm.auto import tqdm

from coevo_dspy.connection import TaskText
from coevo_dspy.wrappers import Evolving, EvolvingProgram, coevolve, episode_id
from coevo_plugins import SetupError
from coevo_plugins.kit import Options, current_tags

log = logging.getLogger("dspy.teleprompt.coevolve")  # where DSPy shows its optimisers' messages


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

    def compile(
        self, student: Any, *, trainset: Iterable[Any], valset: Iterable[Any] | None = None, teacher: None = None
    ) -> EvolvingProgram:
        """Answer each example, then learn from its labels.

        Args:
            student: The program. It is not changed.
            trainset: `dspy.Example`s with labels, made with `.with_inputs(...)`.
            valset: Examples that are only scored, before and after. If the score falls, what `trainset` taught is
                withdrawn. The better score, from 0 to 100, is the result's `score`.
            teacher: Only None, since the labels teach.

        Returns:
            The wrapped program, which goes on learning from feedback.

        Raises:
            SetupError: An option is invalid, or an example has no labels or can't be scored.
        """
        if teacher is not None:
            raise SetupError("CoEvolve learns from labels, so it takes no teacher. For a stronger writer, pass model=.")
        examples, held_out = _labelled("trainset", trainset), _labelled("valset", valset or ())
        for_all = "scope" not in current_tags()  # a training set is nobody's lost scope
        program = coevolve(student, metric=self.metric, **self.options)
        before, taught = _validated(program, held_out, "Before"), []
        for number, example in enumerate(tqdm(examples, desc="Learning", disable=not examples)):
            try:
                result = program(**example.inputs())
            except AdapterParseError as error:
                result = error
            Evolving.feedback(program, result, expected=dict(example.labels().items()), share=for_all)
            program.evolution.settle_sync()
            taught.append(episode_id(result))
            episode = program.evolution.episode(episode_id(result))
            if (
                episode
                and episode.score is None
                and (failures := program.evolution.events("failure", episode=episode.id))
            ):
                raise SetupError(f"trainset[{number}] couldn't be scored. {failures[-1].reason}")
        if held_out:
            after = _validated(program, held_out, "After")
            if after < before:
                log.warning("The score on valset fell from %.1f to %.1f, so the training is withdrawn.", before, after)
                for id in reversed(taught):
                    program.evolution.withdraw_feedback_sync(id)
            program.score = max(before, after)
        program._compiled = True
        return program


def _validated(program: EvolvingProgram, examples: list[Any], label: str) -> float:
    """Nothing is learned from these."""
    if not examples:
        return 0.0
    rows = [(dict(one.inputs().items()), dict(one.labels().items())) for one in examples]
    with tqdm(total=len(rows), desc=label) as bar:

        def show(scores: Sequence[float]) -> None:
            bar.set_description(f"{label}: {sum(scores):.4g} / {len(scores)} ({fmean(scores):.1%})", refresh=False)
            bar.update()

        lead = program._coevo.adapters[0].seats[0].name
        return round(
            100 * program.evolution.check(rows, min_score=0, run_tools=True, agent=lead, progress=show).score, 2
        )


def _labelled(name: str, given: Iterable[Any]) -> list[Any]:
    for number, example in enumerate(examples := list(given)):
        if not _is_labelled(example):
            raise SetupError(f"{name}[{number}] must be a dspy.Example with labels, made with .with_inputs(...).")
    return examples


def _is_labelled(example: Any) -> bool:
    try:
        return bool(example.labels().keys())
    except (AttributeError, ValueError):
        return False
