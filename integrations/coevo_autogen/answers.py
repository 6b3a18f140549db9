"""Turning a team's messages into an `Outcome`: its answer, and one attempt for each seat."""

import logging
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from autogen_agentchat.base import TaskResult
from autogen_agentchat.messages import (
    BaseChatMessage,
    HandoffMessage,
    MultiModalMessage,
    StopMessage,
    StructuredMessage,
)
from autogen_agentchat.teams import BaseGroupChat
from autogen_core.models import AssistantMessage
from pydantic import JsonValue

from coevo_autogen import internals
from coevo_autogen.chooser import AnswerChooser, ChatMessage
from coevo_autogen.transcript import Contribution
from coevo_autogen.working_copy import WorkingCopy
from coevo_plugins import Attempt, DataKey, Outcome, Task, TraceStep, as_json, as_text, word_count
from coevo_plugins.kit import without_thinking

Choice = str | Callable[[TaskResult], Any] | None

_REVIEWING = re.compile(r"review|critic(?!al)|critique|proofread|evaluator|checker|feedback on|\bAPPROVE", re.I)
_PASSING_ON = re.compile(r"\b(transfer|hand(s|ing)?\b|handoff|pass(ing)?\b|forward|delegat|over to|back to)", re.I)
_REMARK_WORDS = 20


def text_of(messages: Sequence[BaseChatMessage]) -> str:
    return "\n".join(filter(None, map(_text, messages)))


def chooser_for(working: WorkingCopy) -> AnswerChooser:
    words = [word for team in working.teams for word in internals.stop_words(team)]
    return AnswerChooser(words, team=bool(working.teams))


def warn_of_reviewers(working: WorkingCopy) -> None:
    """Where nothing shows whether a reviewer criticises or rewrites, the user has to say which message is scored."""
    team, chooser = working.root, chooser_for(working)
    if not isinstance(team, BaseGroupChat) or len(internals.participants(team)) < 2:
        return
    seated = [one.agent for one in working.seated.values()]
    for agent in (one for one in internals.last_speakers(working.teams[-1]) if any(one is own for own in seated)):
        prompt = internals.prompt_of(agent)
        # A review ends with the team's word of approval if it has one, and is then passed over.
        review = ChatMessage(None, agent.name, " ".join(internals.stop_words(team)) + " ...", prompt=prompt)
        if _REVIEWING.search(f"{agent.name} {prompt}") and not chooser.is_review(review):
            warnings.warn(
                f"{agent.name} looks like a reviewer, and if it speaks last, its message is scored as the team's "
                f'answer. Pass answer= with the name of the participant whose work counts, or answer="{agent.name}".',
                stacklevel=1,  # one place, so that it is said once
            )


def outcome(working: WorkingCopy, result: Any, choice: Choice) -> Outcome:
    """`result` is what AutoGen returned, or None where a person's turn ended the episode."""
    log, tracer, chooser = working.transcript.log, working.transcript.tracer, chooser_for(working)
    turns = {
        _chat_message(working, one): one for one in (*working.transcript.contributions, *_closing(working, result))
    }
    everything = list(turns)
    messages = [one for one in everything if not (one.seat and working.seated[one.seat].in_tool)]
    chosen = chooser.choose(messages, choice if isinstance(choice, str) else None)
    answer = (chooser.content(chosen)[0] or chosen.text) if chosen else None
    if callable(choice):
        try:
            whole = result if isinstance(result, TaskResult) else TaskResult(messages=[turns[m].said for m in messages])
            answer = as_json(choice(whole))
        except Exception:
            logging.getLogger("coevo_plugins").exception("answer= failed, so the default answer is scored")
        chosen = next((message for message in reversed(messages) if as_text(answer) in message.text), chosen)
    chosen = chosen and chooser.source(messages, chosen, answer)

    def attempt(seat: str) -> Attempt:
        trace, setup = tracer.trace(seat, working.seated[seat].agent, working.seated[seat].client)
        if working.seated[seat].in_tool:
            trace = tuple(map(_without_history, trace))
        if working.remembers and log.call:
            trace = _with_memories(trace, log.call.task)
        recorded = Attempt(agent=seat, final=False, usage=log.usage(seat), trace=trace, setup=setup)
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
        }
        return recorded.model_copy(update=own)

    seats = dict.fromkeys([*(message.seat for message in everything if message.seat), *tracer.seats])
    return Outcome(answer, [attempt(seat) for seat in seats], log.total, result)


def _without_history(step: TraceStep) -> TraceStep:
    """An agent in a tool remembers earlier conversations, so keep only what follows its own last reply."""
    if step.continues or not isinstance(step.input, list):
        return step
    chat: list[Any] = step.input
    start = max((at + 1 for at, one in enumerate(chat) if one["role"] in ("assistant", "tool")), default=0)
    return step.model_copy(update={"input": chat[start:], "rehearsable": False}) if start else step


def _with_memories(trace: tuple[TraceStep, ...], task: Task) -> tuple[TraceStep, ...]:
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
    call, people = working.transcript.log.call, {"user", *working.users}
    spoke = [message.source in people for message in heard]
    starts = [at for at in range(1, len(heard)) if spoke[at] and not spoke[at - 1]]
    return heard[starts[-1] :] if starts and call and call.task.earlier else heard


def _chat_message(working: WorkingCopy, turn: Contribution) -> ChatMessage:
    said, seated = turn.said, working.seated.get(turn.seat or "")
    structured = as_json(said.content) if isinstance(said, StructuredMessage) else None
    report = _sent_with(said) if isinstance(said, HandoffMessage) else None
    control = isinstance(said, HandoffMessage | StopMessage) and not report
    prompt = internals.prompt_of(seated and seated.agent)
    return ChatMessage(turn.seat, said.source, report or _text(said), structured, control, prompt)


def _sent_with(handoff: HandoffMessage) -> str | None:
    """What the model wrote beside its handoff, unless that only announces it."""
    own = [one for one in handoff.context if isinstance(one, AssistantMessage) and one.source == handoff.source]
    text = ((own[-1].content if isinstance(own[-1].content, str) else own[-1].thought) or "").strip() if own else ""
    sentences = [one for one in re.split(r"(?<=[.!?])\s+|\n+", text) if word_count(one) > 1]
    brief = word_count(text) <= _REMARK_WORDS
    announces = brief and sentences and all(_PASSING_ON.search(one) or handoff.target in one for one in sentences)
    return None if announces else text or None


def _closing(working: WorkingCopy, result: Any) -> list[Contribution]:
    """The last message, if no participant that we record gave it: an orchestrator's, or a custom team's."""
    said = [m for m in result.messages if isinstance(m, BaseChatMessage)] if isinstance(result, TaskResult) else []
    known = {"user", *working.users, *(one.said.source for one in working.transcript.contributions)}
    if (
        not said
        or said[-1].source in known
        or not (working.transcript.contributions or working.custom or working.transcript.log.total.calls)
    ):
        return []
    seat = next((seat for seat, seated in working.seated.items() if seated.agent is working.root), None)
    return [Contribution(seat, [], said[-1], tools=False)]


def _text(message: BaseChatMessage) -> str:
    if isinstance(message, MultiModalMessage):
        return "\n".join(part for part in message.content if isinstance(part, str))
    return without_thinking(message.to_model_text()) if message.models_usage else message.to_model_text()
