"""Checking that the seat and the tool calls that feedback names exist in its episode."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import JsonValue, ValidationError

from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.base import explain
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import FeedbackError
from coevo_plugins.records.feedback import Feedback
from coevo_plugins.records.run import Attempt
from coevo_plugins.records.trace import Tool, ToolCall

_FORM = 'expected_calls= takes a list such as [{"name": "refund", "arguments": {"order": "A17"}}]'
_ALIKE = 0.8
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


class MalformedCalls(FeedbackError):
    """`expected_calls` can't be read. Whoever knows the episode adds its tools to the message."""


def read_calls(given: Any) -> tuple[ToolCall, ...] | None:
    if given is None:
        return None
    data = as_json(given)
    listed = [data] if isinstance(data, dict) else data
    if not isinstance(listed, list) or not all(isinstance(one, dict) for one in listed):
        raise MalformedCalls(f"{_FORM}, not {given!r:.80}.")
    try:
        calls = [ToolCall.model_validate(one) for one in listed]
    except ValidationError as error:
        raise MalformedCalls(f"{_FORM}, and this one is malformed ({explain(error)}).") from None
    return tuple(ToolCall(name=call.name, arguments=call.arguments) for call in calls)


def checked(given: Feedback, episode: Episode) -> Feedback:
    """The feedback, with the full names of its seat and its speaker."""
    attempts, given = (
        episode.attempts,
        with_speaker(given, [one for one in episode.pool if one not in episode.plan.selectors]),
    )
    if given.seat is not None:
        given = given.model_copy(update={"seat": find_seat(given.seat, [attempt.agent for attempt in attempts])})
        attempts = [attempt for attempt in attempts if attempt.agent == given.seat]
    if given.expected_calls and any(one.setup and one.setup.tools is not None for one in attempts):
        for call in given.expected_calls:
            _check_call(call, attempts, given.seat)
    return given


def with_speaker(given: Feedback, pool: Collection[str]) -> Feedback:
    if given.speaker is None:
        return given
    if len(pool) < 2:
        raise FeedbackError("speaker= names a member of a team or a pool, and this task had only one agent.")
    return given.model_copy(update={"speaker": find_seat(given.speaker, pool, "speaker")})


def find_seat(name: str, seats: Collection[str], argument: str = "seat") -> str:
    """A seat may be named without its team, as "writer" for "desk/writer", or "search" for "Rag/search.predict"."""
    seats = list(dict.fromkeys(seats))
    close = [seat for seat in seats if f"/{seat}".endswith(f"/{name}") or f"/{name}." in f"/{seat}"]
    if name in seats or len(close) == 1:
        return name if name in seats else close[0]
    unknown = "is not a seat that worked on this episode" if argument == "seat" else "is not a member of the team"
    problem = "could be any of several seats" if close else unknown
    raise FeedbackError(f"{argument}={name!r:.80} {problem}. Choose from: {', '.join(close or seats)}.")


def list_tools(attempts: Sequence[Attempt]) -> str:
    names = list(_tools(attempts))
    return f"The tools on offer were: {', '.join(names)}." if names else "No tool was on offer."


def _tools(attempts: Sequence[Attempt]) -> dict[str, Tool]:
    return {tool.name: tool for attempt in attempts for tool in attempt.tools_offered}


def _check_call(call: ToolCall, attempts: Sequence[Attempt], seat: str | None) -> None:
    if (tool := _tools(attempts).get(call.name)) is None:
        misspelt = get_close_matches(call.name, _tools(attempts), cutoff=_ALIKE)
        if any(not misspelt if one.hidden_tools is None else call.name in one.hidden_tools for one in attempts):
            return  # its schema wasn't seen, so its arguments can't be checked
        who = f"the seat {seat!r} didn't have" if seat else "no seat that worked on this episode had"
        raise FeedbackError(f"expected_calls= names the tool {call.name!r:.80}, which {who}. {list_tools(attempts)}")
    check_arguments(call, tool)


def check_arguments(call: ToolCall, tool: Tool) -> None:
    known, required = tool.parameters.get("properties"), tool.parameters.get("required")
    if not isinstance(known, Mapping):
        return
    unknown = [] if tool.parameters.get("additionalProperties") else [one for one in call.arguments if one not in known]
    missing = [one for one in required if one not in call.arguments] if isinstance(required, list) else []
    if unknown or missing:
        problem = f"has no argument {unknown[0]!r:.80}" if unknown else f"needs the argument {missing[0]!r}"
        raise FeedbackError(
            f"In expected_calls=, the tool {call.name!r} {problem}. Its arguments are: {', '.join(known) or 'none'}."
        )
    for name, value in call.arguments.items():
        if wanted := _misfit(value, known.get(name)):
            raise FeedbackError(
                f"In expected_calls=, the argument {name!r} of {call.name!r} must be {wanted}, not {value!r:.80}."
            )


def _misfit(value: JsonValue, schema: JsonValue) -> str | None:
    """What an argument should be, if it plainly isn't. Only its own type and choices are checked, ignoring case."""
    if value is None or not isinstance(schema, dict):
        return None
    if isinstance(choices := schema.get("enum"), list) and not any(
        as_text(one).casefold() == as_text(value).casefold() for one in choices
    ):
        return f"one of {', '.join(map(repr, choices))}"
    whole = isinstance(value, float) and value.is_integer()
    if (
        isinstance(kind := schema.get("type"), str)
        and kind in _TYPES
        and (int if whole else type(value)) not in _TYPES[kind]
    ):
        return f"of the type {kind}"
    return None
