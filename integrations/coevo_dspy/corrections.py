"""Checking `expected=` against the signatures, and naming the field that it is for."""

import warnings
from collections.abc import Sequence
from typing import Any

import dspy
from pydantic import ValidationError

from coevo_dspy import fields
from coevo_dspy.adapter import DSPyAdapter
from coevo_dspy.signatures import mentions, outputs_of
from coevo_plugins import Attempt, Episode, FeedbackError
from coevo_plugins.kit import FeedbackArguments


def checked(
    given: FeedbackArguments, episode: Episode | None, adapters: Sequence[DSPyAdapter], has_metric: bool
) -> FeedbackArguments:
    """The feedback, with `expected` as fields in JSON. A metric may have labels that fit no output."""
    expected, seat = given["expected"], given.get("seat")
    if isinstance(expected, dspy.Example):
        inputs = episode.task.data if episode and isinstance(episode.task.data, dict) else {}
        expected = {name: value for name, value in expected.items() if name not in inputs}
    signatures = {seat: one for adapter in adapters for seat, one in adapter.task_signatures.items()}
    attempts = [one for one in (episode.attempts if episode else ()) if one.agent in signatures]
    answer = list(episode.answer) if episode and isinstance(episode.answer, dict) else []
    answer = answer or [name for one in attempts for name in one.fields if name]
    if seat and str(seat).strip():
        attempts = _named(str(seat), attempts)
        if not attempts:  # the engine's error lists the seats
            return given | {"expected": fields.encode_value(expected)}
        answer = [name for one in attempts for name in one.fields if name]
        if not isinstance(expected, dict) and "" not in attempts[0].fields:
            expected = {outputs_of(signatures[attempts[0].agent])[-1]: expected}
    if not isinstance(expected, dict):
        if not answer:
            return given | {"expected": fields.encode_value(expected)}
        expected = {_only_field(answer, has_metric): expected}

    annotations = {name: kind for adapter in adapters for name, kind in adapter.annotations.items()}
    makers: dict[str, dict[str, Attempt]] = {}
    for attempt in attempts:
        for name, field in signatures[attempt.agent].output_fields.items():
            makers.setdefault(name, {})[attempt.agent] = attempt
            if seat or name not in answer or name in attempt.fields:
                annotations[name] = field.annotation
    if answer or seat:
        _check_names(list(expected), answer, makers, has_metric)
    values = {name: _typed(name, value, annotations, has_metric) for name, value in expected.items()}
    if episode and isinstance(episode.answer, dict):
        # A type's own equality may hold between values whose JSON differs.
        own = fields.decode(episode.answer, annotations)
        values |= {name: own[name] for name in values.keys() & own.keys() if _equal(own[name], values[name])}
    calls = next((name for name in values if mentions(annotations.get(name), dspy.ToolCalls)), None)
    stored = fields.encode({_public_name(name, answer, makers): value for name, value in values.items()})
    if calls and isinstance(made := stored.get(calls), list) and given.get("expected_calls") is None:
        given = given | {"expected_calls": made}
    return given | {"expected": stored}


def _equal(first: Any, second: Any) -> bool:
    try:
        return type(first) is type(second) and (first == second) is True
    except Exception:
        return False


def _named(seat: str, attempts: list[Attempt]) -> list[Attempt]:
    """As the engine reads `seat=`: the full name, or a part of it that only one seat has."""
    close = [one for one in attempts if f"/{one.agent}".endswith(f"/{seat}") or f"/{seat}." in f"/{one.agent}"]
    found = [one for one in attempts if one.agent == seat] or close
    return found if len({one.agent for one in found}) == 1 else []


def _only_field(answer: list[str], has_metric: bool) -> str:
    names = [name for name in answer if name != "reasoning"] or answer
    if len(set(names)) > 1 and not has_metric:
        raise FeedbackError(f"The answer has several fields. Say which is meant: expected={{{names[-1]!r}: ...}}.")
    return names[-1]


def _check_names(names: list[str], answer: list[str], makers: dict[str, dict[str, Attempt]], has_metric: bool) -> None:
    valid = list(dict.fromkeys([*answer, *makers]))
    unknown = [name for name in names if name not in valid]
    if unknown and not has_metric:
        raise FeedbackError(f"expected= has the field {unknown[0]!r}, but the output fields are: {', '.join(valid)}.")
    if unknown and unknown == names:
        warnings.warn(
            f"expected= has only {', '.join(unknown)}, and the output fields are: {', '.join(valid)}. The metric can "
            "read such a label, but a wrong answer can't be corrected from it. Give it the name of its output field.",
            stacklevel=4,
        )
    for name in names:
        if name not in answer and len(makers.get(name, ())) > 1 and not has_metric:
            raise FeedbackError(f"Several predictors wrote {name!r}. Choose with seat=: {', '.join(makers[name])}.")


def _typed(name: str, value: Any, annotations: dict[str, Any], has_metric: bool) -> Any:
    if name not in annotations:
        return value
    try:
        return fields.validator(annotations[name]).validate_python(value)
    except ValidationError as error:
        if has_metric:
            return value
        raise FeedbackError(f"expected[{name!r}] doesn't fit its field: {error.errors()[0]['msg']}.") from None


def _public_name(name: str, answer: list[str], makers: dict[str, dict[str, Attempt]]) -> str:
    """The answer's name for a predictor's field, where the program returns it under another."""
    renamed = (new for one in makers.get(name, {}).values() for new, own in one.fields.items() if new and own == name)
    return name if name in answer else next(renamed, name)
