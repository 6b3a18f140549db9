"""The thinking that a reasoning model writes before its reply. It is never scored, stored or taken as the reply."""

import re

from pydantic import JsonValue

_OPEN = re.compile(r"\s*(?:<think(?:ing)?>|\[THINK\])")
_TAG = r"(?:</think(?:ing)?>|\[/THINK\])"
# One in quotation marks is being talked about.
_CLOSE = re.compile(rf"(?<![`\"']){_TAG}|{_TAG}(?![`\"'])")
# With no opening tag, only its place tells: a mention is a word of its sentence, and has a space or a mark beside it.
_BREAK = re.compile(
    rf"(?:\A|(?<![:\uff1a\s])\s*\n[ \t]*|[.!?\u3002\uff01\uff1f] ?|[A-Za-z\d)]){_TAG}"
    r"(?=[ \t]*\r?\n\s*\S|[\w{\[<*#$\\]|```|\"\w)"
)


def without_thinking(text: str) -> str:
    """Return a model's reply without the thinking before it, even if the chat template wrote the opening tag.

    A reply that only mentions such a tag is unchanged.
    """
    closes = "</think" in text or "[/THINK]" in text  # far quicker on a long text
    if opened := _OPEN.match(text):
        if closes and (closed := _CLOSE.search(text)):
            return text[closed.end() :].strip()
        return text if re.match(r" \S|[,.:]", text[opened.end() :]) else ""
    for closed in _BREAK.finditer(text) if closes else ():
        before, after = text[: closed.start()], text[closed.end() :]
        if re.search(r"<think|\[THINK", before):
            break
        if not (before.count("```") % 2 and "```" in after):
            return after.strip()
    return text


def said(answer: JsonValue) -> JsonValue:
    return without_thinking(answer) if isinstance(answer, str) else answer
