"""Reading from a model call which seat it chose. Only seats' own names are looked for."""

import json
import re
from collections.abc import Collection
from contextlib import suppress

from coevo_plugins.records.answers import is_prose, leaves, normalise, unwrapped
from coevo_plugins.records.trace import TraceStep


def named_in(step: TraceStep, seats: Collection[str]) -> str | None:
    """The one seat that a step names: as its reply or a field of it, or at the end of a tool's name."""
    names = {normalise(seat.rpartition("/")[2]): seat for seat in seats}
    output = step.output
    if isinstance(output, str):
        with suppress(ValueError):
            output = json.loads(unwrapped(output))
    said = {
        normalise(one)
        for one in leaves([output, *(call.arguments for call in step.tool_calls)])
        if isinstance(one, str)
    }
    tools = [normalise(call.name) for call in step.tool_calls]
    found = [name for name in names if name in said]
    found = found or sorted((name for name in names if any(one.endswith(f" {name}") for one in tools)), key=len)[-1:]
    if not found and isinstance(output, str) and not is_prose(output):
        found = [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", normalise(output))]
    return names[found[0]] if len(found) == 1 else None
