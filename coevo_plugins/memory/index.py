"""The FAISS index: a cache of the store's vectors, which filters before it ranks."""

import platform
import threading
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from coevo_plugins.memory.embedder import Vectors


def _faiss() -> Any:
    # On macOS, FAISS and torch each bring an OpenMP runtime. Users report fewer crashes this way.
    if macos := platform.system() == "Darwin":
        import torch  # noqa: F401
    import faiss

    if macos:
        faiss.omp_set_num_threads(1)
    return faiss


class Index:
    """Only grows: what may be found is decided by the ids that each search allows."""

    def __init__(self) -> None:
        self._index: Any = None
        self._ids: list[str] = []
        self._rows: dict[str, int] = {}
        self._lock = threading.Lock()

    def missing(self, ids: Collection[str]) -> list[str]:
        with self._lock:
            return [id for id in ids if id not in self._rows]

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        with self._lock:
            if self._index is None:
                self._index = _faiss().IndexFlatIP(vectors.shape[1])
            self._index.add(vectors)
            self._rows.update((id, row) for row, id in enumerate(ids, len(self._ids)))
            self._ids.extend(ids)

    def nearest(self, vector: Vectors, among: Collection[str], limit: int) -> list[tuple[str, float]]:
        faiss = _faiss()
        with self._lock:
            rows = np.fromiter((self._rows[id] for id in among), dtype=np.int64, count=len(among))
            allowed = faiss.IDSelectorBatch(rows)
            scores, found = self._index.search(vector[None], limit, params=faiss.SearchParameters(sel=allowed))
            return [(self._ids[row], float(score)) for score, row in zip(scores[0], found[0], strict=True) if row >= 0]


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
