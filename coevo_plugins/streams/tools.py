"""Reading tools and tool calls from a cell or a flag, as JSON values or as JSON text."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from coevo_plugins.engine.writes import targets
from coevo_plugins.files.header import StreamError
from coevo_plugins.records.base import explain
from coevo_plugins.records.errors import FeedbackError
from coevo_plugins.records.trace import Tool, ToolCall

_FORM = 'tools takes a list such as [{"type": "function", "function": {"name": "refund", "parameters": {...}}}]'


def read_tools(given: Any) -> tuple[Tool, ...]:
    try:
        data = _from_text(given)
    except ValueError as error:
        raise StreamError(f"{_FORM}, and this is not JSON ({error}).") from None
    listed = [data] if isinstance(data, dict) else data
    if not isinstance(listed, list) or not all(isinstance(one, dict) for one in listed):
        raise StreamError(f"{_FORM}, not {given!r:.80}.")
    try:
        tools = tuple(Tool.model_validate(one) for one in listed)
    except ValidationError as error:
        raise StreamError(f"{_FORM}, and this one is malformed ({explain(error)}).") from None
    if twice := [name for name, count in Counter(tool.name for tool in tools).items() if count > 1]:
        raise StreamError(f"two tools are called {twice[0]!r:.80}. Rename one.")
    return tools


def read_calls(given: Any) -> tuple[ToolCall, ...]:
    try:
        data = _from_text(given)
    except ValueError as error:
        raise targets.MalformedCalls(
            f'expected_calls is not JSON ({error}). Write a list such as [{{"name": "refund", "arguments": {{}}}}].'
        ) from None
    if (calls := targets.read_calls(data)) is None:
        raise targets.MalformedCalls("expected_calls is null. Write [] if no tool should be called.")
    return calls


def check_offered(calls: Sequence[ToolCall], tools: Sequence[Tool]) -> None:
    """Refuse the calls that feedback would refuse once the task had been answered."""
    offered = {tool.name: tool for tool in tools}
    for call in calls:
        if call.name not in offered:
            raise FeedbackError(
                f"expected_calls names the tool {call.name!r:.80}, which this row doesn't offer. "
                f"Its tools are: {', '.join(offered) or 'none'}."
            )
        targets.check_arguments(call, offered[call.name])


def _from_text(given: Any) -> Any:
    try:
        return json.loads(given) if isinstance(given, str) else given
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
