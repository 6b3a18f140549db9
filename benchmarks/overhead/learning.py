"""Rated tasks a second, against another checkout of the library. The agent and the embedder cost nothing."""

import asyncio
import json
import os
import random
import subprocess
import sys
import time
import zlib
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

_ROUNDS, _LABELS = 3, 20


def measure(other: Path, folder: Path, tasks: int, url: str | None) -> dict[str, float]:
    """The two take turns, on new stores. With `url`, each store is a new schema of that PostgreSQL database."""
    found: tuple[list[dict[str, float]], ...] = ([], [])
    for turn in range(_ROUNDS):
        for at, root in enumerate((Path(__file__).parents[2], other.resolve())):
            store = _new_schema(url, f"{folder.name}_{turn}_{at}") if url else str(folder / f"{turn}-{at}.db")
            command = [sys.executable, "-P", __file__, store, str(tasks)]
            done = subprocess.run(
                command, env=os.environ | {"PYTHONPATH": str(root)}, stdout=subprocess.PIPE, check=True
            )
            found[at].append(json.loads(done.stdout))
    ours, theirs = ({name: median(one[name] for one in own) for name in own[0]} for own in found)
    figures: dict[str, float] = {}
    for name in ours:
        figures |= {
            f"{name}, this checkout": ours[name],
            f"{name}, this checkout / the other": ours[name] / theirs[name],
        }
    return figures


def _new_schema(url: str, name: str) -> str:
    import sqlalchemy as sa

    with sa.create_engine(url).begin() as connection:
        connection.execute(sa.schema.CreateSchema(name))
    return sa.make_url(url).update_query_dict({"options": f"-csearch_path={name}"}).render_as_string(False)


async def _learn(store: str, tasks: int) -> dict[str, float]:
    """Runs under either checkout, so it uses only what the first release has."""
    import sqlalchemy as sa

    from coevo_plugins import Briefing, Evolution, Task

    rng, statements = random.Random(0), [0]
    directions = np.random.default_rng(0).normal(size=(4096, 384)).astype(np.float32)

    def embed(texts: list[str]) -> Any:
        return [directions[[zlib.crc32(word.encode()) % 4096 for word in text.split()]].sum(axis=0) for text in texts]

    def clerk(task: Task, briefing: Briefing) -> str:
        return briefing.examples[-1].answer if briefing.examples else "unknown"

    def count(*_: Any) -> None:
        statements[0] += 1

    async def serve(count: int) -> None:
        for _ in range(count):
            label = rng.randrange(_LABELS)
            words = [f"w{label}-{rng.randrange(6)}" for _ in range(4)] + [f"x{rng.randrange(999)}" for _ in range(3)]
            await evolution.feedback(await evolution.solve(" ".join(words), type="t"), expected=f"label {label}")

    async with Evolution(clerk, store=store, embedder=embed, learning="manual") as evolution:
        for _ in range(10):  # so that the timed tasks are shown examples
            await serve(10)
            await evolution.settle()
        sa.event.listen(sa.Engine, "after_cursor_execute", count)
        started = time.perf_counter()
        await serve(tasks)
        served = time.perf_counter()
        settled = await evolution.settle()
        ended = time.perf_counter()
        if settled.waiting or evolution.events("failure"):
            raise RuntimeError(f"Learning didn't finish: {settled}")
    return {
        "tasks learned from a second": tasks / (ended - served),
        "tasks served, rated and learned from a second": tasks / (ended - started),
        "SQL statements a task": statements[0] / tasks,
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_learn(sys.argv[1], int(sys.argv[2])))))
