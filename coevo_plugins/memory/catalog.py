"""Every insight, kept as JSON until it is wanted, and grouped by what searches filter on."""

import copy
import json
from array import array
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coevo_plugins.records.base import load
from coevo_plugins.records.insight import Insight

Rows = NDArray[np.int64]
Filter = Collection[str | bool | None] | None

_QUERIES_KEPT, _LISTS_KEPT = 256, 8
_FEW = 2_000  # rows that are quicker to list than to find by a pass over all


class Catalog:
    """Rows are in order of age. A group is the insights that have the same facets, so that filters work on groups."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self._rows: dict[str, int] = {}
        self._bodies: list[str] = []
        self._group_of = array("i")
        self._groups: dict[str, int] = {}
        self._members: list[set[int]] = []
        self._tagged: dict[tuple[str, Any], set[int]] = defaultdict(set)
        self._found: dict[object, set[int]] = {}
        """The groups that recent queries matched, until there is a new group."""
        self._listed: dict[tuple[int, ...], Rows] = {}
        """The rows of recently wanted groups, until an insight joins or leaves any."""
        self._parse = lru_cache(maxsize=2048)(partial(load, Insight))

    def copy(self) -> "Catalog":
        clone = copy.copy(self)
        for name in ("ids", "_rows", "_bodies", "_group_of", "_found", "_listed"):
            setattr(clone, name, copy.copy(getattr(self, name)))
        clone._members = [set(rows) for rows in self._members]
        clone._tagged = {tag: set(groups) for tag, groups in self._tagged.items()}
        return clone

    def put(self, id: str, facets: str, body: str) -> None:
        if (group := self._groups.get(facets)) is None:
            group = self._groups[facets] = len(self._members)
            self._members.append(set())
            self._found = {}
            for name, values in json.loads(facets).items():
                for value in values:
                    self._tagged[name, value].add(group)
        if (row := self._rows.get(id)) is None:
            row = len(self.ids)
            self._bodies.append(body)
            self._group_of.append(group)
            self.ids.append(id)
            self._rows[id] = row
        else:
            self._members[self._group_of[row]].discard(row)
            self._bodies[row], self._group_of[row] = body, group
        self._members[group].add(row)
        self._listed = {}

    def get(self, id: str) -> Insight | None:
        row = self._rows.get(id)
        return None if row is None else self.at(row)

    def row_of(self, id: str) -> int | None:
        return self._rows.get(id)

    def find(self, ids: Collection[str]) -> Rows | None:
        """None unless it has them all."""
        rows = [self._rows.get(id) for id in ids]
        return None if None in rows else np.array(rows, dtype=np.int64)

    def at(self, row: int) -> Insight:
        return self._parse(self._bodies[row])

    def count(self, **wanted: Filter) -> int:
        return sum(len(self._members[group]) for group in self.groups(**wanted))

    def values(self, facet: str, **wanted: Filter) -> list[Any]:
        """Those that a facet has, among the insights that match."""
        groups = set(self.groups(**wanted))
        return [value for (name, value), own in self._tagged.items() if name == facet and not groups.isdisjoint(own)]

    def groups(self, **wanted: Filter) -> list[int]:
        """Those that match one of the values of each filter. Only those in use, unless `in_use` says otherwise."""
        wanted = {name: values for name, values in {"in_use": [True], **wanted}.items() if values is not None}
        key = tuple((name, frozenset(values or ())) for name, values in wanted.items())
        if (found := self._found.get(key)) is None:
            if len(self._found) >= _QUERIES_KEPT:
                self._found = {}
            found = self._found[key] = self._matching(wanted)
        return [group for group in found if self._members[group]]

    def _matching(self, wanted: dict[str, Filter]) -> set[int]:
        filters = [[self._tagged.get((name, value), set()) for value in own or ()] for name, own in wanted.items()]
        filters = filters or [[set(self._groups.values())]]
        # From the narrowest, so that one customer's task doesn't cost a pass over every customer's groups.
        narrowest, *rest = sorted(filters, key=lambda sets: sum(map(len, sets)))
        found: set[int] = set().union(*narrowest)
        for sets in rest:
            found = set().union(*(found & one for one in sets))
        return found

    def rows(self, groups: list[int]) -> Rows:
        if (rows := self._listed.get(key := tuple(groups))) is None:
            if len(self._listed) >= _LISTS_KEPT:
                self._listed = {}
            rows = self._listed[key] = self._list(groups)
            rows.setflags(write=False)
        return rows

    def _list(self, groups: list[int]) -> Rows:
        members = [self._members[group] for group in groups]
        if sum(map(len, members)) <= _FEW:
            return np.array(sorted(chain(*members)), dtype=np.int64)
        wanted = np.zeros(len(self._members), dtype=bool)
        wanted[groups] = True
        return np.flatnonzero(wanted.take(np.array(self._group_of)))
