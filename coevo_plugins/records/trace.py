"""Traces: what a seat was asked, what it said, and which tools it called."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field, JsonValue, model_validator
from pydantic_core import from_json

from coevo_plugins.records import limits
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.base import Record, Usage
from coevo_plugins.records.shortening import shorten, size_of


class ToolCall(Record):
    """One call of a tool, and what came back if it ran.

    `ToolCall.model_validate` also reads a call in OpenAI's form, and arguments that are given as JSON text.
    """

    name: str = Field(min_length=1)
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    result: JsonValue = None
    """What the tool returned. None if it didn't run."""
    error: str | None = None
    """Why the call failed, if it did."""

    @model_validator(mode="before")
    @classmethod
    def _from_any_form(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        given = _unwrapped(given)
        fields = {"arguments" if name == "args" else name: value for name, value in given.items()}
        if isinstance(arguments := fields.pop("arguments", None) or {}, str):
            arguments = from_json(arguments)
        own = {name: value for name, value in fields.items() if name not in ("id", "type")}
        return own | {"arguments": as_json(arguments), "result": as_json(own.get("result"))}

    def matches(self, other: "ToolCall") -> bool:
        """Whether both name the same tool and have equal arguments, ignoring case and arguments that are None."""
        return self.name == other.name and _folded(self.arguments) == _folded(other.arguments)

    def __str__(self) -> str:
        return f"{self.name}({as_text([self.arguments])[1:-1]})"


class Tool(Record):
    """A tool as it is described to a model. `Tool.model_validate` also reads OpenAI's form."""

    name: str = Field(min_length=1)
    description: str = ""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """The JSON schema of its arguments."""
    handoff: bool = False
    """Whether calling it passes the conversation to another agent."""

    @model_validator(mode="before")
    @classmethod
    def _from_any_form(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        given = _unwrapped(given)
        return {name: as_json(given[name]) for name in cls.model_fields if given.get(name) is not None}

    def as_openai(self) -> dict[str, Any]:
        """The tool as an item of `tools=` in OpenAI's chat API."""
        return {"type": "function", "function": self.model_dump(exclude={"handoff"}, exclude_defaults=True)}


class Setup(Record):
    """A seat's own instructions and tools. The store keeps each version once, however many episodes use it."""

    instructions: str = ""
    """The system prompt as the user wrote it, without the briefing or the task's own instructions."""
    tools: tuple[Tool, ...] | None = None
    """The tools on offer. None if the adapter can't tell."""


class TraceStep(Record):
    """One model call of one seat, with the tool calls that the model asked for and their results."""

    input: JsonValue = None
    """What was new to the model: chat messages in OpenAI's form, named fields, or text. Never the briefing.

    None inside a tool loop, where the only news is the previous step's tool results.
    """
    output: JsonValue = None
    """What the model said, as text or named fields."""
    tool_calls: tuple[ToolCall, ...] = ()
    error: str | None = None
    """Why the model call failed, if it did."""
    continues: bool = False
    """Whether the model also saw the seat's earlier steps, as in a chat or a tool loop."""
    order: int = 0
    """Its place among the steps of all the seats in the run."""
    shortened: bool = False
    """Whether some of its text was cut to fit the store's limits."""
    rehearsable: bool = True
    """False if it can't be asked again safely and faithfully, as with an image or a tool that the provider runs."""
    usage: Usage = Field(default_factory=Usage)
    data: dict[str, JsonValue] = Field(default_factory=dict)
    """Anything else that the adapter needs in order to ask it again."""


class Rehearsal(Record):
    """What a seat did when a recorded step was asked again, with no tool running."""

    trace: tuple[TraceStep, ...]
    """The new steps. A tool call's result comes from the recording, or is simulated."""
    finished: bool
    """Whether the seat ended with a reply. False if it was stopped at a tool call."""
    simulated: bool = False
    """Whether a tool's result was made up, because the recording lacked that call."""

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Every tool call, in order."""
        return calls_in(self.trace)

    @property
    def output(self) -> JsonValue:
        """The seat's last reply, or None if it was stopped at a tool call."""
        return self.trace[-1].output if self.finished else None


def calls_in(trace: Sequence[TraceStep]) -> list[ToolCall]:
    return [call for step in trace for call in step.tool_calls]


def same_calls(made: Sequence[ToolCall], wanted: Sequence[ToolCall]) -> bool:
    """Whether two lists hold the same tool calls, in any order. See `ToolCall.matches`."""
    left = list(wanted)
    for call in made:
        if (at := next((at for at, one in enumerate(left) if call.matches(one)), None)) is None:
            return False
        del left[at]
    return not left


def bounded(trace: Sequence[TraceStep], slack: int = 1) -> tuple[TraceStep, ...]:
    """The trace within the store's limits, or within `slack` times them."""
    steps, half = list(trace), limits.TRACE_STEPS // 2
    if len(steps) > limits.TRACE_STEPS:
        # What follows the gap can't be rebuilt.
        steps = steps[:half] + [
            step.model_copy(update={"rehearsable": False, "shortened": True}) for step in steps[-half:]
        ]
    parts = sum(2 + 2 * len(step.tool_calls[: limits.TRACE_STEPS]) for step in steps)
    limit = slack * min(limits.TRACE_VALUE_CHARS, limits.TRACE_CHARS // max(parts, 1))
    return tuple(_bounded(step, limit) for step in steps)


def _bounded(step: TraceStep, limit: int) -> TraceStep:
    def cut(record: Record, *names: str) -> dict[str, Any]:
        return {name: shorten(value, limit) for name in names if size_of(value := getattr(record, name)) > limit}

    calls = [(call, cut(call, "arguments", "result", "error")) for call in step.tool_calls[: limits.TRACE_STEPS]]
    changes = cut(step, "input", "output", "error", "data")
    if not changes and len(calls) == len(step.tool_calls) and not any(own for _, own in calls):
        return step
    kept = tuple(call.model_copy(update=own) for call, own in calls)
    return step.model_copy(update={**changes, "tool_calls": kept, "shortened": True})


def _unwrapped(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """OpenAI nests both a tool and a tool call under "function"."""
    return inner if isinstance(inner := given.get("function"), Mapping) else given


def _folded(value: JsonValue) -> object:
    if isinstance(value, dict):
        return {name: _folded(part) for name, part in value.items() if part is not None}
    if isinstance(value, list):
        return [_folded(part) for part in value]
    return value.casefold() if isinstance(value, str) else (isinstance(value, bool), value)
