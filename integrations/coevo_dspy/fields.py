"""Between DSPy's typed values and the JSON that is stored."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import dspy
from dspy.adapters.types.base_type import CUSTOM_TYPE_END_IDENTIFIER, CUSTOM_TYPE_START_IDENTIFIER
from pydantic import BaseModel, JsonValue, TypeAdapter

from coevo_plugins import as_json, as_text, word_count

_LONG = 1000  # characters
_OPTION_WORDS = 2
_EMBEDDED_MEDIA = re.compile(f"{CUSTOM_TYPE_START_IDENTIFIER}.*?{CUSTOM_TYPE_END_IDENTIFIER}", re.DOTALL)


def has_media(value: Any) -> bool:
    """Whether there is an image, audio, a file or a tool anywhere in a value: something that text can't stand for."""
    return _holds(value, lambda part: _is_media(part) or _embeds_media(part))


def encode(values: Mapping[str, Any]) -> dict[str, JsonValue]:
    """Without history and media."""
    encoded = {name: encode_value(value) for name, value in values.items() if not _is_left_out(value)}
    return {name: value for name, value in encoded.items() if value or not has_media(values[name])}


def encode_value(value: Any) -> JsonValue:
    try:
        return _encoded(value)
    except Exception:  # a value that can't be stored must not stop the answer
        return f"[{type(value).__name__}]"


def typed(value: JsonValue, annotation: Any) -> Any:
    """A stored value as its field's type. It raises if the value doesn't fit."""
    if annotation is str and isinstance(value, str):
        return value
    return validator(annotation).validate_json(json.dumps(value), by_alias=True, by_name=True)


def decode(values: Mapping[str, JsonValue], annotations: Mapping[str, Any]) -> dict[str, Any]:
    """Back to the signatures' types, where the values fit them."""
    decoded: dict[str, Any] = dict(values)
    for name in values.keys() & annotations.keys():
        with suppress(Exception):
            decoded[name] = typed(values[name], annotations[name])
    return decoded


def survives(values: Mapping[str, Any], stored: Mapping[str, JsonValue], annotations: Mapping[str, Any]) -> bool:
    """Whether the stored JSON gives these values back."""
    try:
        return bool(stored == values or decode(stored, annotations) == values)
    except Exception:  # arrays refuse to be compared
        return False


def validator(annotation: Any) -> TypeAdapter[Any]:
    try:
        return _cached_validator(annotation)
    except TypeError:  # an annotation needn't be hashable
        return TypeAdapter(annotation)


def task_text(inputs: Mapping[str, Any]) -> str:
    """What sets this task apart from others. History and retrieved context would drown it."""
    values = [value for value in encode(inputs).values() if as_text(value)]
    short = [as_text(value) for value in values if not _is_material(value)]
    # A long document beside a one-word option is the task. Beside a question, it is context.
    return "\n".join(short if any(word_count(text) > _OPTION_WORDS for text in short) else map(as_text, values))


def _is_material(value: JsonValue) -> bool:
    """Long, or a list of passages, as a retriever returns."""
    if isinstance(value, list) and all(isinstance(one, str) and word_count(one) > _OPTION_WORDS for one in value):
        return True
    return len(as_text(value)) > _LONG


@lru_cache(maxsize=256)
def _cached_validator(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def _encoded(value: Any) -> JsonValue:
    if isinstance(value, str) and _embeds_media(value):
        return _EMBEDDED_MEDIA.sub("", value)
    if not _holds(value, _needs_care):
        return as_json(value)
    if _is_left_out(value) or isinstance(value, Iterator):  # reading an iterator would use it up
        return f"[{type(value).__name__}]"
    if isinstance(value, dspy.Reasoning | dspy.Code):
        return str(value.format())
    if isinstance(value, dspy.ToolCalls):
        return [{"name": call.name, "arguments": _encoded(call.args)} for call in value.tool_calls]
    parts = _parts(value)
    if isinstance(parts, dict):
        return {str(name): _encoded(part) for name, part in parts.items() if not _is_left_out(part)}
    return [_encoded(part) for part in parts if not _is_left_out(part)]


def _parts(value: Any) -> dict[Any, Any] | list[Any]:
    if isinstance(value, dict | dspy.Example):
        return dict(value.items())
    if isinstance(value, BaseModel):
        return {name: getattr(value, name, None) for name in type(value).model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return list(value) if isinstance(value, list | tuple | set | frozenset) else []


def _holds(value: Any, wanted: Callable[[Any], bool]) -> bool:
    level, seen = [value], set[int]()  # a value may hold itself
    while level:
        if any(map(wanted, level)):
            return True
        fresh = {id(one): one for one in level if id(one) not in seen and not isinstance(one, str | int | float)}
        seen.update(fresh)
        nested = (_parts(one) for one in fresh.values())
        level = [part for parts in nested for part in (parts.values() if isinstance(parts, dict) else parts)]
    return False


def _needs_care(value: Any) -> bool:
    if type(value) in (str, int, float, bool, list, dict):
        return _embeds_media(value)
    return isinstance(value, dspy.Type | dspy.History | dspy.Example | Iterator)


def _is_left_out(value: Any) -> bool:
    return isinstance(value, dspy.History) or _is_media(value)


def _is_media(value: Any) -> bool:
    """DSPy sends a type as parts of a message, and not as text, when its `format` gives a list."""
    if not isinstance(value, dspy.Type) or isinstance(value, dspy.Reasoning | dspy.ToolCalls):
        return False
    try:
        return isinstance(value, dspy.Image | dspy.Audio | dspy.File | dspy.Tool) or isinstance(value.format(), list)
    except Exception:
        return True


def _embeds_media(value: Any) -> bool:
    """As an f-string of an image does."""
    return isinstance(value, str) and CUSTOM_TYPE_START_IDENTIFIER in value
