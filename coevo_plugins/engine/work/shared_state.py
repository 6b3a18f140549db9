"""Telling text from numbers in a plugin's state. Text belongs to one scope, and is forgotten with its episodes."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import is_digest
from coevo_plugins.records.privacy import personal_detail, words

_FIELD_NAME = re.compile(r"[\w#/|.:-]{1,64}", re.ASCII)
_PARTS = re.compile(r"[#/|:]")


def has_text(value: Any) -> bool:
    """Whether any of its values is text. An id is not."""
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return isinstance(value, str) and not is_digest(value)
    return _has_strings(value) and any(map(has_text, value))


def has_text_in_keys(step: Step, key: str | None, value: Any, earlier: Any) -> bool:
    """Whether a new key, or a new key inside the value, is someone's text rather than a name that the plugin chose."""
    fields = set(_keys(value))
    fields -= set(_keys(earlier)) if fields else set()
    if key is None and not fields:
        return False
    names, task, given = step.names, step.task, step.feedback
    tags = [task.scope, task.key, task.conversation] if task else []
    texts = [task.text, task.instructions, *task.earlier] if task else []
    said = [text for text in (*tags, *texts, given and given.comment) if text]
    known = " ".join(words(" ".join([*said, as_text(given.expected if given else None)])))

    def is_text(field: str) -> bool:
        plain = _FIELD_NAME.fullmatch(field) and not personal_detail(field)
        return not plain or (not field.isdigit() and f" {' '.join(words(field))} " in f" {known} ")

    if any(is_text(field) for field in fields - names if not is_digest(field)):
        return True
    rest = key or ""
    for name in sorted(names, key=len, reverse=True):
        rest = re.sub(rf"(?<![^#/|:]){re.escape(name)}(?![^#/|:])", "", rest) if name in rest else rest
    parts = [part for part in _PARTS.split(rest) if not is_digest(part)]
    return any(map(personal_detail, parts)) or any(text in parts or (" " in text and text in rest) for text in said)


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from map(str, value)
        value = list(value.values())
    if isinstance(value, list | tuple) and _has_strings(value):
        for part in value:
            yield from _keys(part)


def _has_strings(value: Any) -> bool:
    """Most state is long lists of numbers, which this rules out quickly."""
    return b'"' in to_json(value, fallback=str)
