"""Finding a chat team's answer, from who spoke, the kinds of their messages, and the team's own stop words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue

from coevo_plugins import answer_key

DONE = "TERMINATE"
"""AutoGen's own word for "the task is done". A team's other stop words may also mean "I accept your work"."""

_WORD_START = r"(?<![A-Za-z0-9_\u00c0-\u024f])(?<![A-Za-z0-9]-)"  # Latin only, since other scripts may have no spaces
_SENTENCE_ENDS = ("", *".!?\n\u3002\uff01\uff1f")


@dataclass(frozen=True, eq=False)
class ChatMessage:
    """One participant's message.

    Attributes:
        seat: The speaker's seat, or None for an orchestrator or a code executor.
        speaker: The speaker's name in the chat.
        text: The message as text. For a handoff, what the model wrote beside it.
        structured: Its content, if that is structured output.
        kind: A "reply", a "handoff" with text beside it, tools' "results", a "control" that only directs the chat,
            or the "summary" with which an orchestrator ends it.
    """

    seat: str | None
    speaker: str
    text: str
    structured: JsonValue = None
    kind: Literal["reply", "handoff", "results", "control", "summary"] = "reply"


class AnswerChooser:
    """Picks the answer out of a chat, passing over stop words, handoffs and reviews.

    Args:
        stop_words: The words that end this team's chat.
        prompts: Each participant's system prompt by its name, in the team's order.
        in_order: Whether they speak in a fixed order, and are not chosen for the task.
    """

    def __init__(self, stop_words: Sequence[str], prompts: Mapping[str, str], *, in_order: bool) -> None:
        self._words = sorted({word.strip() for word in stop_words} - {""}, key=len, reverse=True)
        self._verdicts = [word for word in self._words if word != DONE]
        self._told = [name for name, prompt in prompts.items() if any(word in prompt for word in self._verdicts)]
        self._alone, self._in_order = len(prompts) == 1, in_order

    def content(self, message: ChatMessage) -> tuple[JsonValue, str]:
        """Return what a message says without the stop words at its end (None if nothing is left), and those words."""
        if message.structured is not None:
            return message.structured, ""
        text = said = message.text.rstrip()
        while (shorter := self._without_stop(said)) is not None:
            said = shorter
        return said.strip() or None, text[len(said) :]

    def choose(self, messages: Sequence[ChatMessage], speaker: str | None = None) -> tuple[ChatMessage | None, bool]:
        """Return the message that is most likely the answer, if there is any, and whether that is a guess.

        Args:
            messages: The participants' messages, in order.
            speaker: Consider only this participant's, if it spoke.
        """
        messages = [message for message in messages if message.speaker == speaker] or messages
        real = [one for one in messages if one.kind != "control" and self.content(one)[0] is not None]
        if not real or real[-1].kind == "summary":
            return next(reversed(real or messages), None), False
        reviewer = self._reviewer(messages[-1], real)
        work = [one for one in real if one.speaker != reviewer]
        # A reviewer that ends with the stop word and no more leaves no doubt that it has no answer of its own.
        rivals = real if messages[-1] in real or messages[-1].speaker != reviewer else work
        chosen = _among_handoffs(work, first=messages[0].speaker)
        others = (one for one in rivals if one.speaker != chosen.speaker and one.kind != "results")
        return chosen, any(one.kind == "reply" or chosen.kind == "handoff" for one in others)

    def source(self, messages: Sequence[ChatMessage], chosen: ChatMessage, answer: JsonValue) -> ChatMessage:
        """Return the message to credit: `chosen`, unless it has no seat and only repeats a seat's answer."""
        if chosen.seat is not None or not (key := answer_key(answer)):
            return chosen
        return next((m for m in reversed(messages) if m.seat and answer_key(self.content(m)[0]) == key), chosen)

    def _reviewer(self, last: ChatMessage, real: Sequence[ChatMessage]) -> str | None:
        """Who accepts the others' work with one of the team's own stop words. It is never the first to do any work."""
        replies = [one for one in real if one.kind != "handoff" and one is not last]
        found = (one for word in self._verdicts for one in re.finditer(_pattern(word), last.text))
        if self._in_order and replies and replies[-1].speaker != last.speaker and any(map(_stands_apart, found)):
            name = last.speaker
        elif self._told and (self._in_order or len(self._told) == 1):
            name = self._told[-1]  # a writer may be told of the word too, but comes before its critic
        else:
            return None
        return name if replies and replies[0].speaker != name else None

    def _without_stop(self, text: str) -> str | None:
        """The text before its last word, if that is a stop word and not a part of what is said."""
        for word in (word for word in (*self._words, DONE) if word in text):
            # A chat that stops on "APPROVE" also stops on "APPROVED".
            ending = "" if word == DONE else "[A-Z]*"
            if not (found := re.search(rf"{_pattern(word)}({ending})[.!*\u3002\uff01]*$", text)):
                continue
            before = text[: found.start()].rstrip(" *")
            if word not in self._words:  # a team's members may use AutoGen's word though it ends nothing
                stops = not self._alone and before[-1:] in _SENTENCE_ENDS
            else:
                stops = _stands_apart(found) or word == DONE or (self._alone and not found[1])
            if stops and not before.endswith((":", "\uff1a")):
                return text[: found.start()].rstrip("*").rstrip()
        return None


def _pattern(word: str) -> str:
    return (_WORD_START if word[0].isascii() and word[0].isalnum() else "") + re.escape(word)


def _stands_apart(word: re.Match[str]) -> bool:
    """False if it goes on from another word, as in "NOT APPROVED"."""
    return not (word[0][0].isalpha() and word.string[: word.start()].rstrip(" *")[-1:].isalpha())


def _among_handoffs(messages: Sequence[ChatMessage], first: str) -> ChatMessage:
    """The last message. But text beside a handoff may be a report, or may only announce the handoff.

    So from the last plain reply on, take the longest text of the last participant that the task was handed to.
    """
    start = max((at for at, one in enumerate(messages) if one.kind != "handoff"), default=0)
    latest = messages[start:]
    latest = [one for one in latest if one.kind != "results"] or latest
    speaker = next((one.speaker for one in reversed(latest) if one.speaker != first), first)
    return max((one for one in reversed(latest) if one.speaker == speaker), key=lambda one: len(one.text))
