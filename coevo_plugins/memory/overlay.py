"""What was learned, as it will be once a batch of jobs has been committed."""

from typing import Any

import numpy as np

from coevo_plugins.memory.catalog import Catalog, Filter
from coevo_plugins.memory.embedder import Vectors
from coevo_plugins.memory.knowledge import Knowledge, is_held, widened
from coevo_plugins.records.insight import Insight
from coevo_plugins.store.learned import Entry, facets_of


class Overlay(Knowledge):
    """Unwritten insights and state, on top of a `Knowledge` that goes on changing. Serving never sees them."""

    def __init__(self, base: Knowledge) -> None:
        self._base, self.frozen = base, base.frozen
        self.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)

    @property
    def revision(self) -> int:
        return self._base.revision

    def clear(self) -> None:
        self._entries: dict[tuple[str, str | None, str], Entry] = {}
        self._insights: dict[str, Insight] = {}
        self._vectors: dict[str, Vectors] = {}
        self._catalog = Catalog()

    def put(self, item: Insight | Entry) -> None:
        if isinstance(item, Entry):
            self._entries[item.plugin, item.scope, item.key] = item
        else:
            self._insights[item.id] = item
            self._catalog.put(item.id, facets_of(item) or "", "")

    def entry(self, plugin: str, scope: str | None, key: str) -> Entry | None:
        return self._entries.get((plugin, scope, key)) or self._base.entry(plugin, scope, key)

    def state(self, plugin: str, scope: str | None) -> dict[str, Entry]:
        own = {at[2]: one for at, one in self._entries.items() if at[:2] == (plugin, scope)}
        return self._base.state(plugin, scope) | own

    def insight(self, id: str) -> Insight | None:
        return self._insights.get(id) or self._base.insight(id)

    def has(self, **wanted: Filter) -> bool:
        return self._base.has(**wanted) or bool(self._matching(wanted))

    def insights(self, limit: int | None = None, /, **wanted: Filter) -> list[Insight]:
        own = self._insights
        found = [one for one in self._base.insights(limit and limit + len(own), **wanted) if one.id not in own]
        if changed := self._matching(wanted):
            rows = self._now.catalog
            found = sorted(found + changed, key=lambda one: np.inf if (row := rows.row_of(one.id)) is None else row)
        return found[0 if limit is None else max(0, len(found) - limit) :]

    def nearest(self, text: str, limit: int, wait: bool, wanted: dict[str, Filter]) -> list[tuple[Insight, float]]:
        own, vectors, rows = self._insights, self._vectors, self._now.catalog
        changed = self._matching(wanted)[::-1]  # the newest wins a tie
        hidden = sum(rows.row_of(id) is not None for id in list(own))
        stored = self._base.nearest(text, limit + hidden, wait, wanted) if self._base.has(**wanted) else []
        found = [pair for pair in stored if pair[0].id not in own]
        if changed:
            texts = [text, *(one.text for one in changed if one.text not in vectors)]
            vectors.update(zip(texts, self.embedder.embed(texts), strict=True))
            cosines = np.array([vectors[one.text] for one in changed]) @ vectors[text]
            best = np.argsort(-cosines.astype(float).round(5), kind="stable")[:limit].tolist()
            found = [*((changed[at], float(cosines[at])) for at in best), *found]
        return sorted(found, key=lambda pair: -round(pair[1], 5))[:limit]

    def _matching(self, wanted: dict[str, Filter]) -> list[Insight]:
        own, catalog = self._insights, self._catalog
        if not own or not (groups := catalog.groups(**widened(wanted))):
            return []
        found = (own[catalog.ids[row]] for row in catalog.rows(groups).tolist())
        return [one for one in found if is_held(one, wanted.get("holder"))]
