"""Turning a team's messages into an `Outcome`: its answer, and one attempt for each seat."""

import logging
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
from pydantic import JsonValue

from coevo_autogen import internals
from coevo_autogen.transcript import Contribution
from coevo_autogen.working_copy import WorkingCopy
from coevo_plugins import Attempt, DataKey, Outcome, as_json, as_text
from coevo_plugins.kit import AnswerChooser, ChatMessage

Choice = str | Callable[[TaskResult], Any] | None


def text_of(messages: Sequence[BaseChatMessage]) -> str:
    return "\n".join(filter(None, map(_text, messages)))


def outcome(working: WorkingCopy, result: Any, choice: Choice) -> Outcome:
    """`result` is what AutoGen returned, or None where a person's turn ended the episode."""
    log = working.transcript.log
    chooser = AnswerChooser([w for team in working.teams for w in internals.stop_words(team)], team=bool(working.teams))
    turns = {
        _chat_message(working, one): one for one in (*working.transcript.contributions, *_closing(working, result))
    }
    messages = list(turns)
    chosen = chooser.choose(messages, choice if isinstance(choice, str) else None)
    answer = (chooser.content(chosen)[0] or chosen.text) if chosen else None
    if callable(choice):
        try:
            whole = result if isinstance(result, TaskResult) else TaskResult(messages=[t.said for t in turns.values()])
            answer = as_json(choice(whole))
        except Exception:
            logging.getLogger("coevo_plugins").exception("answer= failed, so the default answer is scored")
        chosen = next((message for message in reversed(messages) if as_text(answer) in message.text), chosen)
    chosen = chosen and chooser.source(messages, chosen, answer)

    def attempt(seat: str) -> Attempt:
        first = next(message for message in messages if message.seat == seat)
        shown, heard = chosen if chosen and chosen.seat == seat else first, turns[first].heard
        said, closing = chooser.content(shown)
        data: dict[str, JsonValue] = {"closing": closing} if closing else {}
        if len(heard) > 1:
            data["heard"] = [{"source": message.source, "text": _text(message)} for message in heard]
        if any(isinstance(message, MultiModalMessage) for message in (*heard, turns[shown].said)):
            data[DataKey.MEDIA] = True
        if shown is chosen and said is None:
            said, data = shown.text, data | {"closing": ""}
        return Attempt(
            agent=seat,
            input=text_of(heard) or None,
            answer=said,
            final=shown is chosen,
            tools=any(turns[message].tools for message in messages[: messages.index(shown) + 1]),
            usage=log.usage(seat),
            data=data,
        )

    return Outcome(answer, [attempt(s) for s in dict.fromkeys(m.seat for m in messages if m.seat)], log.total, result)


def _chat_message(working: WorkingCopy, turn: Contribution) -> ChatMessage:
    said, seated = turn.said, working.seated.get(turn.seat or "")
    structured = as_json(said.content) if isinstance(said, StructuredMessage) else None
    control, prompt = isinstance(said, HandoffMessage | StopMessage), internals.prompt_of(seated and seated.agent)
    return ChatMessage(turn.seat, said.source, _text(said), structured, control, prompt)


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
    return message.to_model_text()
