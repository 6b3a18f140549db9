"""From the model calls of a run to each seat's attempt and trace."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from pydantic import JsonValue

from coevo_plugins import Attempt, DataKey, Setup, Task, ToolCall, TraceStep, Usage, as_text
from coevo_plugins.kit.chat.requests import ChatRequest, has_media, particulars, step_of, text_in, this_turn, turn_start
from coevo_plugins.records.chat import Message, as_stored, trace_of
from coevo_plugins.records.routing import named_in


@dataclass
class ModelCall:
    seat: str
    request: ChatRequest
    reply: Message | Exception
    usage: Usage
    results: dict[int, Message] = field(default_factory=dict)
    """The messages that answered its tool calls, by the call's position. Some providers give all calls the same id."""

    @property
    def tool_calls(self) -> list[Message]:
        return [] if isinstance(self.reply, Exception) else self.reply.get("tool_calls", [])

    @property
    def ids(self) -> list[str]:
        return [call["id"] for call in self.tool_calls]

    def answer(self, results: Iterable[Message]) -> None:
        """Give each result to the first call that waits for it."""
        for result in results:
            for at, call in enumerate(self.tool_calls):
                same_tool = result.get("name") in (call["function"]["name"], "", None)
                if at not in self.results and call["id"] == result.get("tool_call_id") and same_tool:
                    self.results[at] = result
                    break

    def find_results(self, messages: Sequence[Message]) -> None:
        """Only after the last message with these calls, since a later reply may use their ids again."""
        if (ids := self.ids) and not self.results:
            made = max((at for at, one in enumerate(messages) if _ids(one) == ids), default=-1)
            self.answer(messages[made + 1 :])

    def as_given(self, answer: JsonValue) -> None:
        """Make the last reply what the user got. Middleware may have redacted it."""
        if isinstance(answer, str) and not self.ids and not isinstance(self.reply, Exception):
            self.reply = {"role": "assistant", "content": answer}

    def step(self) -> TraceStep:
        if isinstance(self.reply, Exception):
            return TraceStep(error=f"{type(self.reply).__name__}: {self.reply}")
        step = step_of(self.request, self.reply, self.usage)
        answering = {tool.name for tool in self.request.output_tools}
        places = [at for at, one in enumerate(self.tool_calls) if one["function"]["name"] not in answering]
        calls = [_with_result(call, self.results.get(at)) for call, at in zip(step.tool_calls, places, strict=True)]
        return step.model_copy(update={"tool_calls": tuple(calls)})


def _with_result(call: ToolCall, result: Message | None) -> ToolCall:
    if result is None or call.error:  # arguments that can't be read say best why it failed
        return call
    ran = {"error": text_in(result) or "It failed."} if result.get("is_error") else {"result": text_in(result)}
    return call.model_copy(update=ran)


def answer_in(step: TraceStep) -> JsonValue:
    """A run that ends at a tool call, as when it pauses for approval, has answered with that call."""
    return step.output or [call.model_dump(include={"name", "arguments"}) for call in step.tool_calls] or None


def attempts_of(calls: Sequence[ModelCall], task: Task, final: str, *, team: bool) -> list[Attempt]:
    attempts = []
    for seat in dict.fromkeys(call.seat for call in calls):
        own = {order: call for order, call in enumerate(calls) if call.seat == seat}
        first, last = own[min(own)].request, own[max(own)].request
        trace, setup = trace_of_seat(calls, seat)
        before = (one for call in calls[: max(own)] if call.seat != seat for one in call.request.messages)
        if any(one.get("injected") for one in before):
            trace = [_as_injected(step, task) for step in trace]
        # An example of actions starts with the seat's first call, so it needs what the seat heard first.
        heard = (last if team and not setup.tools else first).messages
        heard = [one for one in heard[(this_turn if team else turn_start)(heard) :] if not one.get("injected")]
        said = "\n".join(filter(None, (text_in(one) for one in heard if one["role"] != "tool" and not _ids(one))))
        attempt = Attempt(
            agent=seat,
            input=said if said and said != task.text else None,
            answer=next((step.output for step in reversed(trace) if step.output), None),
            final=seat == final,
            tools=any(call.request.tools for call in calls[: max(own) + 1]),
            error=trace[-1].error,
            usage=sum((call.usage for call in own.values()), Usage()),
            data={DataKey.MEDIA: True} if has_media([one for one in heard if one["role"] == "user"]) else {},
            chose=_chosen_by(seat, calls) if team else None,
            trace=tuple(trace),
            setup=setup,
        )
        attempts.append(attempt)
    return attempts


