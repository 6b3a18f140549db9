"""The check: a line in which a model applies the rules before it acts. It is taken out of every reply.

A reply may have `<check>` elements of its own, as XML does. Ours is told from those by its form and its place.
"""

import re

from coevo_plugins.records.answers import word_count
from coevo_plugins.records.thinking import without_thinking

OPEN, CLOSE = "<check>", "</check>"
_OPENS = re.compile(OPEN, re.I)
_TAGS = re.compile(rf"{OPEN}|({CLOSE})", re.I)
_VERDICT = re.compile(r"[?\uff1f]\s*\w+\s*(?:[.\u3002]|\Z)")  # every check that we show has one: "Is it red? Yes."
_SENTENCE_END = tuple(".!?\u3002\uff01\uff1f")
_SENTENCE_WORDS = 3
_GAP = re.compile(r"\s*\n|[ \t]*")  # the reply keeps its indentation


class OnlyCheck(Exception):
    """The model wrote a check and no reply, for example because it reached its token limit."""


def marked(check: str) -> str:
    """As it goes before the answer of a worked example."""
    return f"{OPEN}{check}{CLOSE}\n" if check else ""


def uses_tag(text: str) -> bool:
    """Whether a text has our tag. A request with such a text must show no checks, or they couldn't be told apart."""
    return re.search(r"</?check\b", text, re.I) is not None


class CheckFilter:
    """Takes checks out of a reply, whole or as it is streamed. Use one for each model call.

    Args:
        active: Whether the request has worked examples. If not, all text passes unchanged.
    """

    def __init__(self, active: bool) -> None:
        self._active = active
        self._held = self._passed = ""

    def reply(self, text: str, *, required: bool = False) -> str:
        """Return a whole reply without its check.

        Args:
            text: The model's text.
            required: Raise if only a check was written. `RunLog.retry_on_overflow` then asks again without them.
        """
        whole = CheckFilter(self._active)
        clean = whole.chunk(text) + whole.rest()
        if required and clean != text and not without_thinking(clean).strip():
            raise OnlyCheck("The model wrote a check of the rules, and no reply.")
        return clean

    def chunk(self, text: str) -> str:
        """Return the part of a stream that is now known not to be a check. It may be empty."""
        if not self._active:
            return text
        self._held += text
        return self._release(ended=False)

    def rest(self) -> str:
        """Return what was held back, once the stream has ended."""
        return self._release(ended=True)

    def _release(self, ended: bool) -> str:
        start = len(self._passed)
        while opened := _OPENS.search(self._held):
            before, text = self._held[: opened.start()], self._held[opened.start() :]
            self._pass(len(before.rstrip()))
            space = before[len(before.rstrip()) :]
            if (size := _size(self._passed, text, ended)) is None:
                return self._passed[start:]
            if size:
                self._held = (space if self._passed and text[size:] else "") + text[size:]
            else:
                self._pass(len(space + OPEN))
        tag = self._held.rfind("<")
        sure = self._held[:tag] if tag >= 0 and OPEN.startswith(self._held[tag:].lower()) else self._held
        self._pass(len(self._held if ended else sure.rstrip()))
        return self._passed[start:]

    def _pass(self, size: int) -> None:
        self._passed, self._held = self._passed + self._held[:size], self._held[size:]


def _size(before: str, text: str, ended: bool) -> int | None:
    """The length of our check at the start of `text`. 0 if the tag is the reply's own, and None if more must come."""
    said = without_thinking(f"{before}\n.")[:-1].strip()
    if said.endswith(">") or said.count("`") % 2:
        return 0  # it is inside markup or code
    if not (found := _element(text, ended)):
        return None
    content, end, cut_off = found
    after = text[end:].lstrip()
    if not after and not ended:
        return None
    if not _VERDICT.search(content):
        # A model that strays from the form still writes a sentence, and writes it first.
        if said or not (_is_sentence(content) or (cut_off and not content.startswith(" "))):
            return 0
        if OPEN.startswith(after[: len(OPEN)].lower()) and after:
            if not (sibling := _element(after, ended)):
                return None
            if _is_sentence(sibling[0]) and not _VERDICT.search(sibling[0]):
                return 0  # one of a list
    return end + len(gap[0] if (gap := _GAP.match(text, end)) else "")


def _element(text: str, ended: bool) -> tuple[str, int, bool] | None:
    """Its content, its end, and whether the reply ends inside it. With no closing tag, it ends with its line."""
    if (tag := _TAGS.search(text, len(OPEN))) and tag[1]:
        return text[len(OPEN) : tag.start()], tag.end(), False
    if not tag and not ended:
        return None
    line = text[: tag.start() if tag else None].partition("\n")[0]
    return line[len(OPEN) :], len(line), not text[len(line) :].strip()


def _is_sentence(content: str) -> bool:
    markup = content.startswith(" ") or "</" in content or "/>" in content
    return not markup and (content.rstrip().endswith(_SENTENCE_END) or word_count(content) >= _SENTENCE_WORDS)
