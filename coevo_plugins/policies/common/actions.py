"""Which tool calls are known to be right for a seat."""

from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from coevo_plugins import Attempt, Episode, ToolCall, as_text, word_count

_FREE_TEXT_WORDS = 3


def uses_tools(attempt: Attempt) -> bool:
    """Whether this seat itself had tools, and not only one that ran before it."""
    return bool(attempt.tool_calls or attempt.tools_offered)


def handoff_names(attempt: Attempt) -> set[str]:
    return {tool.name for tool in attempt.tools_offered if tool.handoff}


def right_calls(episode: Episode, attempt: Attempt, success: float = 0.8) -> list[ToolCall] | None:
    """The calls that the feedback gives, or else the seat's own if its work was rated good. None if neither."""
    if (given := episode.expected_calls_of(attempt)) is not None:
        return given
    if uses_tools(attempt) and attempt.trace and episode.credits.get(attempt.profile, 0) >= success:
        worked = [ToolCall(name=call.name, arguments=call.arguments) for call in attempt.tool_calls if not call.error]
        return worked if worked or not attempt.tool_calls else None
    return None


def showable(calls: Sequence[ToolCall], attempt: Attempt, given: JsonValue) -> list[ToolCall]:
    """The calls before the first whose arguments were read from a tool's result.

    An example hides results, so that call would teach the model to make its arguments up.
    """
    seen = as_text(given).casefold()
    for at, call in enumerate(calls):
        earlier = [one for one in attempt.tool_calls if any(one.name == before.name for before in calls[:at])]
        results = " ".join(as_text(one.result) for one in earlier).casefold()
        if any(len(value) > 1 and value in results and value not in seen for value in _values(call.arguments)):
            return list(calls[:at])
    return list(calls)


def agrees(made: ToolCall, right: ToolCall, *, loosely: bool) -> bool:
    """Where the right call is only one that worked, other wording of a free-text argument may work as well."""
    free = {name for name, value in right.arguments.items() if word_count(as_text(value)) >= _FREE_TEXT_WORDS}
    reworded = {name: right.arguments[name] for name in made.arguments if loosely and name in free}
    return right.matches(made.model_copy(update={"arguments": made.arguments | reworded}))


def _values(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _values(part)
    elif not isinstance(value, bool | None):
        yield str(value).casefold()
