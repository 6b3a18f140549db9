"""This process's copy of what was learned, so that plugins read without touching the database."""

import copy
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from coevo_plugins import forks
from coevo_plugins.memory.catalog import Catalog, Filter, Rows
from coevo_plugins.memory.embedder import Embedder, Vectors, unit
from coevo_plugins.memory.index import close_pairs
from coevo_plugins.memory.search import Defer, Search
from coevo_plugins.records.insight import ANY, Insight
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.store import learned
from coevo_plugins.store.database import Database, Transaction


class _Contents:
    """Replaced whole after an erasure, so that a running search keeps a catalog that matches its index."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.revision = 0
        self.catalog = Catalog()
        self.agents: dict[str, learned.Agent] = {}
        self.profiles: dict[str, Profile] = {}
        self.skills: dict[str, dict[str, Skill]] = defaultdict(dict)
        self.state: dict[tuple[str, str | None], dict[str, learned.Entry]] = defaultdict(dict)

    def copy(self) -> "_Contents":
        clone = copy.copy(self)
        clone.catalog, clone.profiles = self.catalog.copy(), dict(self.profiles)
        clone.skills = {id: dict(own) for id, own in self.skills.items()}
        clone.state = {at: dict(own) for at, own in self.state.items()}
        return clone

    def apply(self, rows: list[Any]) -> None:
        for _, _, kind, key, facets, body in rows:
            if facets is not None:
                self.catalog.put(key[2:-2] if "\\" not in key else json.loads(key)[0], facets, body)
            elif isinstance(item := learned.parse(kind, body), Profile):
                self.profiles[item.id] = item
            elif isinstance(item, learned.Agent):
                self.agents[item.name] = item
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
                fresh.apply(news if first else learned.since(tx, 0))
                self._now, self._snapshot = fresh, None
            elif news:
                with self._lock:
                    self._now.apply(news)

    def snapshot(self) -> "Knowledge":
        """A copy that never changes. It shares the index, to which entries are only ever added."""
        if self.frozen:
            return self
        self.refresh()
        if (frozen_copy := self._snapshot) is None or frozen_copy._now.revision != self._now.revision:
            with self._lock:
                frozen_copy = copy.copy(self)
                frozen_copy.frozen, frozen_copy._snapshot, frozen_copy._now = True, None, self._now.copy()
            forks.watch(frozen_copy)
            frozen_copy.index()  # so that it works after the store is closed
            self._snapshot = frozen_copy
        return frozen_copy

    def index(self) -> None:
        """Have every insight in use embedded and indexed."""
        now, rows = self._select()
        if len(rows):
            width = now.search.index.width or self.embedder.embed([now.catalog.at(rows[-1]).text]).shape[1]
            now.search.fill(now.catalog, rows, width)

    @property
    def revision(self) -> int:
        """That of the latest change that it has read."""
        return self._now.revision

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

    def state_in_all_scopes(self, plugin: str) -> list[learned.Entry]:
        with self._lock:
            return [one for (name, _), own in self._now.state.items() if name == plugin for one in own.values()]

    def entry(self, plugin: str, scope: str | None, key: str) -> learned.Entry | None:
        return self._now.state.get((plugin, scope), {}).get(key)

    def insight(self, id: str) -> Insight | None:
        return self._now.catalog.get(id)

    def item(self, kind: type[learned.Item], *identity: Any) -> learned.Item | None:
        """What `learned.get` would read from the store."""
        if kind is Skill:
            return self._now.skills.get(identity[0], {}).get(identity[1])
        finders: dict[type, Callable[..., learned.Item | None]] = {
            Insight: self.insight,
            learned.Entry: self.entry,
            Profile: self._now.profiles.get,
            learned.Agent: self._now.agents.get,
        }
        return finders[kind](*identity)

    def agents(self) -> list[learned.Agent]:
        with self._lock:
            return list(self._now.agents.values())

    def newest(self, **wanted: Filter) -> Iterator[Insight]:
        """The insights that match, newest first. Each is parsed only when it is reached."""
        now, rows = self._select(**wanted)
        return (now.catalog.at(int(row)) for row in rows[::-1])

    def count(self, **wanted: Filter) -> int:
        with self._lock:
            return self._now.catalog.count(**wanted)

    def scopes(self, **wanted: Filter) -> list[str]:
        with self._lock:
            return sorted(filter(None, self._now.catalog.values("scope", **wanted)))

    def has(self, **wanted: Filter) -> bool:
        with self._lock:
            return bool(self._now.catalog.groups(**widened(wanted)))

    def insights(self, limit: int | None = None, /, **wanted: Filter) -> list[Insight]:
        """The insights in use that match one of the values of each filter, oldest first. At most the newest `limit`."""
        now, rows = self._select(**wanted)
        found = map(now.catalog.at, rows[0 if limit is None else max(0, len(rows) - limit) :].tolist())
        return [one for one in found if is_held(one, wanted.get("holder"))]

    def nearest(self, text: str, limit: int, wait: bool, wanted: dict[str, Filter]) -> list[tuple[Insight, float]]:
        now, rows = self._select(**wanted)
        found = now.search.nearest(now.catalog, text, rows, limit, wait)
        return [(one, cosine) for one, cosine in found if is_held(one, wanted.get("holder"))]

    def vectors(self, insights: Sequence[Insight]) -> Vectors:
        now = self._now
        if not insights or (rows := now.catalog.find([one.id for one in insights])) is None:
            return self.embedder.embed([one.text for one in insights])
        return now.search.vectors(now.catalog, rows)

    def twins(self, profiles: dict[str, str], threshold: float) -> list[tuple[Profile, Profile, float]]:
        """Pairs of profiles, given with their agents' descriptions, that look alike."""
        if len(profiles) < 2:
            return []
        own = [self._now.profiles[id] for id in profiles]
        vectors = np.array([self._profile_vector(profile, profiles[profile.id]) for profile in own])
        return [(own[a], own[b], similarity) for a, b, similarity in close_pairs(vectors, threshold)]

    def _profile_vector(self, profile: Profile, description: str) -> Vectors:
        """The parts are embedded separately, so that a long shared one can't hide what differs."""
        parts = list(self.embedder.embed([text for text in (description, profile.persona) if text] or [""]))
        if lessons := self.insights(kind=["lesson"], holder=[profile.id], scope=[None]):
            parts.append(unit(self.embedder.embed([lesson.text for lesson in lessons]).mean(axis=0)))
        return unit(np.mean(parts, axis=0))

    def _select(self, **wanted: Filter) -> tuple[_Contents, Rows]:
        with self._lock:
            now = self._now
            return now, now.catalog.rows(now.catalog.groups(**widened(wanted)))


def widened(wanted: dict[str, Filter]) -> dict[str, Filter]:
    """Any holder also has what is for every agent."""
    return wanted | {"holder": [*holders, learned.EVERY_AGENT]} if (holders := wanted.get("holder")) else wanted


def is_held(insight: Insight, holders: Filter) -> bool:
    if not insight.except_for or not holders:
        return True
    return any(str(name).partition("#")[0] not in (*insight.except_for, ANY) for name in holders)
