"""The serving path against one bare embedding call and against ChromaDB, and how it grows with the store."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from coevo_plugins import Briefing, Evolution, Task
from coevo_plugins.memory.embedder import DEFAULT_MODEL, Vectors, resolve_embedder
from coevo_plugins.store import embeddings, learned, tables
from coevo_plugins.store.batching import batches

Way = Callable[[str], Awaitable[object]]

_REOPEN = """
import sys, time
from benchmarks.overhead.serving import clerk
from coevo_plugins import Evolution
from coevo_plugins.memory.embedder import resolve_embedder

embedder = resolve_embedder(None)
embedder.embed(["loaded"])
embedded, encode = [], embedder._encode
embedder._encode = lambda texts: embedded.extend(texts) or encode(texts)
started = time.perf_counter()
with Evolution(clerk, store=sys.argv[1]) as evolution:
    assert evolution.solve_sync("the first task after a restart").attempts[0].insights
    print([time.perf_counter() - started, len(embedded) - 1])
"""


async def clerk(task: Task, briefing: Briefing) -> str:
    return "right"


def fill(store: Path, texts: Sequence[str], vectors: Vectors) -> None:
    """As many episodes and examples as texts, copied from one real pair. All are candidates for every task."""
    with Evolution(clerk, store=store, learning="manual") as evo:
        evo.feedback_sync(evo.solve_sync(texts[0]), expected="right")
        evo.settle_sync()
        (example,) = evo.insights()
        with evo._core.database.write() as tx:
            episode = tx.execute(tables.episodes.select()).one()._asdict()
            for batch in batches(range(1, len(texts)), 5000):
                made = [
                    example.model_copy(update={"id": f"{n:016x}", "text": texts[n], "input": texts[n]}) for n in batch
                ]
                row = {"kind": "Insight", "revision": tx.revision, "facets": learned.facets_of(example)}
                bodies = [row | {"key": learned.key_of(one), "body": one.model_dump_json()} for one in made]
                tx.execute(tables.learned.insert(), bodies)
                tx.execute(tables.episodes.insert(), [episode | {"number": n + 1, "id": f"{n:016x}"} for n in batch])
            embeddings.put(tx, DEFAULT_MODEL, {f"{n:016x}": vectors[n].tobytes() for n in range(1, len(texts))})


async def measure(
    folder: Path, texts: list[str], vectors: Vectors, sizes: tuple[int, int], tasks: int
) -> dict[str, float]:
    from sentence_transformers import SentenceTransformer

    bare, queries = SentenceTransformer(DEFAULT_MODEL), texts[sizes[1] :][:tasks]
    stores = [folder / f"{size}.db" for size in sizes]
    for store, size in zip(stores, sizes, strict=True):
        fill(store, texts[:size], vectors[:size])

    async def embed(text: str) -> object:
        return bare.encode([text], normalize_embeddings=True, show_progress_bar=False)

    async with Evolution(clerk, store=stores[0]) as small, Evolution(clerk, store=stores[1]) as large:
        ways: dict[str, Way] = {"embedding": embed, "small": small.solve, "large": large.solve}
        if chroma := await _chroma(folder, texts[: sizes[0]], vectors[: sizes[0]], bare):
            ways["chroma"] = chroma
        seconds = await _interleaved(ways, queries)
        if failures := small.events("failure") + large.events("failure"):
            raise RuntimeError(failures[0].reason)
        recalls = [_recall(evo, queries, vectors[:size]) for evo, size in zip((small, large), sizes, strict=True)]
    reopening, embedded = json.loads(subprocess.check_output([sys.executable, "-c", _REOPEN, stores[1]]))
    return {
        "one bare embedding call, ms": 1000 * seconds["embedding"],
        f"serving at {sizes[0]:,} / one bare embedding call": seconds["small"] / seconds["embedding"],
        **(
            {f"serving at {sizes[0]:,} / ChromaDB memory query": seconds["small"] / seconds["chroma"]} if chroma else {}
        ),
        f"serving at {sizes[1]:,} / serving at {sizes[0]:,}": seconds["large"] / seconds["small"],
        **{f"recall of the 12 nearest at {size:,}": recall for size, recall in zip(sizes, recalls, strict=True)},
        f"reopening at {sizes[1]:,} and serving one task, seconds": reopening,
        "insights embedded again on reopening": embedded,
    }


async def _interleaved(ways: dict[str, Way], queries: list[str]) -> dict[str, float]:
    """Median seconds. The ways take turns, so that the machine's moods fall on all alike."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for text in queries:
        for name, way in ways.items():
            resolve_embedder(None).forget()  # or the second store would find the first one's vector
            started = time.perf_counter()
            await way(text)
            times[name].append(time.perf_counter() - started)
    return {name: median(own[len(own) // 10 :]) for name, own in times.items()}


def _recall(evolution: Evolution, queries: list[str], stored: Vectors) -> float:
    found = []
    for text in queries:
        twelfth = np.sort(stored @ resolve_embedder(None).embed([text])[0])[-12]
        nearest = evolution._core.knowledge.nearest(text, 12, True, {"kind": ["example"]})
        found.append(sum(similarity >= twelfth - 1e-5 for _, similarity in nearest) / 12)
    return fmean(found)


async def _chroma(folder: Path, texts: list[str], vectors: Vectors, model: Any) -> Way | None:
    """AutoGen's own memory, with its default of three results. Loading it is not timed, so it is given the vectors."""
    try:
        import chromadb
        from autogen_ext.memory import chromadb as memories
    except ImportError:
        return None

    class Embed(chromadb.EmbeddingFunction):
        def __init__(self) -> None:
            pass

        def __call__(self, input: list[str]) -> Any:
            return list(model.encode(input, normalize_embeddings=True, show_progress_bar=False))

    config = memories.PersistentChromaDBVectorMemoryConfig(
        persistence_path=str(folder / "chroma"),
        embedding_function_config=memories.CustomEmbeddingFunctionConfig(function=Embed),
    )
    memory: Any = memories.ChromaDBVectorMemory(config)
    memory._ensure_initialized()
    for batch in batches(range(len(texts)), 5000):
        rows = {"ids": list(map(str, batch)), "documents": [texts[n] for n in batch], "embeddings": vectors[batch]}
        await asyncio.to_thread(memory._collection.add, **rows, metadatas=[{"mime_type": "text/plain"}] * len(batch))
    assert (await memory.query(texts[0])).results[0].content == texts[0]
    query: Way = memory.query
    return query
