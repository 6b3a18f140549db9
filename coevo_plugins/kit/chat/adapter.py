"""An `Adapter` and `Rehearser` for chat agents, which leaves three methods to the framework's integration."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import JsonValue

from coevo_plugins import Attempt, Briefing, Call, Model, Outcome, Reply, Seat, SetupError, TraceStep, Usage, as_json
from coevo_plugins.kit.chat.requests import ChatRequest, recorded_request, step_of, text_in, with_briefing
from coevo_plugins.kit.chat.runs import ChatRun
from coevo_plugins.kit.runs import never_failing
from coevo_plugins.records.chat import Message
from coevo_plugins.records.checks import CheckFilter


@dataclass(frozen=True)
class Given:
    """A wrapper's task, where several runs compete to answer it."""

    messages: Sequence[Message]
    arguments: Mapping[str, Any]


class ChatRehearser(ABC):
    """The half of an adapter that calls its seats' models. The subclass sets `seats`, and writes `complete`."""

    seats: Sequence[Seat]

    @abstractmethod
    async def complete(self, seat: str, request: ChatRequest, *, as_agent: bool) -> tuple[Message, Usage]:
        """Make one call to a seat's own model, run no tool, and leave nothing in any conversation.

        Args:
            seat: Whose model to call.
            request: What to ask.
            as_agent: True to use the agent's own settings, for a rehearsal. False for a call that learning makes for
                itself, whose settings should go through `unshaped`.

        Returns:
            The assistant's message in OpenAI's form, with `"truncated": True` if it was cut off, and its cost.
            It may hold the framework's own reply under "native", which `known_reply` then gives back, and
            `"signed": True` if that has reasoning which the provider may want back.
        """

    def model(self, episode: str, seat: str) -> Model | None:
        """Return a seat's model, for learning to call."""

        async def model(messages: list[dict[str, str]]) -> Reply:
            system = "\n\n".join(one["content"] for one in messages if one["role"] == "system")
            request = ChatRequest(system, [one for one in messages if one["role"] != "system"])
            reply, usage = await self.complete(seat, request, as_agent=False)
            return Reply(text=text_in(reply), usage=usage, truncated=bool(reply.get("truncated")))

        return model

    def can_rehearse(self, seat: str) -> bool:
        """Return whether this is one of its seats."""
        return any(one.name == seat for one in self.seats)

    async def rehearse(self, call: Call, attempt: Attempt) -> TraceStep:
        """Ask an attempt's last step again, with the briefing in `call`."""
        *done, asked = attempt.trace
        handoffs = {tool.name for tool in attempt.tools_offered if tool.handoff}
        if asked.input is None and done and any(one.name in handoffs for one in done[-1].tool_calls):
            return TraceStep(output=done[-1].output)  # the agent's turn ended there
        request, briefing = recorded_request(attempt), call.briefings.get(attempt.agent, Briefing())
        reply, usage = await self.complete(attempt.agent, with_briefing(request, briefing, call.task), as_agent=True)
        return step_of(request, reply | {"content": CheckFilter(briefing.has_checks).reply(text_in(reply))}, usage)


class ChatAdapter(ChatRehearser):
    """A base class for the adapter of a chat agent, or of a team of them.

    Args:
        seats: The agents in it.
        team: Whether it keeps its own control flow, as a workflow or a graph does.
        repeatable: Whether it is known to be safe to run again.
        answer: The seat whose last reply is the answer, or a function from the framework's result to the answer.
        speakers: Without `answer`, the seats whose last reply is the answer, where the result doesn't hold it.
        never_repeated: Why `repeatable=` is refused, if it is. A team's is always refused.

    Raises:
        SetupError: `answer` names no seat.
    """

    def __init__(
        self,
        seats: Sequence[Seat],
        *,
        team: bool = False,
        repeatable: bool = False,
        answer: str | Callable[[Any], Any] | None = None,
        speakers: Sequence[str] = (),
        never_repeated: str | None = None,
    ) -> None:
        if isinstance(answer, str) and answer not in (names := [seat.name for seat in seats]):
            raise SetupError(f"answer= names {answer!r}, which is not a seat. Use one of: {', '.join(names)}.")
        self.seats = seats
        self.native = team
        self._never_repeated = "a workflow or a graph keeps one state, and runs once" if team else never_repeated
        self.repeatable = repeatable and not self._never_repeated
        self._answer = answer if callable(answer) else None
        self._speakers = speakers if answer is None else [answer] if isinstance(answer, str) else []

    @abstractmethod
    async def invoke(self, messages: Sequence[Message], arguments: Mapping[str, Any]) -> Any:
        """Run the agent on a conversation, outside any thread or session, and return the framework's result."""

    @abstractmethod
    def read(self, result: Any) -> tuple[JsonValue, Sequence[Message]]:
        """Return a result's answer (None to take the model's last reply), and its messages in OpenAI's form.

        A tool's message has `"is_error": True` if the tool failed.
        """

    async def run(self, call: Call) -> Outcome:
        """Run the agent once, apart from any conversation of the user's."""
        given = call.task.input
        asked = given if isinstance(given, Given) else Given([{"role": "user", "content": call.task.text}], {})
        run = ChatRun(self, call)
        with run.active():
            run.result = await self.invoke(asked.messages, asked.arguments)
        outcome = outcome_of(run)
        # A wrapper passes on only the winner's last step.
        steps = [step for attempt in outcome.attempts for step in attempt.trace]
        return replace(outcome, result=steps[-1] if steps else TraceStep()) if asked is given else outcome


def outcome_of(run: ChatRun) -> Outcome:
    adapter = run.adapter
    assert isinstance(adapter, ChatAdapter)
    choice = adapter._answer
    answer, messages = (None, ()) if run.result is None else adapter.read(run.result)
    if choice and run.result is not None:
        with never_failing("answer="):
            answer = as_json(choice(run.result))
    return run._outcome(answer, messages, adapter._speakers, as_replied=not choice)
