"""Asking one predictor a recorded step again, with no tool, retriever or other program code running."""

import re
from collections.abc import Sequence
from typing import Any, get_origin

import dspy
from dspy.utils.exceptions import AdapterParseError
from pydantic import JsonValue, ValidationError

from coevo_dspy import fields
from coevo_dspy.conversations import NOTE
from coevo_dspy.recording import PredictorCall
from coevo_dspy.signatures import SUBMIT, TURN_BUDGET, layout_of
from coevo_dspy.steering import briefing_arguments, without_check
from coevo_dspy.traces import REPEATS, SUBMITTED, reply_of
from coevo_plugins import Attempt, Call, Tool, ToolCall, TraceStep
from coevo_plugins.kit import RunLog


def ask_again(predictor: Any, react: Any, call: Call, attempt: Attempt) -> TraceStep:
    start = max((at for at, step in enumerate(attempt.trace) if not step.continues), default=0)
    steps, layout = attempt.trace[start:], layout_of(predictor.signature)
    if steps[1:] and (not layout.history or (steps[-2].data.get(SUBMITTED) and not steps[-2].error)):
        return TraceStep(output=steps[-2].output)  # this predictor is never shown those calls' results
    kwargs = _arguments(predictor.signature, react, steps, attempt.tools_offered, call.briefings[attempt.agent].as_text)
    one = PredictorCall(attempt.agent, predictor.signature, react)
    one.asked(kwargs)
    log = RunLog(call)
    while True:
        with log.retry_on_overflow(attempt.agent):
            briefed = kwargs | briefing_arguments(predictor, one, kwargs, log)
            briefed["config"] = {**briefed.get("config", {}), "cache": False}
            try:
                one.answered(without_check(dspy.Predict.forward(predictor, **briefed), one))
            except AdapterParseError as error:
                one.failed(error)
            reply = reply_of(one)
            # A longer rehearsal builds its next request from this step.
            kept = {name: value for name, value in steps[-1].data.items() if name in (TURN_BUDGET, REPEATS)}
            return reply.model_copy(update={"data": reply.data | kept})


def _arguments(
    signature: Any, react: Any, steps: Sequence[TraceStep], tools: Sequence[Tool], as_text: bool
) -> dict[str, Any]:
    layout = layout_of(signature)
    recorded = dict(steps[0].input) if isinstance(steps[0].input, dict) else {}
    turns = _earlier_turns(recorded.pop(layout.history or "", None), layout.annotations)
    inputs = fields.decode(recorded, layout.annotations)

    def given(at: int) -> dict[str, Any]:
        own = inputs if at == 0 or steps[0].data.get(REPEATS) else {}
        return own | _turn_budget(react, steps[0], at)

    for at, step in enumerate(steps[:-1]):
        if step.tool_calls and as_text:
            told = (f"(You have called {one}, which returned: {one.error or one.result!r})" for one in step.tool_calls)
            turns += [given(at), {NOTE: "\n".join(told)}]
        elif step.tool_calls or step.data.get(SUBMITTED):  # a failed call leaves nothing in a history
            turns.append(given(at) | _reply(step, at, signature))
    kwargs = given(len(steps) - 1)
    if layout.history:
        kwargs[layout.history] = dspy.History(messages=turns)
    if layout.tools:
        offered = [*map(_inert, tools), *([] if react is None else [react.tools[SUBMIT]])]
        single = get_origin(layout.annotations[layout.tools]) is None and len(offered) == 1
        kwargs[layout.tools] = offered[0] if single else offered
    return kwargs


def _earlier_turns(stored: JsonValue, annotations: dict[str, Any]) -> list[dict[str, Any]]:
    turns = []
    for turn in stored if isinstance(stored, list) else ():
        if isinstance(turn, dict):
            try:
                calls = [name for name, value in turn.items() if isinstance(value, dict) and "tool_calls" in value]
                made = {name: dspy.ToolCalls.model_validate(turn[name]) for name in calls}
            except ValidationError:  # it was shortened to fit the store
                continue
            turns.append(fields.decode(turn, annotations) | made)
    return turns


def _reply(step: TraceStep, number: int, signature: Any) -> dict[str, Any]:
    """A step's outputs as a turn of a history, with its tools' results."""
    said, calls = step.output if isinstance(step.output, dict) else {}, list(step.tool_calls)
    if step.data.get(SUBMITTED):
        said, calls = {}, [*calls, ToolCall(name=SUBMIT, arguments=said, error=step.error)]
    ids = [f"call{number:03}{at:02}" for at in range(len(calls))]
    made = {
        "tool_calls": [{"id": id, "name": one.name, "args": one.arguments} for id, one in zip(ids, calls, strict=True)],
        "tool_call_results": [
            {"call_id": id, "name": one.name, "value": one.error or one.result, "is_error": bool(one.error)}
            for id, one in zip(ids, calls, strict=True)
        ],
    }
    layout = layout_of(signature)
    return fields.decode(said, layout.annotations) | {layout.calls or "": dspy.ToolCalls.model_validate(made)}


def _turn_budget(react: Any, first: TraceStep, turn: int) -> dict[str, str]:
    """What `ReAct` tells its model on this turn. The recording has the `max_iters` that the caller passed."""
    if react is None or not (recorded := first.data.get(TURN_BUDGET)):
        return {}
    if (write := getattr(react, "_turn_budget_inputs", None)) is None:
        return {TURN_BUDGET: str(recorded)}
    most = int(found[1]) if (found := re.search(r" of (\d+)", str(recorded))) else react.max_iters
    return dict(write(turn if turn < most else None, most))


def _inert(tool: Tool) -> Any:
    """A tool that reads the same to the model, with nothing behind it."""

    def refuse() -> None:
        raise RuntimeError("No tool runs in a rehearsal.")

    return dspy.Tool(refuse, name=tool.name, desc=tool.description, args=tool.parameters.get("properties") or {})
