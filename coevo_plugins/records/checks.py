"""The check: a line in which a model applies the rules before it acts. It is taken out of every reply."""

import re

OPEN, CLOSE = "<check>", "</check>"
# A model that forgets the closing tag has ended its check with the line.
_CHECK = re.compile(rf"{OPEN}(?:(?:(?!{OPEN}).)*?{CLOSE}|[^\n]*)\s*", re.S)


class OnlyCheck(Exception):
    """The model wrote a check and no reply, for example because it reached its token limit."""


def marked(check: str) -> str:
    """As it goes before the answer of a worked example."""
    return f"{OPEN}{check}{CLOSE}\n" if check else ""


def without_check(text: str) -> str:
    return _CHECK.sub("", text).strip() if OPEN in text else text


class CheckFilter:
    """Takes checks out of a reply, whole or as it is streamed. Use one for each model call.

    Args:
        active: Whether the request has worked examples. If not, all text passes unchanged.
    """

    def __init__(self, active: bool) -> None:
        self._active = active
        self._held = ""
        self._after_check = False

    def reply(self, text: str, *, required: bool = False) -> str:
        """Return a whole reply without its check.

        Args:
            text: The model's text.
            required: Raise if only a check was written. `RunLog.retry_on_overflow` then asks again without them.
        """
        clean = without_check(text) if self._active else text
        if required and text.strip() and not clean:
            raise OnlyCheck("The model wrote a check of the rules, and no reply.")
        return clean

    def chunk(self, text: str) -> str:
        """Return the part of a stream that is now known not to be a check. It may be empty."""
        if not self._active:
            return text
        self._held, passed = self._held + text, ""
        while True:
            if self._after_check:
                self._held = self._held.lstrip()
                self._after_check = not self._held
            start = self._held.find(OPEN)
            if start < 0:
                maybe = next((size for size in range(len(OPEN), 0, -1) if self._held.endswith(OPEN[:size])), 0)
                start = len(self._held[: len(self._held) - maybe].rstrip())
            before = self._held[:start]
            if not self._held.startswith(OPEN, start) or (end := self._held.find(CLOSE, start)) < 0:
                start = len(before.rstrip())
                passed, self._held = passed + self._held[:start], self._held[start:]
                return passed
            passed, self._held, self._after_check = passed + before, self._held[end + len(CLOSE) :], True

    def rest(self) -> str:
        """Return what was held back, once the stream has ended."""
        held, self._held = self._held, ""
        return _CHECK.sub("", held).rstrip() if OPEN in held else held
