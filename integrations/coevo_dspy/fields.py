"""Between DSPy's typed fields and the JSON that is stored."""

from collections.abc import Mapping
from typing import Any, get_args

import dspy
from pydantic import JsonValue, TypeAdapter

from coevo_plugins import as_json, as_text

_CONTEXT = {"context", "contexts", "docs", "documents", "evidence", "history", "passages", "retrieved", "trajectory"}
_LONG = 1000


def mentions(annotation: Any, *kinds: type) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, kinds):
        return True
    return any(mentions(part, *kinds) for part in get_args(annotation))


def uses_tools(signature: Any) -> bool:
    return any(mentions(field.annotation, dspy.Tool, dspy.ToolCalls) for field in signature.fields.values())


def outputs_of(signature: Any) -> list[str]:
    """The output fields that are answers, which reasoning is not."""
    fields = signature.output_fields.items()
    return [
        name for name, field in fields if name != "reasoning" and not mentions(field.annotation, dspy.Reasoning)
    ] or list(signature.output_fields)


def shape(signature: Any) -> str:
    return f"{', '.join(signature.input_fields)} -> {', '.join(outputs_of(signature))}"


def is_media(value: Any) -> bool:
    """An image, audio, a file or a tool: something that text can't stand for."""
    if isinstance(value, list | tuple | dict):
        return any(map(is_media, value.values() if isinstance(value, dict) else value))
    return isinstance(value, dspy.Type) and not isinstance(value, dspy.Reasoning | dspy.Code | dspy.History)


def encode(values: Mapping[str, Any]) -> dict[str, JsonValue]:
    """Without history and media."""
    kept = {
        name: value for name, value in values.items() if not is_media(value) and not isinstance(value, dspy.History)
    }
    return {name: encode_value(value) for name, value in kept.items()}


def encode_value(value: Any) -> JsonValue:
    if isinstance(value, dspy.Example):
        return encode(dict(value.items()))
    if isinstance(value, dspy.Reasoning | dspy.Code):
        return str(value.format())
    return [encode_value(item) for item in value] if isinstance(value, list | tuple) else as_json(value)


def decode(values: Mapping[str, JsonValue], annotations: Mapping[str, Any]) -> dict[str, Any]:
    """Back to the signatures' types, where the values fit them."""
    typed: dict[str, Any] = dict(values)
    for name in values.keys() & annotations.keys():
        try:
            typed[name] = TypeAdapter(annotations[name]).validate_python(values[name])
        except Exception:
            continue
    return typed


def task_text(inputs: Mapping[str, Any]) -> str:
    """What sets this task apart from others. History and retrieved context would drown it."""
    texts = {name: text for name, value in encode(inputs).items() if (text := as_text(value))}
    asked = {name: text for name, text in texts.items() if name.lower() not in _CONTEXT} or texts
    short = {name: text for name, text in asked.items() if len(text) <= _LONG}
    # A long document beside a one-word option is the task. Beside a question, it is context.
    return "\n".join((short if any(len(text.split()) > 2 for text in short.values()) else asked).values())
