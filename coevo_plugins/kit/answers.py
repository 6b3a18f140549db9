"""Finding a chat team's answer, which is often not its last message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from coevo_plugins import answer_key, as_text

_USUAL_STOPS = ("TERMINATE", "APPROVED", "APPROVE")
_VERDICT = re.compile(r"approv|accept|lgtm", re.I)
_COURTESY_WORDS = """
agreed all and been complete completed done everyone excellent finished glad good goodbye great has help i is it job
look looks nice now ok okay perfect task thank thanks that the this to very we well work you
"""
_COURTESY = set(_COURTESY_WORDS.split())


@dataclass(frozen=True, eq=False)
class ChatMessage:
    """One participant's message.

    Attributes:
        seat: The speaker's seat, or None for an orchestrator or a code executor.
        speaker: The speaker's name in the chat.
        text: The message as text.
        structured: Its content, if that is structured output.
        control: Whether it only directs the chat, as a handoff does.
        prompt: The speaker's system prompt, which shows whether it is a reviewer.
    """

    seat: str | None
    speaker: str
    text: str
    structured: JsonValue = None
    control: bool = False
    prompt: str = ""


class AnswerChooser:
    """Picks the answer out of a chat, passing over stop words, thanks, handoffs and reviews.

    Args:
        stop_words: The words that end this team's chat. "TERMINATE" always counts.
        team: Whether there is a team. If so, "APPROVE" and "APPROVED" count too.
    """

    def __init__(self, stop_words: Sequence[str] = (), *, team: bool = True) -> None:
        self._verdicts = [word for word in stop_words if _VERDICT.search(word)]
        words = sorted({*filter(None, stop_words), *_USUAL_STOPS[: None if team else 1]}, key=len, reverse=True)
        self._stops = re.compile(rf"[\s*]*(?:{'|'.join(map(re.escape, words))})[.!*]*")

    def content(self, message: ChatMessage) -> tuple[JsonValue, str]:
        """Return what a message says without stop words (None if nothing is left), and the first stop word in it."""
        if message.structured is not None:
            return message.structured, ""
        stop = self._stops.search(message.text)
        return self._stops.sub("", message.text).strip() or None, stop.group() if stop else ""

    def choose(self, messages: Sequence[ChatMessage], speaker: str | None = None) -> ChatMessage | None:
        """Return the last message that could be an answer, or else the last of any kind, or None if there are none.

        Args:
            messages: The participants' messages, in order.
            speaker: Consider only this participant's, if it spoke.
        """
        messages = [message for message in messages if message.speaker == speaker] or messages
        real = [message for message in messages if self._has_substance(message)]
        return next(reversed([message for message in real if not self._reviews(message)] or real or messages), None)

    def source(self, messages: Sequence[ChatMessage], chosen: ChatMessage, answer: JsonValue) -> ChatMessage:
        """Return the message to credit: `chosen`, unless it has no seat and only repeats a seat's answer."""
        if chosen.seat is not None or not (key := answer_key(answer)):
            return chosen
        return next((m for m in reversed(messages) if m.seat and answer_key(self.content(m)[0]) == key), chosen)

    def _has_substance(self, message: ChatMessage) -> bool:
        said, closing = self.content(message)
        if said is None or message.control:
            return False
        return not closing or not set(re.findall(r"\w+", as_text(said).lower())) <= _COURTESY

    def _reviews(self, message: ChatMessage) -> bool:
        """Whoever approves, or is told how to, is a reviewer. A reviewer's criticism is not the answer either."""
        return bool(_VERDICT.search(self.content(message)[1])) or any(w in message.prompt for w in self._verdicts)
