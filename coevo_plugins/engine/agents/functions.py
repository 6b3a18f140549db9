"""The adapter for a plain function, `(task, briefing) -> answer`."""

import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import JsonValue, TypeAdapter

from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.engine.runtime.threads import call as call_any
from coevo_plugins.engine.runtime.threads import is_async
from coevo_plugins.records import chat, providers
from coevo_plugins.records.adapter import Call, Outcome, Reply, Seat
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.base import Usage
from coevo_plugins.records.checks import CheckFilter
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.run import Attempt
from coevo_plugins.records.trace import Setup, TraceStep

_GENERATOR = "The agent {!r} is a generator, so it has no single answer to score. Join its chunks, and return the text."


def adapt(function: Callable[..., Any], name: str) -> "_Function | _AsyncFunction":
    forms = (function, type(function).__call__)
    if any(inspect.isgeneratorfunction(form) or inspect.isasyncgenfunction(form) for form in forms):
        raise SetupError(_GENERATOR.format(name))
    return (_AsyncFunction if is_async(function) else _Function)(function, name)


def attempt_of(seat: str, reply: Reply, call: Call) -> Attempt:
    """What a `Reply` tells of the work behind it."""
    try:
        instructions, steps = _read_chat(seat, reply, call)
    except Exception:  # the answer matters more than its trace
        logging.getLogger("coevo_plugins").exception("The messages of %s's Reply can't be read as a trace", seat)
        instructions, steps = "", []
    tools = call.task.tools if reply.tools is None else reply.tools
    calls = [one.model_dump(include={"name", "arguments"}) for one in reply.tool_calls]
    return Attempt(
        agent=seat,
        answer=as_json(reply.text or calls or ""),
        usage=reply.usage if "usage" in reply.model_fields_set else Usage(calls=max(1, len(steps))),
        tools=bool(tools) or any(step.tool_calls for step in steps),
        trace=tuple(steps),
        setup=Setup(instructions=instructions, tools=tools) if instructions or tools is not None else None,
    )


def recalled(seat: str, answer: JsonValue, result: Any) -> Outcome:
    return Outcome(answer, [Attempt(agent=seat, answer=answer)], Usage(), result)


def rehearsed(reply: str | Reply) -> TraceStep:
    reply = reply if isinstance(reply, Reply) else Reply(text=reply or "")
    return TraceStep(output=reply.text or None, tool_calls=reply.tool_calls, usage=reply.usage)


def _read_chat(seat: str, reply: Reply, call: Call) -> tuple[str, list[TraceStep]]:
    asked = [{"role": "user", "content": call.task.text}]
    instructions, history, start = _without_briefing(reply.messages, seat, call) if reply.messages else ("", asked, 1)
    steps = chat.trace_of(history, start)
    if not steps or history[-1].get("role") != "assistant":  # the reply itself is the last message
        ended = chat.trace_of([*history, {"role": "assistant", "content": reply.text}], start)
        steps = [*ended[:-1], ended[-1].model_copy(update={"tool_calls": reply.tool_calls})]
    return instructions, steps


def _without_briefing(messages: Sequence[Any], seat: str, call: Call) -> tuple[str, list[chat.Message], int]:
    """The agent's own system prompt, the other messages less our examples, and where this turn's replies begin."""
    briefing, plain = call.briefings[seat], [chat.as_message(message) for message in messages]
    prompts = [str(one.get("content", "")) for one in plain if one.get("role") in ("system", "developer")]
    own = "\n\n".join(prompts)
    for added in (briefing.system(task=call.task), briefing.system()):
        own = own.replace(added, "")
    rest = [one for one in plain if one.get("role") not in ("system", "developer")]
    for shown in (briefing, briefing.fitting(own)):
        examples = [chat.as_message(message) for message in shown.example_messages()]
        if (at := next((at for at in range(len(rest)) if rest[at : at + len(examples)] == examples), None)) is not None:
            del rest[at : at + len(examples)]
            break
    asked = [at for at, one in enumerate(rest) if one.get("role") == "user"]
    start = max((at for at in asked if call.task.text in str(rest[at].get("content"))), default=max(asked, default=-1))
    return own.strip(), rest or [{"role": "user", "content": call.task.text}], start + 1


class _FunctionBase:
    native = False
    repeatable = False  # any function might send an email

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        # A callable object's docstring describes its class, and not this agent.
        description = (inspect.getdoc(function) or "") if inspect.isroutine(function) else ""
        hides_checks = bool(getattr(function, "hides_checks", False))
        unnamed = name in ("<lambda>", "partial")
        self.seats: Sequence[Seat] = [
            Seat(name=name, description=description, unnamed=unnamed, hides_checks=hides_checks, recalls=True)
        ]

    def model(self, episode: str, seat: str) -> None:
        return None

    def can_rehearse(self, seat: str) -> bool:
        return callable(getattr(self._function, "rehearsal_model", None))

    async def rehearse(self, call: Call, attempt: Attempt) -> TraceStep:
        tools = [tool.as_openai() for tool in attempt.tools_offered]
        model, messages = self._function.rehearsal_model, call.rehearsal_messages(attempt)  # type: ignore[attr-defined]
        step = rehearsed(await call_any(model, messages, *([tools] if tools else [])))
        said = CheckFilter(call.briefings[self._name].has_checks).reply(as_text(step.output))
        return step.model_copy(update={"output": said or None})

    def _start(self, call: Call) -> Any:
        task = call.task.model_copy(update={"input": call.task.data}) if call.replay else call.task
        return self._function(task, call.briefings[self._name])

    @contextmanager
    def _again_if_refused(self, call: Call) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (call.repeatable and not call.replay and call.lighten(self._name, error)):
                raise

    def _recall(self, call: Call) -> Outcome | None:
        return call.take_recalled(self._name, lambda answer: recalled(self._name, answer, self._as_returned(answer)))

    def _as_returned(self, answer: JsonValue) -> Any:
        """In the type that the function says it returns."""
        try:
            kind = inspect.signature(self._function, eval_str=True).return_annotation
            if kind is Reply:
                return Reply(text=as_text(answer), usage=Usage())
            return answer if kind is inspect.Signature.empty else TypeAdapter(kind).validate_python(answer)
        except Exception as error:
            raise ValueError(error) from error

    def _outcome(self, call: Call, result: Any) -> Outcome:
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise SetupError(_GENERATOR.format(self._name))
        if isinstance(result, Reply):
            attempt = attempt_of(self._name, result, call)
            call.briefings[self._name] = call.briefings[self._name].meeting(providers.shown_by(result.messages))
        else:  # we can't see inside a function, so one that doesn't say counts as one call
            answer = as_json(result)
            trace = (TraceStep(input=call.task.text, output=answer, rehearsable=False),)
            attempt = Attempt(agent=self._name, answer=answer, usage=Usage(calls=1), trace=trace)
        return Outcome(attempt.answer, [attempt], attempt.usage, result)


class _Function(_FunctionBase):
    def run(self, call: Call) -> Outcome:
        if outcome := self._recall(call):
            return outcome
        while True:
            with self._again_if_refused(call):
                result = self._start(call)
                return self._outcome(call, run_sync(result) if inspect.iscoroutine(result) else result)


class _AsyncFunction(_FunctionBase):
    async def run(self, call: Call) -> Outcome:
        if outcome := self._recall(call):
            return outcome
        while True:
            with self._again_if_refused(call):
                return self._outcome(call, await self._start(call))
