"""Writing SQL with a verifier, and no feedback."""

import asyncio
import json
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.real.replies import CachedModel
from coevo_plugins import Task
from coevo_plugins.records.answers import unwrapped
from coevo_plugins.streams.agents import ModelAgent
from coevo_plugins.streams.reader import read_stream
from coevo_plugins.streams.runner import FeedbackKind, run_stream

_STEPS, _MOST_STEPS = 10_000, 500  # of SQLite's virtual machine: between looks, and how many looks a query gets
_ROWS_SHOWN = 5


def measure(stream: Path, database: Path, model: CachedModel, limit: int, **options: Any) -> dict[str, float]:
    """The score is over the second half. A reason shows the error or the rows that came back, never the right ones."""
    right = {row["text"]: row["rows"] for row in map(json.loads, stream.read_text().splitlines())}

    def verifier(task: Task, answer: str) -> tuple[bool, str]:
        try:
            rows = _rows(database, unwrapped(answer))
        except (sqlite3.Error, ValueError) as error:
            return False, f"The query failed: {error}"
        return rows == right[task.text], f"The query returned {len(rows)} rows, which are wrong: {rows[:_ROWS_SHOWN]}"

    items, agent = read_stream(stream)[:limit], ModelAgent(model.name, model, model, sampling=model.sampling)
    options |= {"store": ":memory:", "verifier": verifier, "feedback": FeedbackKind.none}
    result = asyncio.run(run_stream(agent, items, None, **options))
    late = result.episodes[len(items) // 2 :]
    return {
        "score": fmean(result.scores[len(items) // 2 :]),
        "on the first try": fmean(one.runs[0].passed for one in late),
        "model calls a task": result.summary["calls"] / len(items),
    }


def _rows(database: Path, query: str) -> list[list[str]]:
    with closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        reading = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
        connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in reading else sqlite3.SQLITE_DENY)
        looks = count()
        connection.set_progress_handler(lambda: next(looks) > _MOST_STEPS, _STEPS)
        return [list(row) for row in sorted({tuple(map(str, row)) for row in connection.execute(query)})]
