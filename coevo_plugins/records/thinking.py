"""The thinking that a reasoning model writes before its reply. It is never scored, stored or taken as the reply."""

import re

from pydantic import JsonValue

_OPEN = re.compile(r"\s*(?:<think(?:ing)?>|\[THINK\])")
_TAG = r"(?:</think(?:ing)?>|\[/THINK\])"
# One in quotation marks is being talked about.
_CLOSE = re.compile(rf"(?<![`\"']){_TAG}|{_TAG}(?![`\"'])")


def without_thinking(text: str) -> str:
    """Return a model's reply without the thinking before it, even if the chat template wrote the opening tag."""
    opened = _OPEN.match(text)
    closed = _CLOSE.search(text) if "</think" in text or "[/THINK]" in text else None  # far quicker on a long text
    if closed and (opened or not re.search(r"<think|\[THINK", text[: closed.start()])):
        return text[closed.end() :].strip()
    return "" if opened else text


def said(answer: JsonValue) -> JsonValue:
    return without_thinking(answer) if isinstance(answer, str) else answer
