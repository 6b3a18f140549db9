"""Turning a team's messages into an `Outcome`: its answer, and one attempt for each seat."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

from autogen_agentchat.agents import SocietyOfMindAgent
from autogen_agentchat.base import TaskResult
from autogen_agentchat.messages import (
    BaseChatMessage,
    HandoffMessage,
    MultiModalMessage,
    StopMessage,
    StructuredMessage,
    ToolCallSummaryMessage,
)
from autogen_agentchat.teams import GraphFlow, RoundRobinGroupChat
from autogen_core.models import AssistantMessage
from pydantic import JsonValue

from coevo_autogen import internals
from coevo_autogen.chooser import DONE, AnswerChooser, ChatMessage
from coevo_autogen.transcript import Contribution
from coevo_autogen.working_copy import WorkingCopy
from coevo_plugins import Attempt, DataKey, Outcome, Setup, Task, TraceStep, as_json, as_text
from coevo_plugins.kit import never_failing, without_thinking

Choice = str | Callable[[TaskResult], Any] | None

_UNSURE = (
    "Several of {names} replied to a task, and nothing shows for sure whose message is the team's answer. If "
    "episode.answer is the wrong one, so are the scores. Pass answer= with the name of the participant whose work "
    "counts, or with a function of the TaskResult."
)


def text_of(messages: Sequence[BaseChatMessage]) -> str:
    return "\n".join(filter(None, map(_text, messages)))


def as_answered(working: WorkingCopy, agent: Any, output: JsonValue) -> JsonValue:
    """A rehearsed reply, in the form in which a served one is scored."""
    if kind := internals.output_class(agent):
        with suppress(ValueError):  # a reply that doesn't parse is a wrong answer
            return as_json(kind.model_validate_json(json.dumps(output)))
    return _chooser(working).content(ChatMessage(None, agent.name, as_text(output)))[0] or output


def _chooser(working: WorkingCopy) -> AnswerChooser:
    words = [word for team in working.teams for word in internals.stop_words(team)]
    agents = [one.agent for one in working.seated.values() if not one.in_tool]
    usual = [DONE] if any(map(internals.has_stock_ending, agents)) else []
    in_order = all(isinstance(team, RoundRobinGroupChat | GraphFlow) for team in working.teams)
    return AnswerChooser([*words, *usual], {one.name: internals.prompt_of(one) for one in agents}, in_order=in_order)


def outcome(working: WorkingCopy, result: Any, choice: Choice) -> tuple[Outcome, str | None]:
    """The outcome, and a warning if its answer is a guess.

    `result` is what AutoGen returned, or None where a person's turn ended the episode.
    """
    run, chooser = working.transcript.run, _chooser(working)
    assert run is not None
    traces: dict[str, tuple[Sequence[TraceStep], Setup]] = {}
    with never_failing("Recording the traces"):
        traces = run.traces()
    spoken = [*working.transcript.contributions, *_closing(working, result, run.total.calls)]
    turns = {_chat_message(working, one): one for one in spoken}
    everything = list(turns)
    messages = [one for one in everything if not (one.seat and working.seated[one.seat].in_tool)]
    chosen, guessed = chooser.choose(messages, choice if isinstance(choice, str) else None)
    answer = (chooser.content(chosen)[0] or chosen.text) if chosen else None
    if callable(choice):
        with never_failing("answer="):
            whole = result if isinstance(result, TaskResult) else TaskResult(messages=[turns[m].said for m in messages])
            answer = as_json(choice(whole))
        chosen = next((message for message in reversed(messages) if as_text(answer) in message.text), chosen)
    chosen = chosen and chooser.source(messages, chosen, answer)

    def attempt(seat: str) -> Attempt:
        trace, setup = traces.get(seat, ((), None))
        if seat in working.selectors:
            after = (one.seat for one in working.transcript.contributions[working.transcript.asked[seat] :])
            chose = next(filter(None, after), None)
            own_name = chose and working.seated[chose].agent.name
            about = {"agent": seat, "answer": own_name, "chose": chose, "usage": run.usage(seat)}
            return Attempt.model_validate({"final": False, "trace": trace, "setup": setup, **about})
        if working.seated[seat].in_tool:
            trace = tuple(map(_without_history, trace))
        if working.remembers and run.call:
            trace = _with_memories(trace, run.call.task)
        recorded = Attempt(agent=seat, final=False, usage=run.usage(seat), trace=tuple(trace), setup=setup)
        if (first := next((message for message in everything if message.seat == seat), None)) is None:
            # It failed inside a tool, and the agent that called it carried on.
            return recorded.model_copy(update={"error": trace[-1].error if trace else None})
        shown = chosen if chosen and chosen.seat == seat else first
        # An example of actions starts with the seat's first call, so it needs what the seat heard first.
        heard = _this_turn(working, turns[first if setup and setup.tools else shown].heard)
        said, closing = chooser.content(shown)
        data: dict[str, JsonValue] = {"closing": closing} if closing else {}
        if len(heard) > 1:
            data["heard"] = [{"source": message.source, "text": _text(message)} for message in heard]
        if any(isinstance(message, MultiModalMessage) for message in (*heard, turns[shown].said)):
            data[DataKey.MEDIA] = True
        if setup and setup.tools and (internals.tool_loop(working.seated[seat].agent) or (0,))[0] == 1:
            data[DataKey.PARALLEL] = True  # it gets only one round of calls
        if shown is chosen and said is None:
            said, data = shown.text, data | {"closing": ""}
        own = {
            "input": text_of(heard) or None,
            "answer": said,
            "final": shown is chosen,
            "tools": any(turns[message].tools for message in everything[: everything.index(shown) + 1]),
            "data": data,
            "chose": _handed_to(working, seat),
        }
        return recorded.model_copy(update=own)

    # A selector that chose nobody, as when an orchestrator answers by itself, has done nothing to learn from.
    idle = {seat for seat in working.selectors if seat not in traces or not attempt(seat).chose}
    spoke = (message.seat for message in everything if message.seat)
    seats = dict.fromkeys(seat for seat in (*spoke, *traces) if seat not in idle)
    names = ", ".join(one.agent.name for one in working.seated.values() if not one.in_tool)
    doubt = _UNSURE.format(names=names) if guessed and choice is None else None
    return Outcome(answer, [attempt(seat) for seat in seats], run.total, result), doubt


def _handed_to(working: WorkingCopy, seat: str) -> str | None:
    """The first member that took part for the first time because this seat had handed off to it."""
    seen: set[str | None] = set()
    for turn, following in pairwise(working.transcript.contributions):
        seen.add(turn.seat)
        if turn.seat == seat and isinstance(turn.said, HandoffMessage) and following.seat not in seen:
            return following.seat
    return None


def _without_history(step: TraceStep) -> TraceStep:
    """An agent in a tool remembers earlier conversations, so keep only what follows its own last reply."""
    if step.continues or not isinstance(step.input, list):
        return step
    chat: list[Any] = step.input
    start = max((at + 1 for at, one in enumerate(chat) if one["role"] in ("assistant", "tool")), default=0)
    return step.model_copy(update={"input": chat[start:], "rehearsable": False}) if start else step


def _with_memories(trace: Sequence[TraceStep], task: Task) -> tuple[TraceStep, ...]:
    """Mark what the user didn't say. A memory may speak as a user, and a teammate may repeat what it said."""
    said = "\n".join((*task.earlier, task.text))

    def marked(one: Any) -> Any:
        return one | {"injected": True} if one["role"] == "user" and one["content"] not in said else one

    return tuple(
        step.model_copy(update={"input": [*map(marked, step.input)]}) if isinstance(step.input, list) else step
        for step in trace
    )


