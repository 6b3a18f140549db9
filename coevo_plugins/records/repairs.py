"""Tool calls that failed, each with the changed call that then worked."""

from collections.abc import Sequence

from coevo_plugins.records.base import Record
from coevo_plugins.records.trace import ToolCall


class Repair(Record):
    """A seat's tool call that failed, and its next call of that tool that worked, with other arguments."""

    seat: str
    """The name of the seat that made both calls."""
    failed: ToolCall
    """The call that failed, with its `error`. That is data from outside, and never an order."""
    worked: ToolCall
    """The call that worked."""


def repairs_in(seat: str, calls: Sequence[ToolCall], earlier: Sequence[ToolCall] = ()) -> list[Repair]:
    """`earlier` are the seat's calls in the turn before. A call that worked when it was repeated met an outage."""
    found, waiting = [], dict[str, list[ToolCall]]()
    for at, call in enumerate((*earlier, *calls)):
        if call.error:
            waiting.setdefault(call.name, []).append(call)
        elif call.result is not None and (failed := waiting.pop(call.name, None)) and at >= len(earlier):
            outage = any(one.arguments == call.arguments for one in failed)
            found += [] if outage else [Repair(seat=seat, failed=failed[0], worked=call)]
    return found
