"""Asking a recorded step again. Only the model is called: tool calls are answered from the recording."""

from collections.abc import Awaitable, Callable, Sequence

from coevo_plugins.engine.runtime.loops import JobDeferred
from coevo_plugins.engine.work import demands
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.adapter import Call, Rehearser
from coevo_plugins.records.base import explain
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import ModelError
from coevo_plugins.records.run import Attempt
from coevo_plugins.records.thinking import said
from coevo_plugins.records.trace import Rehearsal, ToolCall, TraceStep

Simulator = Callable[[ToolCall], Awaitable[str | None]]


def is_possible(step: Step, episode: Episode, attempt: Attempt) -> bool:
    binding = step.bindings.get(attempt.agent)
    if step.serving or binding is None or not binding.usable or not attempt.trace:
        return False
    able = isinstance(binding.adapter, Rehearser) and binding.adapter.can_rehearse(attempt.agent)
    return binding.unchanged_since(episode) and able and all(one.rehearsable for one in attempt.trace)


async def rehearse(
    step: Step, call: Call, attempt: Attempt, start: int, steps: int, simulate: Simulator | None
) -> Rehearsal:
    trace, asked = list(attempt.trace[:start]), attempt.trace[start]
    recording, simulated = attempt.tool_calls[sum(len(one.tool_calls) for one in trace) :], False
    for left in reversed(range(steps)):
        reply = await _ask(step, call, attempt.model_copy(update={"trace": (*trace, _question(asked))}))
        calls, stopped = [], not left
        for made in reply.tool_calls:
            recorded = _take(recording, made)
            if recorded is None and simulate and not stopped and (result := await simulate(made)) is not None:
                recorded, simulated = made.model_copy(update={"result": result}), True
            stopped |= recorded is None
            calls.append(
                made.model_copy(update={"result": recorded.result, "error": recorded.error}) if recorded else made
            )
        trace.append(
            reply.model_copy(update={"input": asked.input, "continues": asked.continues, "tool_calls": tuple(calls)})
        )
        if stopped or not calls:
            break
        asked = TraceStep(continues=True, data=asked.data)
    return Rehearsal(trace=tuple(trace[start:]), finished=not trace[-1].tool_calls, simulated=simulated)


def _question(recorded: TraceStep) -> TraceStep:
    """The adapter never sees what the model said the first time."""
    return recorded.model_copy(update={"output": None, "tool_calls": (), "error": None})


def _take(recording: list[ToolCall], made: ToolCall) -> ToolCall | None:
    """Each recorded result is used once, since a second call may have found something else."""
    ran: Sequence[int] = [
        at for at, one in enumerate(recording) if made.matches(one) and (one.result is not None or one.error)
    ]
    return recording.pop(ran[0]) if ran else None


async def _ask(step: Step, call: Call, attempt: Attempt) -> TraceStep:
    binding = step.bindings[attempt.agent]
    assert isinstance(binding.adapter, Rehearser)
    await step.meter.check()
    seat = attempt.agent
    call.briefings[seat] = call.briefings[seat].meeting(demands.known(step, seat))
    try:
        reply: TraceStep = await step.call_user_code(binding.loop, binding.adapter.rehearse, call, attempt)
    except JobDeferred:
        raise
    except Exception as error:
        if call.adapt(seat, error):
            return await _ask(step, call, attempt)
        raise ModelError(f"The model of {attempt.agent} failed in a rehearsal: {explain(error)}") from error
    step.meter.usage += reply.usage
    demands.remember(step, call)
    return reply.model_copy(update={"output": said(reply.output)})
