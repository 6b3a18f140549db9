"""Turning a program's run into its answer, and one attempt for each seat."""

import logging
from collections.abc import Callable
from typing import Any

import dspy
from pydantic import JsonValue

from coevo_dspy import fields
from coevo_dspy.demos import INSTRUCTED, UNRATED
from coevo_dspy.recording import PredictorCall, ProgramRun
from coevo_dspy.signatures import is_text, layout_of, outputs_of, setup_of, uses_tools
from coevo_dspy.traces import trace_of
from coevo_plugins import Attempt, DataKey, answer_key
from coevo_plugins.kit import never_failing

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
            name: name for name in outputs_of(run.predictor_calls[-1].task_signature)
        }
    else:
        for name, value in answer.items() if isinstance(answer, dict) else [("", answer)]:
            if name not in _WORKING and (found := _source(run.predictor_calls, name, value)):
                sources.setdefault(id(found[0]), {})[name] = found[1]
    shown = {one.seat: one for one in run.predictor_calls} | {
        one.seat: one for one in run.predictor_calls if id(one) in sources
    }
    return [_attempt(run, one, sources.get(id(one), {})) for one in shown.values()]


def _attempt(run: ProgramRun, one: PredictorCall, made: dict[str, str]) -> Attempt:
    own = [other for other in run.predictor_calls if other.seat == one.seat]
    # The tool calls of all its steps follow from what it was first asked.
    asked = own[0] if uses_tools(one.signature) else one
    unseen = asked.turns and not run.call.task.earlier  # the program's own history, which an example couldn't show
    data: dict[str, JsonValue] = {DataKey.MEDIA: True} if asked.media or unseen else _unrated(one)
    attempt = Attempt(
        agent=one.seat,
        input=asked.inputs,
        answer=one.outputs,
        final=bool(made),
        fields=made,
        tools=one.tools,
        error=one.error,
        usage=run.log.usage(one.seat),
        data=data | ({INSTRUCTED: True} if one.instructed else {}),
    )
    with never_failing("Recording a trace"):
        tools = list({tool.name: tool for other in own for tool in other.offered}.values())
        setup = setup_of(one.signature.instructions, one.task_signature, tools)
        trace = trace_of(one.seat, run.predictor_calls, run.call.task.text)
        return attempt.model_copy(update={"trace": trace, "setup": setup})
    return attempt


def _unrated(one: PredictorCall) -> dict[str, JsonValue]:
    """A demo needs a value of the right type even for a field that its correction says nothing about."""
    layout, outputs = layout_of(one.signature), one.outputs or {}
    names = [name for name in one.signature.output_fields if name in outputs and name != layout.calls]
    typed = {name: outputs[name] for name in names if not is_text(layout.annotations[name])}
    return {UNRATED: typed} if typed and len(one.signature.output_fields) > 1 else {}


def _source(predictor_calls: list[PredictorCall], name: str, value: JsonValue) -> tuple[PredictorCall, str] | None:
    """The last call that produced this value: under the same name, or else under one that the program changed."""
    key = answer_key(value)
    matches = [
        (one, own)
        for one in reversed(predictor_calls)
        for own, made in (one.outputs or {}).items()
        if made == value or (key is not None and answer_key(made) == key)
    ]
    return next((match for match in matches if match[1] == name), matches[0] if matches else None)
