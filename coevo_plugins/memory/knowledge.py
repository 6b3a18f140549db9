"""This process's copy of what was learned, so that plugins read without touching the database."""

import copy
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import nullcontext, suppress

import numpy as np

from coevo_plugins.memory.embedder import Embedder, Vectors, unit
from coevo_plugins.memory.index import Index, close_pairs
from coevo_plugins.records.errors import StoreError
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.store import learned
from coevo_plugins.store.database import Database

Tag = tuple[str, str | None]


class Knowledge:
    def __init__(self, database: Database, embedder: Embedder) -> None:
        self.embedder = embedder
        self.frozen = False
        self._database = database
        self._clear()
        # Readers on an event loop take only the first lock, which is never held over I/O.
        self._lock = threading.RLock()
        self._loading = threading.Lock()
        self._indexing = threading.Lock()

    def _clear(self) -> None:
        self._index = Index()
        self._revision = 0
        self._profiles: dict[str, Profile] = {}
        self._skills: dict[str, dict[str, Skill]] = defaultdict(dict)
        self._insights: dict[str, Insight] = {}
        self._ages: dict[str, int] = {}
        self._tagged: dict[Tag, set[str]] = defaultdict(set)
        self._state: dict[tuple[str, str | None], dict[str, learned.Entry]] = defaultdict(dict)
        self._snapshot: Knowledge | None = None

    def refresh(self) -> None:
        """Catch up with the store, whichever process wrote to it."""
        if self.frozen:
            return
        with self._loading:
            with self._database.read() as tx:
                news = list(learned.since(tx, self._revision))
                if purged := bool(self._revision) and any(isinstance(item, learned.Purge) for _, item in news):
                    news = list(learned.since(tx, 0))
            with self._indexing if purged else nullcontext(), self._lock:
                if purged:
                    self._clear()
                for revision, item in news:
                    self._take(item)
                    self._revision = max(self._revision, revision)

    def snapshot(self) -> "Knowledge":
        """A copy that never changes. It shares the index, to which entries are only ever added."""
        if self.frozen:
            return self
        self.refresh()
        if self._snapshot is None or self._snapshot._revision != self._revision:
            self._ensure_indexed(self.select())  # so that it works after the store is closed
            with self._lock:
                still = copy.copy(self)
                still.frozen, still._snapshot = True, None
                still._profiles, still._insights = dict(self._profiles), dict(self._insights)
                still._skills = defaultdict(dict, {id: dict(own) for id, own in self._skills.items()})
                still._state = defaultdict(dict, {at: dict(own) for at, own in self._state.items()})
                still._tagged = defaultdict(set, {tag: set(ids) for tag, ids in self._tagged.items()})
            self._snapshot = still
        return self._snapshot

    def profiles(self) -> list[Profile]:
        with self._lock:
            return list(self._profiles.values())

    def survivor(self, id: str) -> Profile | None:
        """A profile, or the one that it has since been merged into."""
        profile = self._profiles.get(id)
        return self.survivor(profile.merged_into) if profile and profile.merged_into else profile

    def skills(self, profile: str) -> dict[str, Skill]:
        with self._lock:
            return dict(self._skills[profile])

    def state(self, plugin: str, scope: str | None) -> dict[str, learned.Entry]:
        with self._lock:
            return dict(self._state.get((plugin, scope), {}))

    def entry(self, plugin: str, scope: str | None, key: str) -> learned.Entry | None:
        return self._state.get((plugin, scope), {}).get(key)

    def insight(self, id: str) -> Insight | None:
        return self._insights.get(id)

    def archive(self) -> list[Insight]:
        """Every insight, retired ones too."""
        with self._lock:
            return list(self._insights.values())

    def insights(self, **wanted: Collection[str | None] | None) -> list[Insight]:
        """The insights in use that match one of the values of each filter, oldest first."""
        return [self._insights[id] for id in sorted(self.select(**wanted), key=self._ages.__getitem__)]

    def nearest(self, text: str, limit: int, among: Collection[str]) -> list[tuple[Insight, float]]:
        self._ensure_indexed(among)
        found = self._index.nearest(self.embedder.embed([text])[0], among, limit)
        found.sort(key=lambda pair: (-round(pair[1], 5), -self._ages[pair[0]]))
        return [(self._insights[id], similarity) for id, similarity in found]

    def twins(self, profiles: dict[str, str], threshold: float) -> list[tuple[Profile, Profile, float]]:
        """Pairs of profiles, given with their agents' descriptions, that look alike."""
        if len(profiles) < 2:
            return []
        own = [self._profiles[id] for id in profiles]
        vectors = np.array([self._portrait(profile, profiles[profile.id]) for profile in own])
        return [(own[a], own[b], similarity) for a, b, similarity in close_pairs(vectors, threshold)]

    def _portrait(self, profile: Profile, description: str) -> Vectors:
        """The parts are embedded apart, so that a long shared one can't hide what differs."""
        parts = list(self.embedder.embed([text for text in (description, profile.persona) if text] or [""]))
        if lessons := self.insights(kind=["lesson"], holder=[profile.id], scope=[None]):
            parts.append(unit(self.embedder.embed([lesson.text for lesson in lessons]).mean(axis=0)))
        return unit(np.mean(parts, axis=0))

    def select(self, **wanted: Collection[str | None] | None) -> set[str]:
        with self._lock:
            filters = [
                [self._tagged.get((name, value), set()) for value in values]
                for name, values in {"in use": [None], **wanted}.items()
                if values is not None
            ]
            # From the narrowest, so that finding three lessons doesn't cost a pass over every example.
            narrowest, *rest = sorted(filters, key=lambda sets: sum(map(len, sets)))
            among: set[str] = set().union(*narrowest)
            for sets in rest:
                if not any(among <= one for one in sets):
                    among = set().union(*(among & one for one in sets))
            return among

    def _ensure_indexed(self, ids: Collection[str]) -> None:
        with self._indexing:
            if not (missing := sorted(self._index.missing(ids), key=self._ages.__getitem__)):
                return
            with self._database.read() as tx:
                blobs = learned.get_vectors(tx, self.embedder.name, missing)
            if new := [id for id in missing if id not in blobs]:
                rows = self.embedder.embed([self._insights[id].text for id in new])
                fresh = {id: row.tobytes() for id, row in zip(new, rows, strict=True)}
                blobs |= fresh
                # Only a cache: a store that can't take it can still be searched.
                with suppress(StoreError), self._database.write() as tx:
                    learned.put_vectors(tx, self.embedder.name, fresh)
            self._index.add(missing, np.array([np.frombuffer(blobs[id], dtype=np.float32) for id in missing]))

    def _take(self, item: learned.Item) -> None:
        if isinstance(item, Profile):
            self._profiles[item.id] = item
        elif isinstance(item, Skill):
            self._skills[item.profile][item.type] = item
        elif isinstance(item, learned.Entry):
            self._state[item.plugin, item.scope][item.key] = item
        elif isinstance(item, Insight):
            for tag in _tags(self._insights.get(item.id)):
                self._tagged[tag].discard(item.id)
            for tag in _tags(item):
                self._tagged[tag].add(item.id)
            self._ages.setdefault(item.id, len(self._ages))
            self._insights[item.id] = item


def _tags(insight: Insight | None) -> Iterable[Tag]:
    if insight is None or not insight.in_use:
        return ()
    return (
        ("in use", None),
        *([("pinned", None)] if insight.pinned else []),
        ("kind", insight.kind),
        ("type", insight.type),
        ("scope", insight.scope),
        ("signature", insight.signature),
        ("plugin", insight.origin.plugin),
        *(("holder", holder) for holder in insight.holders),
    )
