"""What this process can offer a learning job."""

import json
from functools import cached_property

from coevo_plugins.engine.services.core import Core
from coevo_plugins.store import spending, switches
from coevo_plugins.store.database import Transaction

BUDGET = "budget"
ROOM = "room for another job that calls a model"
_AGENT_FOR_SCOPE = "an agent for the scope:"


def agent_for_scope(lead: str, scope: str | None) -> str:
    return _AGENT_FOR_SCOPE + json.dumps([lead, scope])


def same_retention(retention: int | None) -> str:
    return f"retention={retention}"


class Capabilities:
    """The job requirements that this process meets. Test with `in`, so rare ones are checked only on demand."""

    def __init__(self, core: Core, tx: Transaction) -> None:
        self._core, self._tx = core, tx

    def __contains__(self, need: object) -> bool:
        if need == BUDGET:
            calls, tokens = spending.left(self._tx, self._core.policy.budget)
            return calls >= 1 and tokens > 0
        if need == ROOM:
            return self._core.has_room
        if need == same_retention(self._core.retention):
            return True  # a frozen store is still trimmed
        if isinstance(need, str) and need.startswith(_AGENT_FOR_SCOPE):
            return self._core.agents.has_agent_for(*json.loads(need.removeprefix(_AGENT_FOR_SCOPE)))
        return need in self._usual

    @cached_property
    def _usual(self) -> set[str]:
        if switches.is_on(self._tx, "frozen"):
            return set()
        core, bindings = self._core, self._core.agents.latest()
        loops = (core.loop, *(binding.loop for binding in bindings.values()))
        return {
            *(f"plugin:{name}" for name in core.hooks.names),
            *(f"agent:{seat}" for seat in bindings),
            *(loop.need for loop in loops if loop.ready),
            *(["model"] if core.models else []),
            *(["scorer"] if core.scorer else []),
        }
