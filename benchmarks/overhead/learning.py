"""The cost of serving and of learning, against another checkout. The agent and the embedder cost nothing."""

import asyncio
import json
import random
import sys
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

_ROUNDS, _LABELS, _AT_A_TIME = 5, 20, 20


def measure(other: Path, folder: Path, tasks: int, url: str | None) -> dict[str, float]:
    """In each round the two take turns to serve and rate `tasks` tasks, and then each learns from its backlog.

    With `url`, each store is a new schema of that PostgreSQL database. CPU time leaves out the server's.
    """
    from benchmarks.overhead.checkouts import side_by_side  # which the other checkout may lack

    stores = [_new_schema(url, f"{folder.name}_{side}") if url else folder / f"{side}.db" for side in (0, 1)]
    rounds = [(Counter[str](), Counter[str]()) for _ in range(_ROUNDS)]
    with side_by_side(__file__, other, lambda side: [stores[side]]) as ask:
        for number, spent in enumerate(rounds):
            steps = [min(_AT_A_TIME, tasks - start) for start in range(0, tasks, _AT_A_TIME)]
            for turn, count in enumerate([*steps, 0], number):
                for side in (0, 1) if turn % 2 else (1, 0):
                    spent[side].update(ask(side, count))
    figures = {}
    for name in sorted(rounds[0][0]):
        figures[f"{name} a task, this checkout"] = median(ours[name] for ours, _ in rounds) / tasks
        figures["the other checkout / this one, " + name] = median(theirs[name] / ours[name] for ours, theirs in rounds)
    return figures


def _new_schema(url: str, name: str) -> str:
    import sqlalchemy as sa

    with sa.create_engine(url).begin() as connection:
        connection.execute(sa.schema.CreateSchema(name))
    return sa.make_url(url).update_query_dict({"options": f"-csearch_path={name}"}).render_as_string(False)


async def _work(store: str) -> None:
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

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        wall, cpu, sent = time.perf_counter(), time.process_time(), statements[0]
        yield
        spent[f"{name}, ms"] += 1000 * (time.perf_counter() - wall)
        spent[f"{name}, CPU ms"] += 1000 * (time.process_time() - cpu)
        spent[f"{name}, SQL statements"] += statements[0] - sent

    async def serve(count: int) -> None:
        for _ in range(count):
            label = rng.randrange(_LABELS)
            words = [f"w{label}-{rng.randrange(6)}" for _ in range(4)] + [f"x{rng.randrange(999)}" for _ in range(3)]
            with timed("serving"):
                episode = await evolution.solve(" ".join(words), type="t")
            with timed("feedback"):
                await evolution.feedback(episode, expected=f"label {label}")

    async def learn() -> None:
        with timed("learning"):
            settled = await evolution.settle()
        if settled.waiting or evolution.events("failure"):
            raise RuntimeError(f"Learning didn't finish: {settled}")

    spent = defaultdict[str, float](float)
    sa.event.listen(sa.Engine, "after_cursor_execute", count)
    async with Evolution(clerk, store=store, embedder=embed, learning="manual") as evolution:
        for _ in range(10):  # so that the timed tasks are shown examples
            await serve(10)
            await learn()
        while line := await asyncio.to_thread(sys.stdin.readline):
            spent.clear()
            await (serve(tasks) if (tasks := json.loads(line)) else learn())
            print(json.dumps(spent), flush=True)


if __name__ == "__main__":
    asyncio.run(_work(sys.argv[1]))
