"""The FAISS index: a cache of the store's vectors, which filters before it ranks."""

import platform
import threading
from typing import Any

import numpy as np

from coevo_plugins.memory.catalog import Rows
from coevo_plugins.memory.embedder import Vectors

_EXACT_ROWS = 8_000
_SHORTLIST = 80  # for each result
_SIGNS_FROM = 256  # dimensions; fewer signs than this tell too little


def _faiss() -> Any:
    import faiss

    # On macOS, FAISS and torch each bring an OpenMP runtime. Users report fewer crashes this way, and with torch
    # imported first, as it is by the time that there is a vector to search for.
    if platform.system() == "Darwin":
        faiss.omp_set_num_threads(1)
    return faiss


class Index:
    """An append-only vector index. Each search names the catalog rows that it may return.

    A large search first makes a shortlist from the vectors' signs, which is 32 times less to read, and then ranks
    the shortlist exactly.
    """

    def __init__(self) -> None:
        self.width = 0
        self._exact: Any = None
        self._signs: Any = None
        self._centre: Vectors = np.empty(0, dtype=np.float32)
        self._row_at = np.empty(0, dtype=np.int64)
        self._place_of = np.empty(0, dtype=np.int64)
        self._lock = threading.Lock()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def missing(self, rows: Rows) -> Rows:
        with self._lock:
            if len(self._row_at) == len(self._place_of) > rows.max(initial=0):
                return rows[:0]  # it has no gaps
            absent: Rows = rows[self._places(rows) < 0]
            return absent

    def expect(self, count: int, width: int) -> None:
        """Before the first `add`. Making room at once spares copying as it grows."""
        with self._lock:
            if self._exact is None:
                self._exact, self.width = _faiss().IndexFlatIP(width), width
                self._exact.codes.resize(4 * width * (count + count // 16))
                self._exact.codes.resize(0)

    def add(self, rows: Rows, vectors: Vectors) -> None:
        with self._lock:
            if not (new := self._places(rows) < 0).all():
                rows, vectors = rows[new], vectors[new]
            self._place_of[rows] = np.arange(len(rows)) + self._exact.ntotal
            self._row_at = np.concatenate([self._row_at, rows])
            self._exact.add(vectors)
            if self._signs is not None:
                self._signs.add(self._signed(vectors))
            elif self._exact.ntotal > _EXACT_ROWS and self.width >= _SIGNS_FROM:
                self._start_signs()

    def nearest(self, vector: Vectors, among: Rows, limit: int) -> list[tuple[int, float]]:
        faiss = _faiss()
        with self._lock:
            places = self._places(among)
            if not len(places := places[places >= 0]):
                return []
            if self._signs is not None and len(places) > max(_EXACT_ROWS, 2 * _SHORTLIST * limit):
                places = self._shortlist(vector, places, _SHORTLIST * max(limit, 12))
            allowed = faiss.IDSelectorArray(places)
            scores, found = self._exact.search(vector[None], limit, params=faiss.SearchParameters(sel=allowed))
            return [(int(self._row_at[at]), float(s)) for s, at in zip(scores[0], found[0], strict=True) if at >= 0]

    def vectors(self, rows: Rows) -> Vectors:
        with self._lock:
            found: Vectors = self._exact.reconstruct_batch(self._places(rows))
            return found

    def _places(self, rows: Rows) -> Rows:
        if (lacking := rows.max(initial=-1) + 1 - len(self._place_of)) > 0:
            self._place_of = np.concatenate([self._place_of, np.full(lacking, -1)])
        return self._place_of.take(rows)

    def _start_signs(self) -> None:
        faiss, count = _faiss(), self._exact.ntotal
        stored = faiss.rev_swig_ptr(self._exact.get_xb(), count * self.width).reshape(count, self.width)
        # Centred, or a dimension with one sign throughout would say nothing.
        self._centre = stored[:: count // 2000].mean(axis=0)
        codes = self._signed(stored)
        self._signs = faiss.IndexBinaryFlat(8 * codes.shape[1])
        self._signs.add(codes)

    def _signed(self, vectors: Vectors) -> Any:
        return np.packbits(vectors > self._centre, axis=1)

    def _shortlist(self, vector: Vectors, places: Rows, length: int) -> Rows:
        faiss, wanted = _faiss(), np.zeros(self._signs.ntotal, dtype=bool)
        wanted[places] = True
        allowed = faiss.IDSelectorBitmap(np.packbits(wanted, bitorder="little"))
        _, found = self._signs.search(self._signed(vector[None]), length, params=faiss.SearchParameters(sel=allowed))
        return np.sort(found[0])


def close_pairs(vectors: Vectors, threshold: float) -> list[tuple[int, int, float]]:
    """Every pair of rows whose cosine is above the threshold, the closest first."""
    index = _faiss().IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    starts, scores, found = index.range_search(vectors, threshold)
    pairs = [
        (row, int(found[at]), float(scores[at]))
        for row in range(len(vectors))
        for at in range(starts[row], starts[row + 1])
        if found[at] > row
    ]
    return sorted(pairs, key=lambda pair: (-round(pair[2], 5), pair[0], pair[1]))
