"""This process's copy of what was learned, so that plugins read without touching the database."""

import copy
import json
import threading
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from coevo_plugins import forks
from coevo_plugins.memory.embedder import Embedder, Vectors, unit
from coevo_plugins.memory.index import close_pairs
from coevo_plugins.memory.search import Defer, Search
from coevo_plugins.memory.shelf import Filter, Rows, Shelf
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.store import learned
from coevo_plugins.store.database import Database, Transaction


class _Contents:
    """Replaced whole when something has been erased, so that a search under way keeps a shelf that fits its index."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.revision = 0
        self.shelf = Shelf()
        self.profiles: dict[str, Profile] = {}
        self.skills: dict[str, dict[str, Skill]] = defaultdict(dict)
        self.state: dict[tuple[str, str | None], dict[str, learned.Entry]] = defaultdict(dict)

    def copy(self) -> "_Contents":
        twin = copy.copy(self)
        twin.shelf, twin.profiles = self.shelf.copy(), dict(self.profiles)
        twin.skills = {id: dict(own) for id, own in self.skills.items()}
        twin.state = {at: dict(own) for at, own in self.state.items()}
        return twin

    def take(self, rows: list[Any]) -> None:
        for _, _, kind, key, facets, body in rows:
            if facets is not None:
                self.shelf.put(key[2:-2] if "\\" not in key else json.loads(key)[0], facets, body)
            elif isinstance(item := learned.parse(kind, body), Profile):
                self.profiles[item.id] = item
            elif isinstance(item, Skill):
                self.skills[item.profile][item.type] = item
            elif isinstance(item, learned.Entry):
                self.state[item.plugin, item.scope][item.key] = item
        self.revision = max((row[1] for row in rows), default=self.revision)


class Knowledge:
    def __init__(self, database: Database, embedder: Embedder, defer: Defer) -> None:
        self.embedder = embedder
        self.frozen = False
        self._database = database
        self._defer = defer
        self._now = _Contents(Search(database, embedder, defer))
        self._snapshot: Knowledge | None = None
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        # Readers on an event loop take only the first lock, which is never held over I/O.
        self._lock = threading.RLock()
        self._loading = threading.Lock()

    def refresh(self) -> None:
        """Catch up with the store, whichever process wrote to it."""
        if not self.frozen:
            with self._database.read() as tx:
                self.catch_up(tx)

    def catch_up(self, tx: Transaction) -> None:
        with self._loading:
            news, first = learned.since(tx, self._now.revision), not self._now.revision
            if first or any(row.kind == learned.Purge.__name__ for row in news):
                fresh = _Contents(Search(self._database, self.embedder, self._defer))
                fresh.take(news if first else learned.since(tx, 0))
                self._now, self._snapshot = fresh, None
            elif news:
                with self._lock:
                    self._now.take(news)

    def snapshot(self) -> "Knowledge":
        """A copy that never changes. It shares the index, to which entries are only ever added."""
        if self.frozen:
            return self
        self.refresh()
        if (still := self._snapshot) is None or still._now.revision != self._now.revision:
            with self._lock:
                still = copy.copy(self)
                still.frozen, still._snapshot, still._now = True, None, self._now.copy()
            forks.watch(still)
            still.index()  # so that it works after the store is closed
            self._snapshot = still
        return still

    def index(self) -> None:
        """Have every insight in use embedded and indexed."""
        now, rows = self._select()
        if len(rows):
            width = now.search.index.width or self.embedder.embed([now.shelf.at(rows[-1]).text]).shape[1]
            now.search.fill(now.shelf, rows, width)

    @property
    def searched(self) -> bool:
        return bool(self._now.search.index.width)

    def profiles(self) -> list[Profile]:
        with self._lock:
            return list(self._now.profiles.values())

    def survivor(self, id: str) -> Profile | None:
        """A profile, or the one that it has since been merged into."""
        profile = self._now.profiles.get(id)
        return self.survivor(profile.merged_into) if profile and profile.merged_into else profile

    def skills(self, profile: str) -> dict[str, Skill]:
        with self._lock:
            return dict(self._now.skills.get(profile, {}))

    def skill(self, profile: str, type: str | None) -> Skill:
        return self.skills(profile).get(type or "") or Skill(profile=profile, type=type or "")

    def state(self, plugin: str, scope: str | None) -> dict[str, learned.Entry]:
        with self._lock:
            return dict(self._now.state.get((plugin, scope), {}))

    def entry(self, plugin: str, scope: str | None, key: str) -> learned.Entry | None:
        return self._now.state.get((plugin, scope), {}).get(key)

    def insight(self, id: str) -> Insight | None:
        return self._now.shelf.get(id)

    def archive(self) -> list[Insight]:
        """Every insight, retired ones too."""
        shelf = self._now.shelf
        return [shelf.at(row) for row in range(len(shelf.ids))]

    def census(self) -> Counter[tuple[str, str]]:
        """How many insights there are of each kind and status."""
        counts = Counter[tuple[str, str]]()
        with self._lock:
            for facets, size in self._now.shelf.census():
                counts[facets["kind"][0], facets["status"][0]] += size
        return +counts

    def has(self, **wanted: Filter) -> bool:
        with self._lock:
            return bool(self._now.shelf.groups(**wanted))

    def insights(self, **wanted: Filter) -> list[Insight]:
        """The insights in use that match one of the values of each filter, oldest first."""
        now, rows = self._select(**wanted)
        return [now.shelf.at(row) for row in rows.tolist()]

    def nearest(self, text: str, limit: int, patient: bool, wanted: dict[str, Filter]) -> list[tuple[Insight, float]]:
        now, rows = self._select(**wanted)
        return now.search.nearest(now.shelf, text, rows, limit, patient)

    def twins(self, profiles: dict[str, str], threshold: float) -> list[tuple[Profile, Profile, float]]:
        """Pairs of profiles, given with their agents' descriptions, that look alike."""
        if len(profiles) < 2:
            return []
        own = [self._now.profiles[id] for id in profiles]
        vectors = np.array([self._portrait(profile, profiles[profile.id]) for profile in own])
        return [(own[a], own[b], similarity) for a, b, similarity in close_pairs(vectors, threshold)]

    def _portrait(self, profile: Profile, description: str) -> Vectors:
        """The parts are embedded apart, so that a long shared one can't hide what differs."""
        parts = list(self.embedder.embed([text for text in (description, profile.persona) if text] or [""]))
        if lessons := self.insights(kind=["lesson"], holder=[profile.id], scope=[None]):
            parts.append(unit(self.embedder.embed([lesson.text for lesson in lessons]).mean(axis=0)))
        return unit(np.mean(parts, axis=0))

    def _select(self, **wanted: Filter) -> tuple[_Contents, Rows]:
        with self._lock:
            now = self._now
            return now, now.shelf.rows(now.shelf.groups(**wanted))
