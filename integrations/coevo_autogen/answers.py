"""From what a team said to its real answer, and to one attempt a seat."""

import logging
import re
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
from coevo_autogen.desk import Speech
from coevo_autogen.rig import Rig
from coevo_plugins import Attempt, DataKey, Outcome, answer_key, as_json, as_text

Choice = str | Callable[[TaskResult], Any] | None

log = logging.getLogger("coevo_plugins")

_USUAL_STOPS = ("TERMINATE", "APPROVED", "APPROVE")
_VERDICT = re.compile(r"approv|accept|lgtm", re.I)
_COURTESY_WORDS = """
agreed all and been complete completed done everyone excellent finished glad good goodbye great has help i is it job
look looks nice now ok okay perfect task thank thanks that the this to very we well work you
"""
_COURTESY = set(_COURTESY_WORDS.split())


def text_of(messages: Sequence[BaseChatMessage]) -> str:
    return "\n".join(filter(None, map(_text, messages)))


def outcome(rig: Rig, result: Any, choice: Choice) -> Outcome:
    """`result` is what AutoGen returned, or None where a person's turn ended the episode."""
    reader = _Reader(rig)
    speeches = list(rig.desk.speeches)
    if (closing := _unseen_closing(rig, result)) is not None:
        speeches.append(closing)
    chosen = reader.choose(speeches, choice if isinstance(choice, str) else None)
    answer = (reader.content(chosen.said)[0] or _text(chosen.said)) if chosen else None
    if callable(choice):
        try:
            answer = as_json(
                choice(result if isinstance(result, TaskResult) else TaskResult(messages=[s.said for s in speeches]))
            )
        except Exception:
            log.exception("answer= failed, so the default answer is scored")
        chosen = next((s for s in reversed(speeches) if as_text(answer) in _text(s.said)), chosen)
    if chosen and chosen.seat is None and (key := answer_key(answer)):
        # An orchestrator or an executor spoke last. It may only have repeated a seat.
        chosen = next(
            (s for s in reversed(speeches) if s.seat and answer_key(reader.content(s.said)[0]) == key), chosen
        )
    seats = dict.fromkeys(speech.seat for speech in speeches if speech.seat)
    return Outcome(answer, [reader.attempt(seat, speeches, chosen) for seat in seats], rig.desk.total, result)


class _Reader:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        own = [word for team in rig.teams for word in internals.stop_words(team) if word]
        self._verdicts = [word for word in own if _VERDICT.search(word)]
        words = sorted({*own, *(_USUAL_STOPS if rig.teams else _USUAL_STOPS[:1])}, key=len, reverse=True)
        self._stops = re.compile(rf"[\s*]*(?:{'|'.join(map(re.escape, words))})[.!*]*")

    def content(self, message: BaseChatMessage) -> tuple[JsonValue, str]:
        """What a message says, and the closing word that it came with."""
        if isinstance(message, StructuredMessage):
            return as_json(message.content), ""
        text = _text(message)
        stop = self._stops.search(text)
        return self._stops.sub("", text).strip() or None, stop.group() if stop else ""

    def choose(self, speeches: list[Speech], speaker: str | None) -> Speech | None:
        """The last message with substance, short of which the last of any kind."""
        speeches = [speech for speech in speeches if speech.said.source == speaker] or speeches
        real = [speech for speech in speeches if self._has_substance(speech)]
        return next(reversed([speech for speech in real if not self._reviews(speech)] or real or speeches), None)

    def attempt(self, seat: str, speeches: list[Speech], chosen: Speech | None) -> Attempt:
        first = next(speech for speech in speeches if speech.seat == seat)
        shown = chosen if chosen and chosen.seat == seat else first
        answer, closing = self.content(shown.said)
        data: dict[str, JsonValue] = {"closing": closing} if closing else {}
        if len(first.heard) > 1:
            data["heard"] = [{"source": message.source, "text": _text(message)} for message in first.heard]
        if any(isinstance(message, MultiModalMessage) for message in (*first.heard, shown.said)):
            data[DataKey.MEDIA] = True
        if shown is chosen and answer is None:
            answer, data = _text(shown.said), data | {"closing": ""}
        return Attempt(
            agent=seat,
            input=text_of(first.heard) or None,
            answer=answer,
            final=shown is chosen,
            tools=any(speech.tools for speech in speeches[: speeches.index(shown) + 1]),
            usage=self._rig.desk.usage[seat],
            data=data,
        )

    def _has_substance(self, speech: Speech) -> bool:
        said, closing = self.content(speech.said)
        if said is None or isinstance(speech.said, HandoffMessage | StopMessage):
            return False
        return not closing or not set(re.findall(r"\w+", as_text(said).lower())) <= _COURTESY

    def _reviews(self, speech: Speech) -> bool:
        """Whoever approves, or is told how to, is a reviewer, whose criticism is no answer either."""
        place = self._rig.places.get(speech.seat or "")
        prompt = internals.prompt_of(place.agent) if place else ""
        approves = _VERDICT.search(self.content(speech.said)[1])
        return bool(approves) or any(word in prompt for word in self._verdicts)


def _unseen_closing(rig: Rig, result: Any) -> Speech | None:
    """A last message that no participant of ours gave: an orchestrator's, or a custom team's."""
    said = [m for m in result.messages if isinstance(m, BaseChatMessage)] if isinstance(result, TaskResult) else []
    known = {"user", *rig.users, *(speech.said.source for speech in rig.desk.speeches)}
    if not said or said[-1].source in known or not (rig.desk.speeches or rig.custom or rig.desk.usage):
        return None
    seat = next((seat for seat, place in rig.places.items() if place.agent is rig.root), None)
    return Speech(seat, [], said[-1], tools=False)


def _text(message: BaseChatMessage) -> str:
    if isinstance(message, MultiModalMessage):
        return "\n".join(part for part in message.content if isinstance(part, str))
    return message.to_model_text()
