"""Turning a program's run into its answer, and one attempt for each seat."""

import logging
from collections.abc import Callable
from typing import Any

import dspy
from pydantic import JsonValue

from coevo_dspy import fields
from coevo_dspy.steering import PredictorCall, ProgramRun
from coevo_plugins import Attempt, DataKey, answer_key

_WORKING = {"reasoning", "termination_reason", "trajectory"}


def answer_of(result: Any, choice: str | Callable[[Any], Any] | None, whole: bool) -> JsonValue:
    """A prediction's answer fields. A metric may read the others too, so `whole` keeps those, in front."""
    if choice is not None:
        try:
            return (
                fields.encode({choice: result[choice]})
                if isinstance(choice, str)
                else fields.encode_value(choice(result))
            )
        except Exception:
            logging.getLogger("coevo_plugins").exception("answer= failed, so the whole prediction is scored")
    if not isinstance(result, dspy.Example):
        return fields.encode_value(result)
    values = fields.encode(dict(result.items()))
    working = {name for name in values if name in _WORKING or isinstance(result[name], dspy.Reasoning)}
    proper = {name: value for name, value in values.items() if name not in working}
    return {name: value for name, value in values.items() if name in working and (whole or not proper)} | proper


def attempts(run: ProgramRun, answer: JsonValue, unparsed: bool) -> list[Attempt]:
    """For a predictor that ran several times: the call that made part of the answer, or else its last."""
    sources: dict[int, dict[str, str]] = {}
    if unparsed and run.predictor_calls:
        sources[id(run.predictor_calls[-1])] = {
            name: name for name in fields.outputs_of(run.predictor_calls[-1].signature)
        }
    else:
        for name, value in answer.items() if isinstance(answer, dict) else [("", answer)]:
            if name not in _WORKING and (found := _source(run.predictor_calls, name, value)):
                sources.setdefault(id(found[0]), {})[name] = found[1]
    shown = {one.seat: one for one in run.predictor_calls} | {
        one.seat: one for one in run.predictor_calls if id(one) in sources
    }
    return [
        Attempt(
            agent=seat,
            input=fields.encode(one.inputs),
            answer=None if one.outputs is None else fields.encode(one.outputs),
            final=id(one) in sources,
            fields=sources.get(id(one), {}),
            tools=one.tools,
            error="its reply could not be parsed" if one.outputs is None else None,
            usage=run.log.usage(seat),
            data={DataKey.MEDIA: True} if fields.is_media(one.inputs) else {},
        )
        for seat, one in shown.items()
    ]


def _source(predictor_calls: list[PredictorCall], name: str, value: JsonValue) -> tuple[PredictorCall, str] | None:
    """The last call that produced this value: under the same name, or else under one that the program changed."""
    key = answer_key(value)
    matches = [
        (one, own)
        for one in reversed(predictor_calls)
        for own, made in fields.encode(one.outputs or {}).items()
        if made == value or (key is not None and answer_key(made) == key)
    ]
    return next((match for match in matches if match[1] == name), matches[0] if matches else None)