def _chosen_by(seat: str, calls: Sequence[ModelCall]) -> str | None:
    """The first newcomer that was called right after a reply of this seat's had named it."""
    seats = {call.seat for call in calls} - {seat}
    for at, (call, following) in enumerate(pairwise(calls)):
        new = all(one.seat != following.seat for one in calls[: at + 1])
        if call.seat == seat and new and named_in(call.step(), seats) == following.seat:
            return following.seat
    return None


def trace_of_seat(calls: Sequence[ModelCall], seat: str) -> tuple[list[TraceStep], Setup]:
    """The steps of a seat that made some of these calls, and its own instructions and tools."""
    own = {order: call for order, call in enumerate(calls) if call.seat == seat}
    for call, later in pairwise(own.values()):
        call.find_results(later.request.messages)
    tools = {tool.name: tool for call in own.values() for tool in call.request.tools}
    setup = Setup(instructions=own[min(own)].request.instructions, tools=tuple(tools.values()))
    steps: list[TraceStep] = []
    before: ModelCall | None = None
    for order, call in own.items():
        messages, data = call.request.messages, particulars(call.request, setup.instructions, setup.tools or ())
        news = _news(before, messages) if before else None
        if order == 0 and messages and messages[-1]["role"] == "tool" and not call.request.opens_turn:
            # The run was paused for approval, and the calls up to then are a part of this task.
            loop = takewhile(lambda one: one["role"] == "tool" or _ids(one), reversed(messages))
            earlier = trace_of(messages, len(messages) - len(list(loop)))
            steps = [step.model_copy(update={"order": order, "data": data}) for step in earlier]
            news = [] if steps else None
        shown = messages if news is None else news
        asked = {
            "input": [as_stored(one) for one in shown] if shown or call.request.opens_turn else None,
            "continues": news is not None,
            "order": order,
            "rehearsable": call.request.rehearsable and not has_media(shown),
            "data": data,
        }
        steps.append(call.step().model_copy(update=asked))
        before = call
    return steps, setup


def _as_injected(step: TraceStep, task: Task) -> TraceStep:
    """A teammate may repeat what was injected for it, so its words are no safer to quote."""
    heard = [one for one in step.input if isinstance(one, dict)] if isinstance(step.input, list) else []
    marked = [one if one.get("content") == task.text else one | {"injected": True} for one in heard]
    return step.model_copy(update={"input": marked or step.input})


def _news(before: ModelCall, messages: Sequence[Message]) -> list[Message] | None:
    """The messages after the previous request, its reply and its results. None if it doesn't begin with those."""
    known = len(before.request.messages)
    if isinstance(before.reply, Exception) or list(messages[:known]) != list(before.request.messages):
        return None
    reply, *rest = messages[known:] or [{}]
    same = _ids(reply) == before.ids and (before.ids or text_in(reply) == text_in(before.reply))
    if reply.get("role") != "assistant" or not same or len(before.ids) != len(before.step().tool_calls):
        return None
    results = list(takewhile(lambda one: one["role"] == "tool", rest))
    # An agent's context may drop or shorten a result before its model sees it.
    as_returned = sorted(map(text_in, results)) == sorted(map(text_in, before.results.values()))
    return rest[len(results) :] if as_returned else None


def _ids(message: Message) -> list[str]:
    return [call["id"] for call in message.get("tool_calls", ())]


def source_of(answer: JsonValue, calls: Sequence[ModelCall]) -> str:
    """The last seat whose reply is in the answer, or else the last to reply."""
    text = "\n".join(map(as_text, answer.values())) if isinstance(answer, dict) else as_text(answer)
    said = ((call.seat, call.step().output) for call in reversed(calls))
    return next((seat for seat, one in said if one and (one == answer or as_text(one).strip() in text)), calls[-1].seat)
