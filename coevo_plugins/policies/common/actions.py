"""Which tool calls an example can show."""

from collections.abc import Sequence

from pydantic import JsonValue

from coevo_plugins import Attempt, ToolCall, as_text, leaves


def showable(calls: Sequence[ToolCall], attempt: Attempt, given: JsonValue) -> list[ToolCall]:
    """The calls before the first whose arguments were read from a tool's result.

    An example hides results, so that call would teach the model to make its arguments up.
    """
    seen = as_text(given).casefold()
    for at, call in enumerate(calls):
        earlier = [one for one in attempt.tool_calls if any(one.name == before.name for before in calls[:at])]
        results = " ".join(as_text(one.result) for one in earlier).casefold()
        values = (str(one).casefold() for one in leaves(call.arguments))
        if any(len(value) > 1 and value in results and value not in seen for value in values):
            return list(calls[:at])
    return list(calls)
