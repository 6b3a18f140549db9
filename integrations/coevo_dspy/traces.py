"""Turning a predictor's recorded calls into its trace."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy
from dspy.adapters.types.tool import ToolCallResults
from pydantic import JsonValue

from coevo_dspy import fields
from coevo_dspy.recording import PredictorCall
from coevo_dspy.signatures import SUBMIT, TURN_BUDGET, layout_of, outputs_of
from coevo_plugins import DataKey, TraceStep, as_text, shorten

SUBMITTED, REPEATS = "submitted", "repeats_inputs"
"""Keys of `TraceStep.data`: the output went through `submit`, and the next step gets the same inputs again."""

_TURNS, _TURN_CHARS = 4, 300


def trace_of(seat: str, every: Sequence[PredictorCall], task: str) -> tuple[TraceStep, ...]:
    own = [(order, one) for order, one in enumerate(every) if one.seat == seat]
    steps: list[TraceStep] = []
    for at, (order, one) in enumerate(own):
        after = own[at + 1][1] if at + 1 < len(own) else None
        _results_from_history(one, after)
        continues = at > 0 and _continues(own[at - 1][1], one)
        data: dict[str, JsonValue] = {}
        if one.budget:
            data[TURN_BUDGET] = one.budget
        if after and after.inputs and _continues(one, after):
            data[REPEATS] = True
        if at == 0 and one.turns:
            data[DataKey.CONVERSATION] = [*_as_chat(one)[-_TURNS:], {"role": "user", "content": task}]
        step = reply_of(one)
        asked = {"input": None if continues else input_of(one), "continues": continues, "data": step.data | data}
        steps.append(step.model_copy(update={**asked, "order": order, "rehearsable": one.rehearsable}))
    return tuple(steps)


def reply_of(one: PredictorCall) -> TraceStep:
    """The half of a step that the model wrote."""
    calls = None if one.submitted else layout_of(one.signature).calls
    said = {name: value for name, value in (one.outputs or {}).items() if name != calls}
    return TraceStep(
        output=said if any(value is not None for value in said.values()) else one.unparsed,
        tool_calls=tuple(one.calls),
        error=one.error,
        usage=one.usage,
        data={SUBMITTED: True} if one.submitted else {},
    )


def _continues(before: PredictorCall, one: PredictorCall) -> bool:
    """Whether the only news is the results of the call before."""
    if one.react is not None:
        return one.history is before.history and not one.inputs and (not before.submitted or bool(before.error))
    return bool(before.calls) and len(one.turns) == len(before.turns) + 1 and one.inputs in ({}, before.inputs)


def input_of(one: PredictorCall) -> JsonValue:
    name = layout_of(one.signature).history
    return {name: [_stored(turn) for turn in one.turns], **one.inputs} if name and one.turns else one.inputs


def _stored(turn: Mapping[str, Any]) -> JsonValue:
    """A turn of a history, with its tool calls in the form that `dspy.History` reads back."""
    stored = fields.encode(turn)
    for name, value in turn.items():
        if isinstance(value, dspy.ToolCalls):
            calls = [{"id": call.id, "name": call.name, "args": call.args} for call in value.tool_calls]
            results = _results(turn)
            stored[name] = fields.encode_value({"tool_calls": calls, "tool_call_results": results or None})
    return stored


def _results(turn: Mapping[str, Any]) -> list[Any]:
    made = next((value for value in turn.values() if isinstance(value, dspy.ToolCalls)), None)
    if made is None or made.tool_call_results is None:
        return []
    return list(ToolCallResults.model_validate(made.tool_call_results).tool_call_results)


def _results_from_history(one: PredictorCall, after: PredictorCall | None) -> None:
    """No callback reports an unknown tool or `ToolCall.execute`, but the program writes their results down."""
    if not (waiting := one.waiting()):
        return
    turns = after.turns if after and one.react is None else getattr(one.history, "messages", [])
    results = [result for turn in turns[len(one.turns) :][:1] for result in _results(turn)]
    results = [result for result in results if one.react is None or result.name != SUBMIT]
    if [result.name for result in results] == [call.name for call in one.calls]:
        for at in waiting:
            one.returned(at, results[at].value, str(results[at].value) if results[at].is_error else None)


def _as_chat(one: PredictorCall) -> list[JsonValue]:
    """The earlier turns as the user saw them, without reasoning or tool calls."""
    signature, messages = one.task_signature, list[JsonValue]()
    replies = [name for name in outputs_of(signature) if name != layout_of(signature).calls]
    for turn in one.turns:
        asked = fields.task_text({name: turn[name] for name in one.inputs if name in turn})
        said = as_text(fields.encode({name: turn[name] for name in replies if name in turn}) or None)
        parts = (("user", asked), ("assistant", shorten(said, _TURN_CHARS)))
        messages += [{"role": role, "content": text} for role, text in parts if text]
    return messages
