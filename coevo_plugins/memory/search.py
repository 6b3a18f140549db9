"""Searching a catalog, and keeping its index filled from the store's vectors or else from the embedder."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from coevo_plugins import forks
from coevo_plugins.memory.catalog import Catalog, Rows
from coevo_plugins.memory.embedder import Embedder, Vectors, about_to_wait
from coevo_plugins.memory.index import Index
from coevo_plugins.records.errors import CoevoError, StoreError
from coevo_plugins.records.insight import Insight
from coevo_plugins.store import embeddings
from coevo_plugins.store.database import Database, Transaction

Defer = Callable[[Callable[[Transaction], None]], object]

_AT_ONCE = 256  # insights that a task waits to have embedded

log = logging.getLogger("coevo_plugins")


class Search:
    """For one catalog and its copies, whose rows agree."""

    def __init__(self, database: Database, embedder: Embedder, defer: Defer) -> None:
        self.index = Index()
        self._database = database
        self._embedder = embedder
        self._defer = defer
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self.index.after_fork()
        self._filling = threading.Lock()
        self._backfill: threading.Thread | None = None

    def nearest(self, catalog: Catalog, text: str, among: Rows, limit: int, wait: bool) -> list[tuple[Insight, float]]:
        """Without `wait`, search what is already indexed while a large backlog is embedded in the background."""
        (vector,) = self._embedder.embed([text])
        with forks.delayed():
            missing = self.index.missing(among)
        if len(missing) and wait:
            self.fill(catalog, missing, len(vector))
        elif len(missing) and not (self._backfill and self._backfill.is_alive()):
            self._fill_some(catalog, missing, len(vector))
        with forks.delayed():
            found = self.index.nearest(vector, among, limit)
        found.sort(key=lambda pair: (-round(pair[1], 5), -pair[0]))
        return [(catalog.at(row), similarity) for row, similarity in found]

    def vectors(self, catalog: Catalog, rows: Rows) -> Vectors:
        self.fill(catalog, rows, self.index.width or self._embedder.embed([catalog.at(rows[0]).text]).shape[1])
        with forks.delayed():
            return self.index.vectors(rows)

    def fill(self, catalog: Catalog, rows: Rows, width: int) -> None:
        rest = self._load(catalog, rows, width)
        for end in range(len(rest), 0, -32):  # in small parts, between which tasks get the embedder
            self._embed(catalog, rest[max(0, end - 32) : end])

    def _fill_some(self, catalog: Catalog, rows: Rows, width: int) -> None:
        rest = self._load(catalog, rows, width)
        self._embed(catalog, rest[-_AT_ONCE:])
        if len(rest) > _AT_ONCE:
            log.warning("%d insights are being embedded again, and can't be found until then.", len(rest) - _AT_ONCE)

            def finish() -> None:
                with suppress(CoevoError):  # the next search finds them missing still
                    self.fill(catalog, rest[:-_AT_ONCE], width)

            self._backfill = threading.Thread(target=finish, name="coevo-index", daemon=True)
            self._backfill.start()

    def _load(self, catalog: Catalog, rows: Rows, width: int) -> Rows:
        """Index those whose stored vectors are valid, and return the rest."""
        about_to_wait()
        with forks.delayed(), self._filling:
            if not len(rows := self.index.missing(rows)):
                return rows
            wanted, damaged = {catalog.ids[row]: row for row in rows.tolist()}, 0
            self.index.expect(len(rows), width)
            try:
                with self._database.read() as tx:
                    for part in embeddings.read(tx, self._embedder.name, wanted):
                        damaged += self._add_stored({wanted[id]: blob for id, blob in part if id in wanted}, width)
            except StoreError as error:
                log.warning("The stored vectors can't be read, so they are recomputed. %s", error)
            if damaged:
                log.warning("%d stored vectors are damaged, so they are recomputed.", damaged)
            return self.index.missing(rows)

    def _add_stored(self, blobs: dict[int, bytes], width: int) -> int:
        """Returns how many were not unit vectors of this width."""
        sized = {row: blob for row, blob in blobs.items() if isinstance(blob, bytes) and len(blob) == 4 * width}
        vectors: Vectors = np.frombuffer(b"".join(sized.values()), dtype="<f4").reshape(-1, width)
        with np.errstate(all="ignore"):
            valid = np.abs(np.einsum("ij,ij->i", vectors, vectors) - 1) < 0.01
        self.index.add(np.array(list(sized), dtype=np.int64)[valid], vectors[valid])
        return len(blobs) - int(valid.sum())

    def _embed(self, catalog: Catalog, rows: Rows) -> None:
        with forks.delayed(), self._filling:
            if not len(rows := self.index.missing(rows)):
                return
            insights = [catalog.at(row) for row in rows.tolist()]
            vectors = self._embedder.embed([insight.text for insight in insights])
            self.index.add(rows, vectors)
        fresh = {insight.id: row.astype("<f4").tobytes() for insight, row in zip(insights, vectors, strict=True)}
        self._defer(partial(embeddings.put, embedder=self._embedder.name, new=fresh))
