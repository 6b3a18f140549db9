"""The main lane's jobs. They are claimed together, see each other's results in memory, and share one commit."""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

from coevo_plugins.engine.learning.running import Ended
from coevo_plugins.engine.writes import insights
from coevo_plugins.engine.writes.prepared import Prepared
from coevo_plugins.engine.writes.profiles import Refused
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.memory.overlay import Overlay
from coevo_plugins.records.changes import AddInsight, UpdateInsight
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.insight import Insight
from coevo_plugins.store import learned
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.jobs import CREDIT, Job

SIZE = 64
_SECONDS = 1.0  # after which what it has learned is committed, and newer feedback gets its turn


class Batch:
    def __init__(self, knowledge: Knowledge) -> None:
        self.ahead = deque[tuple[Job, Episode]]()
        """Claimed, and not begun."""
        self.ended: list[Ended] = []
        self.overlay = Overlay(knowledge)
        """What its hooks read. It has the results of the ended jobs."""
        self.behind = set[str]()
        """The plugins that have jobs of their own, which their parts must queue behind."""
        self.counters: dict[str, int] = {}
        self.singly = False
        """Whether each job is committed by itself, to find one that can't be."""
        self._until = 0.0
        self._setters: dict[tuple[str, str | None, str], list[learned.Entry]] = {}

    def start(self, claimed: Iterable[tuple[Job, Episode]]) -> None:
        self.ahead.extend(claimed)
        self._until = time.monotonic() + _SECONDS

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._until

    def hold(self, one: Ended) -> bool:
        """Returns whether its commit can wait for the next job's. If so, the overlay now has its results."""
        waits = bool(self.ahead) and not (self.singly or self.overdue or (one.step and one.step.meter.usage.calls))
        if waits and isinstance(one.write, Prepared):
            writes = one.write
            if writes.changes or writes.entries:
                waits = self._preview(writes)
            if not writes.changes and not writes.events:  # as for most parts. Its step needn't be kept
                one = Ended(one.job, state=writes.entries)
        elif one.step and one.job.stage != CREDIT:  # no hook of the batch reads what a credit job writes
            waits = False
        self.ended.append(one)
        return waits

    def _preview(self, writes: Prepared) -> bool:
        """Run the engine's own checks on a draft, so that the overlay has what the commit will write."""
        draft = _Draft(self.overlay, self.counters)
        try:
            for _, change in writes.changes:
                with suppress(Refused):
                    if isinstance(change, AddInsight):
                        insights.add(draft, writes.step, change.insight)
                    elif isinstance(change, UpdateInsight):
                        insights.update(draft, writes.step, change)
                    else:
                        return False
        except _NeedsStore:
            return False
        for item in (*draft.written, *writes.entries):
            self.overlay.put(item)
        # Only a key's last value is written. Holding the others would keep the garbage collector busy.
        keys = {(one.plugin, one.scope, one.key) for one in writes.entries if not isinstance(one, learned.Increment)}
        for key in keys & self._setters.keys():
            self._setters[key][:] = [one for one in self._setters[key] if (one.plugin, one.scope, one.key) != key]
        self._setters |= dict.fromkeys(keys, writes.entries)
        return True


class _NeedsStore(Exception):
    pass


class _Draft(Transaction):
    """Reads from memory, and only notes what it would write."""

    def __init__(self, knowledge: Knowledge, counters: dict[str, int]) -> None:
        self.revision, self.items, self.known, self._counts = -1, {}, knowledge.item, counters
        self.written: list[Insight | learned.Entry] = []

    def execute(self, *_: Any, **__: Any) -> NoReturn:
        raise _NeedsStore

    execute_now = flush = execute

    def later(self, write: Any, *rows: Any) -> None:
        for row in rows:
            if not isinstance(row, tuple) or not isinstance(item := self.items[row], Insight | learned.Entry):
                raise _NeedsStore
            self.written.append(item)
