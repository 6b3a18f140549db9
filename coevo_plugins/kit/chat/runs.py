"""One run of a chat agent: finding it from inside a model call, briefing the call, and recording it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from pydantic import JsonValue

from coevo_plugins import Adapter, Attempt, Briefing, Call, Outcome, Proposal, Setup, TraceStep, Usage, tagged
from coevo_plugins.kit.chat import proposals
from coevo_plugins.kit.chat.attempts import ModelCall, answer_in, attempts_of, source_of, trace_of_seat
from coevo_plugins.kit.chat.requests import ChatRequest, advice_for, is_said, reply_with, text_in, this_turn
from coevo_plugins.kit.conversations import MessageForm
from coevo_plugins.kit.feedback import attach_episode
from coevo_plugins.kit.runs import RunLog
from coevo_plugins.records.adapter import Propose, StepTeam
from coevo_plugins.records.chat import Message
from coevo_plugins.records.checks import OnlyCheck
from coevo_plugins.records.premises import lines_in
from coevo_plugins.records.providers import NO_SYSTEM
from coevo_plugins.records.thinking import without_thinking

M = TypeVar("M")

_active: ContextVar[tuple["ChatRun", ...]] = ContextVar("coevo_chat_runs", default=())


class ChatRun(RunLog):
    """The model calls of one run. The integration's hook on model calls finds it with `current`, and then does this:

    ```python
    if (reply := await run.known_reply(seat, request)) is not None:
        return reply
    while True:
        with run.calling(seat, request):
            advice, examples, conversation = run.briefed(seat, request, messages, form)
            ...  # call the model with those, and take out its check with run.check_filter(seat)
            run.record(seat, request, reply, usage)
            return reply
    ```

    `seat` may be None for a call that no seat makes. That call is metered, and neither briefed nor traced.

    Attributes:
        adapter: What is being run.
        result: What the framework returned. The integration sets it before the run ends.
        said: The user's last message as the caller gave it, if the integration has set it.
    """

    def __init__(self, adapter: Adapter, call: Call | None) -> None:
        super().__init__(call)
        self.adapter = adapter
        self.result: Any = None
        self.said = ""
        self._calls: list[ModelCall] = []
        self._keeps_history = True
        self._forgotten: set[str] = set()
        """The user's words in the thread's turns that were forgotten. The framework's own history still has them."""

    @staticmethod
    def current(seat: str | None = None) -> "ChatRun | None":
        """Return the innermost active run that has this seat, or any seat."""
        runs = reversed(_active.get())
        return next((run for run in runs if seat is None or seat in [one.name for one in run.adapter.seats]), None)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the current run inside the block, and in the tasks and threads that it starts."""
        token = _active.set((*_active.get(), self))
        try:
            with tagged(scope=self.scope):  # for any wrapped agent that this one calls
                yield
        finally:
            _active.reset(token)

    @property
    def episode(self) -> str | None:
        """The id of the episode, once the run has been planned."""
        return self.call.episode if self.call else None

    @property
    def scope(self) -> str | None:
        """The scope of its task."""
        return self.call.task.scope if self.call else None

    def mark(self, *items: Any) -> None:
        """Link results, messages or streamed chunks to the episode, for `find_episode`."""
        for item in items:
            attach_episode(item, self.episode)

    async def known_reply(self, seat: str | None, request: ChatRequest) -> Message | None:
        """Return the assistant's message to give in place of this model call, or None.

        A recalled answer has `"recalled": True`. A step that a team settled on may have the framework's own reply
        under "native", if `complete` gave that.
        """
        if team := self._team(seat, request):
            return self._settled(seat, request, await team.settle(self._proposing(request)))
        return self._recall(seat, request)

    def known_reply_sync(self, seat: str | None, request: ChatRequest) -> Message | None:
        """The same as `known_reply`, for synchronous code."""
        if team := self._team(seat, request):
            return self._settled(seat, request, team.settle_sync(self._proposing(request)))
        return self._recall(seat, request)

    def sampling(self, seat: str | None, own: object) -> dict[str, float]:
        """Return the temperature to call a seat's model with, if not its `own`. See `Briefing.sampling`."""
        return briefing.sampling(own) if (briefing := self.briefing(seat)) else {}

    def advice(self, seat: str, request: ChatRequest) -> tuple[str, list[Message]]:
        """Return the text for the instructions, and the examples, of a request that no later one will continue."""
        briefing = self.briefing(seat)
        return (
            advice_for(request, briefing.fitting(request.prompt), self.call.task)
            if self.call and briefing
            else ("", [])
        )

    def briefed(
        self, seat: str | None, request: ChatRequest, messages: Sequence[M], form: MessageForm[M]
    ) -> tuple[str, list[Message], list[M]]:
        """Brief a request so that it begins with the whole of the one before. See `continued`.

        Args:
            seat: Whose model is called.
            request: What it is asked.
            messages: The framework's own messages, after the system prompt.
            form: How to read and make those.

        Returns:
            The text to add to the instructions, the examples to put before the conversation, and the conversation.
        """
        messages = self._remembered(messages, form.read, lambda one: form.prefix_user(one, "") is not None)
        if self.call is None or seat is None or seat not in self.call.briefings:
            return "", [], messages
        tools = [tool.name for tool in request.tools]
        if not request.stored:
            opening, told = self.continued(seat, messages, form, tools, request.instructions)
            advice, examples = advice_for(request, opening, self.call.task)
            if advice and (not request.takes_system or NO_SYSTEM in opening.demands):
                return "", *_advice_first(advice, examples, told, form)
            return advice, examples, told
        with self._lock:
            opening, notes = self._conversation(seat).brief_apart(tools, request.prompt)
        advice, _ = advice_for(request, opening, self.call.task)
        return "\n\n".join(filter(None, (advice, *notes))), [], messages

    @contextmanager
    def calling(self, seat: str | None, request: ChatRequest, unless: Callable[[], object] = bool) -> Iterator[None]:
        """Like `retry_on_overflow`, and an error that is raised enters the trace.

        Args:
            seat: Whose model is called.
            request: What it is asked.
            unless: Returns a true value once the call must not be repeated, as when a stream has yielded text.
        """
        try:
            with self.retry_on_overflow(seat, lambda _: bool(unless())):
                yield
        except Exception as error:
            self._add(seat, request, error, Usage())
            raise

    def record(self, seat: str | None, request: ChatRequest, reply: Message, usage: Usage) -> None:
        """Report the model's reply, without its check. Call it inside `calling`, which asks again if that was all."""
        self.record_model_call(seat, usage)
        empty = not (without_thinking(text_in(reply)).strip() or reply.get("tool_calls"))
        if empty and self.has_checks(seat) and self.call and not self.call.replay:
            raise OnlyCheck("The model wrote a check of the rules, and no reply.")
        self._add(seat, request, reply, usage)

    def record_results(self, seat: str | None, results: Sequence[Message]) -> None:
        """Report the results of a seat's latest tool calls, where no later request or result need show them."""
        if latest := next((call for call in reversed(self._calls) if call.seat == seat and call.ids), None):
            latest.answer(results)

    def traces(self) -> dict[str, tuple[Sequence[TraceStep], Setup]]:
        """Return the steps and the setup of each seat that has called its model, for an `Outcome` of your own."""
        return {seat: trace_of_seat(self._calls, seat) for seat in dict.fromkeys(call.seat for call in self._calls)}

    def _team(self, seat: str | None, request: ChatRequest) -> StepTeam | None:
        team = self.call.teams.get(seat or "") if self.call else None
        return team if team and proposals.can_be_shared(request, self.briefing(seat) or Briefing()) else None

    def _proposing(self, request: ChatRequest) -> Propose:
        remembered = replace(request, messages=self._remembered(request.messages, text_in, is_said))
        return partial(proposals.propose, remembered, self.adapter)

    def _settled(self, seat: str | None, request: ChatRequest, winner: Proposal | None) -> Message | None:
        if winner is None:
            return None
        reply = proposals.reply_of(request, winner)
        self.record_model_call(seat, winner.step.usage)
        self._add(seat, request, reply, winner.step.usage)
        return reply

    def _recall(self, seat: str | None, request: ChatRequest) -> Message | None:
        if self.call is None or request.tools:
            return None
        if (reply := self.call.take_recalled(seat, lambda answer: reply_with(request, answer))) is None:
            return None
        self._add(seat, request, reply, Usage())
        return reply | {"recalled": True}

    def _remembered(self, messages: Sequence[M], read: Callable[[M], Any], is_user: Callable[[M], bool]) -> list[M]:
        """Without the earlier turns that were forgotten."""
        if not self._forgotten:
            return list(messages)
        starts, kept = [at for at, one in enumerate(messages) if is_user(one)], list(messages)
        for start, end in reversed(list(pairwise(starts))):
            lines = set(lines_in(read(messages[start])))
            if any(lines.issuperset(lines_in(text)) for text in self._forgotten):
                del kept[start:end]
        return kept

    def _add(self, seat: str | None, request: ChatRequest, reply: Message | Exception, usage: Usage) -> None:
        if seat is None:
            return
        request = replace(request, messages=self._remembered(request.messages, text_in, is_said))
        if not self._keeps_history and (start := this_turn(request.messages)):
            request = replace(request, messages=request.messages[start:], rehearsable=False)
        with self._lock:
            self._calls.append(ModelCall(seat, request, reply, usage))

    def _outcome(
        self, answer: JsonValue, messages: Sequence[Message], speakers: Collection[str], as_replied: bool
    ) -> Outcome:
        """With no answer, it is the last reply of one of `speakers`, or else of any seat."""
        assert self.call is not None
        if not (calls := self._calls):
            return Outcome(answer, [Attempt(agent=self.adapter.seats[0].name, answer=answer)], self.total, self.result)
        for last in {call.seat: call for call in calls}.values():  # no later request shows its tools' results
            last.find_results(messages)
        if answer is not None and as_replied and not self.adapter.native:
            calls[-1].as_given(answer)
        spoke = [call for call in calls if call.seat in speakers]
        if answer is None or spoke:
            steps = [call.step() for call in reversed(spoke or calls)]
            answer = next((step.output for step in steps if step.output), None) if self.adapter.native else None
            answer = answer or answer_in(steps[0])
        final = source_of(answer, spoke or calls)
        attempts = attempts_of(calls, self.call.task, final, team=self.adapter.native)
        return Outcome(answer, attempts, self.total, self.result)


def _advice_first(
    advice: str, examples: list[Message], chat: list[M], form: MessageForm[M]
) -> tuple[list[Message], list[M]]:
    """In the first user message, for a model that gets no system message."""
    if examples:
        return [examples[0] | {"content": f"{advice}\n\n{examples[0]['content']}"}, *examples[1:]], chat
    first = form.prefix_user(chat[0], advice) if chat else None
    return [], [form.make_user(advice), *chat] if first is None else [first, *chat[1:]]