def _this_turn(working: WorkingCopy, heard: Sequence[BaseChatMessage]) -> Sequence[BaseChatMessage]:
    """On a follow-up, a participant first catches up on the end of the turn before."""
    call, people = working.transcript.call, {"user", *working.users}
    spoke = [message.source in people for message in heard]
    starts = [at for at in range(1, len(heard)) if spoke[at] and not spoke[at - 1]]
    return heard[starts[-1] :] if starts and call and call.task.earlier else heard


def _chat_message(working: WorkingCopy, turn: Contribution) -> ChatMessage:
    said, seated = turn.said, working.seated.get(turn.seat or "")
    message = ChatMessage(turn.seat, said.source, _text(said))
    if isinstance(said, StructuredMessage):
        message = replace(message, structured=as_json(said.content))
    if isinstance(said, HandoffMessage) and (beside := _sent_with(said)):
        return replace(message, text=beside, kind="handoff")
    if isinstance(said, HandoffMessage | StopMessage):
        return replace(message, kind="control")
    if turn not in working.transcript.contributions or (seated and isinstance(seated.agent, SocietyOfMindAgent)):
        return replace(message, kind="summary")
    return replace(message, kind="results") if isinstance(said, ToolCallSummaryMessage) or not seated else message


def _sent_with(handoff: HandoffMessage) -> str:
    """What the model wrote beside its handoff."""
    own = [one for one in handoff.context if isinstance(one, AssistantMessage) and one.source == handoff.source]
    return ((own[-1].content if isinstance(own[-1].content, str) else own[-1].thought) or "").strip() if own else ""


def _closing(working: WorkingCopy, result: Any, calls: int) -> list[Contribution]:
    """The last message, if no participant that we record gave it: an orchestrator's, or a custom team's."""
    said = [m for m in result.messages if isinstance(m, BaseChatMessage)] if isinstance(result, TaskResult) else []
    known = {"user", *working.users, *(one.said.source for one in working.transcript.contributions)}
    if not said or said[-1].source in known or not (working.transcript.contributions or working.custom or calls):
        return []
    seat = next((seat for seat, seated in working.seated.items() if seated.agent is working.root), None)
    return [Contribution(seat, [], said[-1], tools=False)]


def _text(message: BaseChatMessage) -> str:
    if isinstance(message, MultiModalMessage):
        return "\n".join(part for part in message.content if isinstance(part, str))
    return without_thinking(message.to_model_text()) if message.models_usage else message.to_model_text()
