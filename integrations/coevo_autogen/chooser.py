"""Finding a chat team's answer, which is often not its last message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from coevo_plugins import answer_key, as_text

_USUAL_STOP = "TERMINATE"
_TOLD_TO_STOP = re.compile(
    r"TERMINATE\W* (?i:when|once|after|at the end)|(?i:\b(end|finish|done|complete)).{0,40}TERMINATE"
)
_TOLD_TO_CRITICISE = re.compile(
    r"\b(review|critique|criticise|criticize) (the|this|each) (draft|writer)|suggest improvements"
    r"|\b(give|provide) (constructive|critical) feedback",
    re.I,
)
_TOLD_TO_REWRITE = re.compile(r"rewrit|\bfinal|\brevised?\b|\b(improved|corrected) (version|draft|text)", re.I)
_WORD_START = r"(?<![A-Za-z0-9_\u00c0-\u024f])(?<![A-Za-z0-9]-)"  # Latin only, since other scripts may have no spaces
_NEGATION = r"\b(not|no|never|cannot)|n['\u2019]t"
_NEGATED = re.compile(rf"({_NEGATION})( yet| be)?[ *]*$", re.I)
_MID_SENTENCE = re.compile(rf"({_NEGATION}|\b(is|are|was|were|be|been|to|or|should|must|will))( yet)?[ *]*$", re.I)
_SENTENCE_END = re.compile(r"(^|[.!?\n\u3002])[\s*'\"]*$")
_NEAR = 40  # how many characters before a stop word are read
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
        stop_words: The words that end this team's chat. "TERMINATE" also counts from a speaker that is told to end
            with it.
        team: Whether there is a team. If so, "TERMINATE" also counts where it stands as a sentence of its own.
    """

    def __init__(self, stop_words: Sequence[str] = (), *, team: bool = True) -> None:
        self._words = sorted({word.strip() for word in stop_words} - {""}, key=len, reverse=True)
        self._verdicts = [word for word in self._words if _VERDICT.search(word)]
        self._team = team

    def content(self, message: ChatMessage) -> tuple[JsonValue, str]:
        """Return what a message says without the stop words at its end (None if nothing is left), and those words."""
        if message.structured is not None:
            return message.structured, ""
        text = said = message.text.rstrip()
        while (shorter := self._without_stop(said, message.prompt)) is not None:
            said = shorter
        return said.strip() or None, text[len(said) :]

    def is_review(self, message: ChatMessage) -> bool:
        """Return whether its speaker approves, or is told to approve or to criticise. A review is not the answer."""
        text, prompt = message.text, message.prompt
        found = (one for word in self._verdicts for one in re.finditer(_WORD_START + re.escape(word), text))
        if any(not _NEGATED.search(text[: one.start()][-_NEAR:]) for one in found):
            return True
        criticises = _TOLD_TO_CRITICISE.search(prompt) and not _TOLD_TO_REWRITE.search(prompt)
        return bool(criticises) or any(word in prompt for word in self._verdicts)

    def choose(self, messages: Sequence[ChatMessage], speaker: str | None = None) -> ChatMessage | None:
        """Return the last message that could be an answer, or else the last of any kind, or None if there are none.

        Args:
            messages: The participants' messages, in order.
            speaker: Consider only this participant's, if it spoke.
        """
        messages = [message for message in messages if message.speaker == speaker] or messages
        real = [message for message in messages if self._has_substance(message)]
        return next(reversed([message for message in real if not self.is_review(message)] or real or messages), None)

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

    def _without_stop(self, text: str, prompt: str) -> str | None:
        """The text before its last word, if that is a stop word and not a part of what is said."""
        stops = [*self._words, *[_USUAL_STOP] * bool(_TOLD_TO_STOP.search(prompt))]
        # A chat that stops on "APPROVE" also stops on "APPROVED".
        variants = [f"{word}{ending}" for word in self._verdicts for ending in ("D", "d", "ED", "ed")]
        for word in (*stops, *variants, *[_USUAL_STOP] * self._team):
            start = _WORD_START if word[0].isascii() and word[0].isalnum() else ""
            if word in text and (found := re.search(rf"{start}{re.escape(word)}[.!*]*$", text)):
                before = text[: found.start()]
                near = before[-_NEAR:]
                if not _MID_SENTENCE.search(near) if word in stops else _SENTENCE_END.search(near):
                    return before.rstrip("*").rstrip()
        return None
