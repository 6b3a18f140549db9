"""A DSPy metric as the engine's scorer."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import dspy
from pydantic import JsonValue

from coevo_dspy import fields
from coevo_dspy.adapter import DSPyAdapter
from coevo_dspy.models import untraced
from coevo_dspy.signatures import SUBMIT, layout_of
from coevo_dspy.traces import SUBMITTED
from coevo_plugins import Attempt, Episode, Score, Task, TraceStep
from coevo_plugins.kit import never_failing

_OPTIMISER_ARGUMENTS = ("trace", "pred_name", "pred_trace")


def is_metric(function: Any) -> bool:
    """Our scorers take (task, answer, expected). Anything else is taken for a DSPy metric."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return callable(function)
    names = [one.name for one in parameters if (one.name, one.kind) != ("episode", one.KEYWORD_ONLY)]
    return len(names) != 3 or (names[0] != "task" and names[2] != "expected")


class MetricScorer:
    """Scores an answer with a metric. One in GEPA's form is also asked about each predictor."""

    def __init__(self, metric: Callable[..., Any], adapters: Sequence[DSPyAdapter]) -> None:
        self._metric, self._adapters = metric, adapters
        function = getattr(metric, "forward", metric) if isinstance(metric, dspy.Module) else metric
        self._parameters = list(inspect.signature(function).parameters.values())[2:]
        required = [
            one for one in self._parameters if one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD
        ]
        self._by_predictor = len(required) >= 3 or any(one.name == "pred_name" for one in self._parameters)
        self._worked = False
        self._failure: str | None = None

    def __call__(self, task: Task, answer: JsonValue, expected: JsonValue, *, episode: Episode | None = None) -> Score:
        annotations = self._adapters[0].annotations
        inputs = task.data if isinstance(task.data, dict) else {}
        last = list(answer)[-1] if isinstance(answer, dict) and answer else "answer"
        labels = expected if isinstance(expected, dict) else {last: expected}
        if episode and isinstance(episode.expected, dict):
            labels = episode.expected | labels  # with the labels of intermediate fields
        example = dspy.Example(fields.decode(inputs | labels, annotations)).with_inputs(*inputs)
        prediction = dspy.Prediction(fields.decode(answer, annotations)) if isinstance(answer, dict) else answer
        with untraced(self._adapters[0].settings(episode.id if episode else "", task.scope)) as usage:
            try:
                score = self._ask(example, prediction, (None, None, None))
            except Exception as error:
                self._failure = f"{type(error).__name__}: {error}"
                raise
            self._worked, seats = True, {}
            # Only the answer that was given has a trace.
            if self._by_predictor and episode and answer == episode.answer and not episode.seat_scores:
                with never_failing("Asking the metric about each predictor"):
                    seats = self._each_predictor(example, prediction, episode, score)
        return score.model_copy(update={"seats": seats, "usage": usage()})

    def warn_if_broken(self) -> None:
        """The metric runs in the background, so its failures are reported with the next feedback."""
        if self._failure and not self._worked:
            warnings.warn(
                f"The metric has raised on every call so far, so nothing is learned from expected=. Its last error was "
                f"{self._failure}",
                RuntimeWarning,
                stacklevel=3,
            )

    def _each_predictor(self, example: Any, prediction: Any, episode: Episode, whole: Score) -> dict[str, Score]:
        attempts = episode.runs[episode.chosen].attempts
        owners = {seat: adapter for adapter in self._adapters for seat in adapter.predictors}
        attempts = tuple(one for one in attempts if one.agent in owners)
        steps = sorted(((step, one) for one in attempts for step in _steps(one)), key=lambda pair: pair[0].order)
        trace = [_entry(owners[one.agent].predictors[one.agent], step, one) for step, one in steps]
        scores = {}
        for attempt in attempts:
            own = [entry for entry, (_, one) in zip(trace, steps, strict=True) if one is attempt]
            name = owners[attempt.agent].predictor_names[attempt.agent]
            score = self._ask(example, prediction, (trace, name, own[-1:]))
            scores[attempt.agent] = Score(value=score.value) if score.comment == whole.comment else score
        return scores

    def _ask(self, example: Any, prediction: Any, extra: Sequence[Any]) -> Score:
        """`extra` holds the trace, the predictor's name and its part of the trace, which are None for the whole."""
        named, args, kwargs = dict(zip(_OPTIMISER_ARGUMENTS, extra, strict=True)), [], {}
        for at, one in enumerate(self._parameters):
            if one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD:
                args.append(named.get(one.name, extra[at] if at < len(extra) else None))
            elif one.name in named and (named[one.name] is not None or one.default is one.empty):
                kwargs[one.name] = named[one.name]
        result = self._metric(example, prediction, *args, **kwargs)
        # A Prediction(score=0) is truthy, so read its field.
        value, comment = (
            (result["score"], result.get("feedback")) if isinstance(result, dspy.Example | dict) else (result, None)
        )
        return Score(value=float(value), comment=str(comment) if comment else None)


def _steps(attempt: Attempt) -> Sequence[TraceStep]:
    """With traces off, one call of each predictor is still known."""
    return attempt.trace or [TraceStep(input=attempt.input, output=attempt.answer)]


def _entry(predictor: Any, step: TraceStep, attempt: Attempt) -> tuple[Any, dict[str, Any], Any]:
    """A step as an item of DSPy's own trace."""
    layout = layout_of(predictor.signature)
    given = attempt.input if step.input is None else step.input
    said = step.output if isinstance(step.output, dict) else {}
    calls = [{"name": one.name, "args": one.arguments} for one in step.tool_calls]
    if step.data.get(SUBMITTED):
        calls.append({"name": SUBMIT, "args": said})
    outputs = fields.decode(said, layout.annotations)
    if layout.calls:
        outputs[layout.calls] = dspy.ToolCalls.from_dict_list(calls)
    return (
        predictor,
        fields.decode(given if isinstance(given, dict) else {}, layout.annotations),
        dspy.Prediction(outputs),
    )
