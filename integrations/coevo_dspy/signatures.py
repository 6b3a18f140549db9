"""Reading a signature: which fields carry history and tools, and how to describe the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

import dspy
from pydantic import BaseModel

from coevo_plugins import Setup, Tool

SUBMIT, TURN_BUDGET = "submit", "turn_budget"
"""The tool with which `dspy.ReAct` gives its answer, and the input that counts its turns."""
CHECK = "check"
"""The output field that is added while worked examples are shown, unless the predictor has one for its reasoning."""


@dataclass(frozen=True)
class Layout:
    """The names of the fields that DSPy's adapters treat specially, where a signature has them."""

    history: str | None
    tools: str | None
    calls: str | None
    annotations: dict[str, Any]


@lru_cache(maxsize=256)
def layout_of(signature: Any) -> Layout:
    inputs, outputs = signature.input_fields.items(), signature.output_fields.items()
    return Layout(
        history=next((name for name, field in inputs if field.annotation is dspy.History), None),
        tools=next((name for name, field in inputs if mentions(field.annotation, dspy.Tool)), None),
        calls=next((name for name, field in outputs if mentions(field.annotation, dspy.ToolCalls)), None),
        annotations={name: field.annotation for name, field in (*inputs, *outputs)},
    )


def mentions(annotation: Any, *kinds: type) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, kinds):
        return True
    return any(mentions(part, *kinds) for part in get_args(annotation))


def uses_tools(signature: Any) -> bool:
    return bool(layout_of(signature).tools or layout_of(signature).calls)


def outputs_of(signature: Any) -> list[str]:
    """The output fields that are answers, which reasoning is not."""
    fields = signature.output_fields.items()
    return [
        name for name, field in fields if name != "reasoning" and not mentions(field.annotation, dspy.Reasoning)
    ] or list(signature.output_fields)


def plain_inputs(signature: Any) -> list[str]:
    """Without a history, a list of tools or a count of turns, which the program supplies."""
    own = {name: field.annotation for name, field in signature.input_fields.items() if name != TURN_BUDGET}
    return [name for name, kind in own.items() if not mentions(kind, dspy.History) and not mentions(kind, dspy.Tool)]


def check_field(signature: Any) -> str | None:
    """The output field that shows a worked example's check. None if the program uses our field's name itself."""
    first = next(iter(signature.output_fields), "")
    if first not in outputs_of(signature) and first and is_text(signature.output_fields[first].annotation):
        return first
    return None if CHECK in signature.fields else CHECK


def shape(signature: Any) -> str:
    return f"{', '.join(signature.input_fields)} -> {', '.join(outputs_of(signature))}"


def is_text(annotation: Any) -> bool:
    return annotation in (str, dspy.Reasoning)


def tools_in(value: Any) -> list[Any]:
    """The tools in a field that holds one or several."""
    listed = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    return [tool for tool in listed if isinstance(tool, dspy.Tool)]


def setup_of(instructions: str, signature: Any, tools: Sequence[Any]) -> Setup:
    return Setup(instructions=f"{instructions}\n{describe_fields(signature)}", tools=tuple(map(_described, tools)))


def _described(tool: Any) -> Tool:
    parameters = {"type": "object", "properties": tool.args}
    if tool.has_kwargs:  # DSPy then can't tell which arguments it takes or needs
        parameters["additionalProperties"] = True
    else:
        parameters["required"] = [name for name, schema in tool.args.items() if "default" not in schema]
    return Tool(name=tool.name, description=tool.desc or "", parameters=parameters)


@lru_cache(maxsize=256)
def describe_fields(signature: Any) -> str:
    def describe(name: str, field: Any) -> str:
        said = field.json_schema_extra.get("desc") or ""
        allowed = ", ".join(dict.fromkeys(_allowed(field.annotation, set())))
        notes = [note for note in ("" if said.startswith("${") else said, allowed and f"one of: {allowed}") if note]
        return f"{name} ({'; '.join(notes)})" if notes else name

    special = (layout_of(signature).history, layout_of(signature).tools)
    inputs = [describe(name, field) for name, field in signature.input_fields.items() if name not in special]
    outputs = [describe(name, signature.output_fields[name]) for name in outputs_of(signature)]
    return f"Inputs: {', '.join(inputs)}\nOutputs: {', '.join(outputs)}"


def _allowed(annotation: Any, seen: set[type]) -> Iterator[str]:
    """The values of every `Literal` and `Enum` in a type."""
    if get_origin(annotation) is Literal:
        yield from map(str, get_args(annotation))
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        yield from (str(member.value) for member in annotation)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in seen:
        seen.add(annotation)
        for field in annotation.model_fields.values():
            yield from _allowed(field.annotation, seen)
    else:
        for part in get_args(annotation):
            yield from _allowed(part, seen)
