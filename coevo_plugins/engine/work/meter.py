"""Counting a step's model calls against the budget."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from coevo_plugins.engine.runtime.loops import JobDelayed
from coevo_plugins.engine.services.core import Core
from coevo_plugins.records.base import Usage
from coevo_plugins.records.errors import CoevoError
from coevo_plugins.store import spending

_NOTHING = Usage()


class OverBudget(CoevoError):
    """The policy's budget has no room for this call."""


@dataclass
class Meter:
    core: Core
    serving: bool
    recorded: bool
    """False for a frozen pool, which writes nothing."""
    usage: Usage = _NOTHING
    allowance: float | None = None
    """Calls that a person has granted the step, in place of its share of the budget."""
    granted: int = 0
    """The part of `usage.calls` that doesn't count against the budget."""
    base: int = 1
    """While serving, the calls that the unwrapped agent is known to make on this task. They earn extra ones too."""
    wait_for_turn: Callable[[bool], Awaitable[None]] | None = None
    """Set for a learning job. Its argument says whether a model is about to be called."""
    claimed: int = 0
    """The most calls that the step has been told that it can make. Jobs that run beside it leave it those."""

    async def can_afford(self, calls: int) -> bool:
        if not self.recorded or (self.serving and self.core.recorder.trouble):
            return False  # nothing is being recorded, so its spending couldn't be capped
        if self.wait_for_turn:
            await self.wait_for_turn(False)
        # Both before and after the read, so that a job which starts or ends meanwhile is still counted.
        before, budget = self.core.spending_now, self.core.policy.budget
        left, tokens = await self.core.read(lambda tx: spending.left(tx, budget, self.base * self.serving))
        others = {id(one): one for one in (*before, *self.core.spending_now) if one is not self}.values()
        if self.usage.calls + calls > self.claimed:
            left -= sum(max(one.claimed, one.usage.calls) - one.granted for one in others)
        tokens -= sum(one.usage.tokens for one in others)
        left = left if self.allowance is None else self.allowance
        enough = left - max(0, self.usage.calls - self.granted) >= calls and tokens > self.usage.tokens
        self.claimed = max(self.claimed, self.usage.calls + calls * enough)
        return enough

    async def check(self) -> None:
        """Call this before a model call. Learning stops at the budget. Serving never stops, but counts against it."""
        if self.serving:
            return
        if self.wait_for_turn:
            await self.wait_for_turn(True)
        if (pause := self.core.paused_until - time.monotonic()) > 0:
            raise JobDelayed(pause)
        if not await self.can_afford(1):
            raise OverBudget("the budget for extra model calls is used up")
