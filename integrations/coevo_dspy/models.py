"""Calling DSPy's LMs and metrics for learning, out of sight of the user's traces and streams."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dspy
from pydantic import JsonValue

from coevo_dspy import fields
from coevo_plugins import Model, ModelError, Reply, Score, Task, Usage


@contextmanager
def untraced(settings: Mapping[str, Any]) -> Iterator[Callable[[], Usage]]:
    """Keep LM calls out of the user's trace, stream and history. Yields a function that gives their usage."""
    quiet: dict[str, Any] = {"trace": [], "send_stream": None, "disable_history": True, "coevo_run": None}
    with dspy.context(**settings, **quiet), dspy.track_usage() as tracker:

        def usage() -> Usage:
            calls = [entry for entries in tracker.usage_data.values() for entry in entries]
            prompt, completion = (
                sum(c.get(name) or 0 for c in calls) for name in ("prompt_tokens", "completion_tokens")
            )
            return Usage(calls=len(calls), prompt_tokens=prompt, completion_tokens=completion)

        yield usage


def as_model(find_lm: Callable[[], Any]) -> Model:
    def model(messages: list[dict[str, str]]) -> Reply:
        if (lm := find_lm()) is None:
            raise ModelError("Learning needs a language model, and DSPy has none. Call dspy.configure or pass model=.")
        with untraced({}) as usage:
            # Uncached, or an unusable reply would come back for ever.
            output = lm("\n\n".join(message["content"] for message in messages), cache=False)[0]
        text = output.get("text") if isinstance(output, dict) else output
        return Reply(text=text or "", usage=usage().model_copy(update={"calls": 1}))

    return model


def is_metric(function: Any) -> bool:
    """Our scorers take (task, answer, expected). Anything else is taken for a DSPy metric."""
    try:
        names = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return callable(function)
    return len(names) != 3 or (names[0] != "task" and names[2] != "expected")


def as_scorer(
    metric: Callable[..., Any], annotations: Mapping[str, Any], settings: Callable[[], Mapping[str, Any]]
) -> Callable[[Task, JsonValue, JsonValue], Score]:
    parameters = list(inspect.signature(metric).parameters.values())
    # trace, pred_name and pred_trace are None outside an optimiser.
    unused = [None for one in parameters[2:] if one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD]

    def scorer(task: Task, answer: JsonValue, expected: JsonValue) -> Score:
        inputs = task.data if isinstance(task.data, dict) else {}
        last = list(answer)[-1] if isinstance(answer, dict) and answer else "answer"
        labels = expected if isinstance(expected, dict) else {last: expected}
        example = dspy.Example(fields.decode(inputs | labels, annotations)).with_inputs(*inputs)
        prediction = dspy.Prediction(fields.decode(answer, annotations)) if isinstance(answer, dict) else answer
        with untraced(settings()) as usage:
            result = metric(example, prediction, *unused)
        # A Prediction(score=0) is truthy, so read its field.
        value, comment = (
            (result["score"], result.get("feedback")) if isinstance(result, dspy.Example | dict) else (result, None)
        )
        return Score(value=float(value), comment=str(comment) if comment else None, usage=usage())

    return scorer
