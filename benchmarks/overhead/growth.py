"""Costs that shouldn't grow with the store. A small store and a large one take turns. The embedder costs nothing."""

import random
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np

from coevo_plugins import Briefing, Evolution, Task

_TRIES, _TASKS, _EACH = 5, 50, 10
_DIRECTIONS = np.random.default_rng(0).normal(size=(4096, 384)).astype(np.float32)


class _Times:
    def __init__(self) -> None:
        self._seconds: dict[tuple[str, str, int], list[float]] = defaultdict(list)

    @contextmanager
    def of(self, name: str, side: int) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self._seconds[name, "time", side].append(time.perf_counter() - wall)
        self._seconds[name, "CPU time", side].append(time.process_time() - cpu)

    def ratios(self, sizes: str) -> dict[str, float]:
        figures: dict[str, float] = {}
        for name, clock in dict.fromkeys(key[:2] for key in self._seconds):
            small, large = (median(self._seconds[name, clock, side]) for side in (0, 1))
            figures |= {f"{name}, {clock} in the larger, ms": 1000 * large, f"{name}, {clock}, {sizes}": large / small}
        return figures


async def forgetting(folder: Path, episodes: int) -> dict[str, float]:
    """Every task is rated. Half have no scope, and the rest belong to customers who have ten each."""
    rng, times = random.Random(0), _Times()
    with _engine(folder / "small.db") as small, _engine(folder / "large.db") as large:
        ids: tuple[list[str], list[str]] = ([], [])
        for evolution, own, size in ((small, ids[0], episodes), (large, ids[1], 10 * episodes)):
            for at in range(size):
                scope = f"customer {at // (2 * _EACH)}" if at % 2 else None
                own.append((await evolution.solve(_text(rng), type="t", scope=scope)).id)
                await evolution.feedback(own[-1], expected=f"label {at % 20}")
                if at % 100 == 99:
                    await evolution.settle()
        for at in range(_TRIES):
            for side, evolution in enumerate((small, large)):
                middle = len(ids[side]) // (4 * _EACH) + at
                database = evolution._core.database
                for name, wanted in (
                    ("a scope", {"scope": f"customer {middle}"}),
                    ("an episode", {"episode": ids[side][2 * _EACH * middle]}),
                ):
                    with times.of(f"forgetting {name}", side):
                        # The rewrite is its last step, so it can be put off and timed apart.
                        with patch.object(database, "shred"), times.of(f"forgetting {name}, before the rewrite", side):
                            evolution.forget(**wanted)
                        database.shred()
    return times.ratios(f"{10 * episodes:,} episodes / {episodes:,}")


async def commenting(folder: Path, comments: int) -> dict[str, float]:
    """Each timed task is served, gets a comment of its own from staff, and is learned from."""
    rng, times = random.Random(0), _Times()

    async def task(evolution: Evolution) -> None:
        episode = await evolution.solve(_text(rng), type="t")
        await evolution.feedback(episode, score=0, comment=_text(rng), by="staff")
        await evolution.settle()

    with _engine(folder / "few.db") as few, _engine(folder / "many.db") as many:
        for evolution, count in ((few, comments // 10), (many, comments)):
            for _ in range(count):
                await task(evolution)
        for _ in range(_TASKS):
            for side, evolution in enumerate((few, many)):
                with times.of("a task", side):
                    await task(evolution)
        if len(many.insights("comment")) < comments:
            raise RuntimeError("The comments weren't kept.")
    return times.ratios(f"after {comments} comments / {comments // 10}")


def _engine(store: Path) -> Evolution:
    def clerk(task: Task, briefing: Briefing) -> str:
        return briefing.examples[-1].answer if briefing.examples else "unknown"

    def embed(texts: list[str]) -> Any:
        return [_DIRECTIONS[[zlib.crc32(word.encode()) % 4096 for word in text.split()]].sum(axis=0) for text in texts]

    return Evolution(clerk, store=store, embedder=embed, learning="manual")


def _text(rng: random.Random) -> str:
    topic = rng.randrange(20)
    return " ".join(
        [*(f"topic{topic}-{rng.randrange(6)}" for _ in range(4)), *(f"x{rng.randrange(999)}" for _ in "abc")]
    )
