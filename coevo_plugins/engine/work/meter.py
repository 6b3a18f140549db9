"""Counting a step's model calls against the budget."""

import time
from dataclasses import dataclass, field

from coevo_plugins.engine.runtime.loops import JobDelayed
from coevo_plugins.engine.services.core import Core
from coevo_plugins.records.base import Usage
from coevo_plugins.records.errors import CoevoError
from coevo_plugins.store import spending


class OverBudget(CoevoError):
    """The policy's budget has no room for this call."""


@dataclass
class Meter:
    core: Core
    serving: bool
    recorded: bool
    """False for a frozen pool, which writes nothing."""
    usage: Usage = field(default_factory=Usage)
    allowance: float | None = None
    """Calls that a person has granted the step, in place of its share of the budget."""
    granted: int = 0
    """The part of `usage.calls` that doesn't count against the budget."""

    async def can_afford(self, calls: int) -> bool:
        if not self.recorded or (self.serving and self.core.recorder.trouble):
            return False  # nothing is being recorded, so its spending couldn't be capped
        left, tokens = await self.core.read(lambda tx: spending.left(tx, self.core.policy.budget))
        left = left if self.allowance is None else self.allowance
        return left + self.granted - self.usage.calls >= calls and tokens > self.usage.tokens

    async def check(self) -> None:
        """Call this before a model call. Learning stops at the budget. Serving never stops, but counts against it."""
        if not self.serving and (pause := self.core.paused_until - time.monotonic()) > 0:
            raise JobDelayed(pause)
        if not self.serving and not await self.can_afford(1):
            raise OverBudget("the budget for extra model calls is used up")
