"""The main lane's jobs, which are claimed many at a time and share a transaction where no result depends on that."""

from collections import deque
from dataclasses import dataclass, field

from coevo_plugins.engine.learning.running import Ended
from coevo_plugins.engine.work.step import StateKey
from coevo_plugins.records.episode import Episode
from coevo_plugins.store.jobs import Job
from coevo_plugins.store.learned import Entry

SIZE = 64


@dataclass
class Batch:
    ahead: deque[tuple[Job, Episode]] = field(default_factory=deque)
    """Claimed, and not begun."""
    ended: list[Ended] = field(default_factory=list)
    state: dict[StateKey, Entry] = field(default_factory=dict)
    """What the ended jobs have set in their plugins' state, which the jobs after them read."""

    def can_hold(self, one: Ended) -> bool:
        """Whether a job's write can wait for the next job's. One that changed more than state must be seen first."""
        return bool(self.ahead) and not one.step.staged.changes and not one.step.meter.usage.calls

    def hold(self, one: Ended) -> None:
        self.ended.append(one)
        self.state |= {(entry.plugin, entry.scope, entry.key): entry for entry in one.step.staged.entries}
