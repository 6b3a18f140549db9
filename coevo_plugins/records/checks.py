"""The check: a line in which a model applies the rules before it acts. It is taken out of every reply."""

import re

from coevo_plugins.records.thinking import without_thinking

OPEN, CLOSE = "<check>", "</check>"
_OPENS, _CLOSES = re.compile(OPEN, re.I), re.compile(CLOSE, re.I)
_CLOSED = re.compile(rf"{OPEN}(?:(?!{OPEN}).)*?{CLOSE}\s*", re.S | re.I)
# A model that forgets the closing tag has ended its check with the line. Within a line, the tag is being talked about.
_UNCLOSED = re.compile(rf"(?:^|(?<=</think>))[ \t]*{OPEN}[^\n]*\s*", re.M | re.I)


class OnlyCheck(Exception):
    """The model wrote a check and no reply, for example because it reached its token limit."""


def marked(check: str) -> str:
    """As it goes before the answer of a worked example."""
    return f"{OPEN}{check}{CLOSE}\n" if check else ""


def _without_checks(text: str) -> str:
    return _UNCLOSED.sub("", _CLOSED.sub("", text))


class CheckFilter:
    """Takes checks out of a reply, whole or as it is streamed. Use one for each model call.

    Args:
        active: Whether the request has worked examples. If not, all text passes unchanged.
    """

    def __init__(self, active: bool) -> None:
        self._active = active
        self._held = ""
        self._after_check = False
        self._line = ""  # the end of what has been passed on

    def reply(self, text: str, *, required: bool = False) -> str:
        """Return a whole reply without its check.

        Args:
            text: The model's text.
            required: Raise if only a check was written. `RunLog.retry_on_overflow` then asks again without them.
        """
        if not self._active or (clean := _without_checks(text)) == text:
            return text
        if required and not without_thinking(clean).strip():
            raise OnlyCheck("The model wrote a check of the rules, and no reply.")
        return clean.strip()

    def chunk(self, text: str) -> str:
        """Return the part of a stream that is now known not to be a check. It may be empty."""
        if not self._active:
            return text
        self._held += text
        passed = self._release()
        self._line = (self._line + passed)[-len("</think>") :]
        return passed

    def rest(self) -> str:
        """Return what was held back, once the stream has ended."""
        held, self._held = self._held, ""
        if not _OPENS.search(held):
            return held
        return _without_checks(self._line + held)[len(self._line) :].rstrip()

    def _release(self) -> str:
        passed = ""
        while True:
            if self._after_check:
                self._held = self._held.lstrip()
                self._after_check = not self._held
            opened = _OPENS.search(self._held)
            if not opened or not (closed := _CLOSES.search(self._held, opened.end())):
                end = len(self._held[: opened.start() if opened else self._tag_may_start()].rstrip())
                passed, self._held = passed + self._held[:end], self._held[end:]
                return passed
            start = [*_OPENS.finditer(self._held, 0, closed.start())][-1].start()
            passed += _UNCLOSED.sub("", self._line + passed + self._held[:start])[len(self._line + passed) :]
            self._held, self._after_check = self._held[closed.end() :], True

    def _tag_may_start(self) -> int:
        start = self._held.rfind("<")
        return start if start >= 0 and OPEN.startswith(self._held[start:].lower()) else len(self._held)
