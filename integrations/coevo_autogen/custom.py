"""Custom agents can't be copied, so scopes take turns with the one object, whichever wrappers it is in."""

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from autogen_agentchat.base import Team
from autogen_core import CancellationToken

_POLL_SECONDS = 0.01


@dataclass
class _Use:
    scope: str | None
    """Whose history the agent holds."""
    running: int = 0
    resetting: bool = False


_uses: dict[int, _Use] = {}
_lock = threading.Lock()


async def reset(agent: Any) -> None:
    await (agent.reset() if isinstance(agent, Team) else agent.on_reset(CancellationToken()))


@asynccontextmanager
async def reserved(agents: Sequence[Any], scope: str | None) -> AsyncIterator[bool]:
    """Keep other scopes away from the agents, and reset those that served one last. Yields whether any was reset."""
    # Polling, since the other scope may be served on another thread's event loop.
    while (uses := _take(agents, scope)) is None:
        await asyncio.sleep(_POLL_SECONDS)
    try:
        stale = [(agent, use) for agent, use in zip(agents, uses, strict=True) if use.scope != scope]
        for agent, use in stale:
            await reset(agent)
            use.scope, use.resetting = scope, False
        yield bool(stale)
    finally:
        with _lock:
            for use in uses:
                use.running -= 1


def _take(agents: Sequence[Any], scope: str | None) -> list[_Use] | None:
    with _lock:
        for agent in (one for one in agents if id(one) not in _uses):
            _uses[id(agent)] = _Use(scope)
            weakref.finalize(agent, _uses.pop, id(agent), None)
        uses = [_uses[id(agent)] for agent in agents]
        if any(use.running and (use.scope != scope or use.resetting) for use in uses):
            return None
        for use in uses:
            use.running += 1
            use.resetting = use.scope != scope
        return uses
