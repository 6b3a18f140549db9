"""The user's own functions of an answer: `verifier` and `extract`. Neither can cost the user that answer."""

import asyncio
from numbers import Real

import numpy as np
from pydantic import JsonValue

from coevo_plugins.engine.runtime.loops import JobDeferred
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.adapter import Outcome
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.base import explain
from coevo_plugins.records.errors import CoevoError
from coevo_plugins.records.run import Score
from coevo_plugins.records.shortening import shorten
from coevo_plugins.records.task import Task

_REASON_CHARS = 2000


def extracted(step: Step, answer: JsonValue) -> JsonValue:
    if step.core.extract is None or answer is None:
        return None
    try:
        return as_json(step.core.extract(answer))
    except Exception as error:
        step.staged.failed(CoevoError(f"extract= failed, so the whole reply was compared: {explain(error)}"))
        return None


def is_answer(task: Task, outcome: Outcome) -> bool:
    """False for a run that said nothing, or has paused for the approval of a tool call."""
    calls = [call for one in outcome.attempts for step in one.trace[-1:] for call in step.tool_calls]
    waiting = any(call.result is None and call.error is None for call in calls)
    return outcome.answer is not None and not (waiting and isinstance(outcome.answer, list) and not task.tools)


async def verify(step: Step, task: Task, answer: JsonValue) -> Score | None:
    """None if there is no verifier, or it gives no score. An event then says why."""
    if (key := repr((task.text, task.key, answer))) not in step.verdicts or not step.serving:
        step.verdicts[key] = await _verdict(step, task, answer)
    return step.verdicts[key]


async def _verdict(step: Step, task: Task, answer: JsonValue) -> Score | None:
    if (verifier := step.core.verifier) is None:
        return None
    seconds = step.core.policy.verifier_seconds
    try:
        async with asyncio.timeout(seconds) as timeout:
            result = await step.call_user_code(step.core.loop, verifier, task, answer, limited=False)
        if result is not None:
            return as_score(result)
        step.staged.note("note", "the verifier returned None, so the answer has no score")
    except JobDeferred:
        raise
    except (Exception, SystemExit) as error:  # a test runner may end by exiting
        late = f"it hadn't returned in {seconds:g} seconds, the policy's verifier_seconds"
        step.staged.failed(CoevoError(f"The verifier gave no score: {late if timeout.expired() else explain(error)}"))
    return None


def as_score(result: object) -> Score:
    if isinstance(result, Score):
        result = result.value, result.comment
    value, reason = result if isinstance(result, tuple | list) and len(result) == 2 else (result, None)
    if not isinstance(value, Real | np.bool_) or not 0 <= float(value) <= 1 or isinstance(reason, Real):
        raise TypeError(f"it returned {result!r:.80}, and not a bool, a score from 0 to 1, or (score, reason)")
    return Score(value=float(value), comment=as_text(shorten(as_text(as_json(reason)), _REASON_CHARS)) or None)
