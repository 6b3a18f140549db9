"""Writing SQL with a verifier, and no feedback."""

import asyncio
import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.real.replies import CachedModel
from coevo_plugins import Context, Policy, Profile, Run, Structure, Task, hookimpl
from coevo_plugins.policies.common.outcomes import VARIED
from coevo_plugins.records.answers import unwrapped
from coevo_plugins.streams.agents import ModelAgent
from coevo_plugins.streams.reader import read_stream
from coevo_plugins.streams.runner import FeedbackKind, run_stream

_STEPS, _MOST_STEPS = 10_000, 500  # of SQLite's virtual machine: between looks, and how many looks a query gets
_ROWS_SHOWN = 5
RESAMPLED = "resampled"


class _Resampling:
    """The plain way to spend calls: one agent with no memory, sampled until an answer passes."""

    def __init__(self, most: int) -> None:
        self._most = most

    @hookimpl
    def coevo_register_structures(self) -> dict[str, Structure]:
        return {RESAMPLED: self._until_it_passes}

    @hookimpl
    def coevo_choose_structure(self) -> str:
        return RESAMPLED

    async def _until_it_passes(self, ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
        run = await ctx.run(team[0], task)
        while not run.passed and run.number + 1 < self._most:
            run = await ctx.run(team[0], task, temperature=VARIED)
        return run


def baseline(most: int) -> Policy:
    return Policy(extends="none", plugins=(_Resampling(most),))


def measure(
    stream: Path, database: Path, model: CachedModel, tasks: slice, warm_up: int, /, **options: Any
) -> dict[str, float]:
    """Scores leave out the first `warm_up` tasks, and calls don't. A reason never shows the right rows."""
    right = {row["text"]: row["rows"] for row in map(json.loads, stream.read_text().splitlines())}

    def verifier(task: Task, answer: str) -> tuple[bool, str]:
        try:
            rows = _rows(database, unwrapped(answer))
        except (sqlite3.Error, ValueError) as error:
            return False, f"The query failed: {error}"
        if rows == right[task.text]:
            return True, "The query returned the right rows."
        return False, f"The query returned {len(rows)} rows, which are wrong: {rows[:_ROWS_SHOWN]}"

    items = read_stream(stream)[tasks]
    agent = ModelAgent(model.name, model, model, sampling=model.sampling)
    options = {"store": ":memory:", **options, "verifier": verifier, "feedback": FeedbackKind.none}
    result = asyncio.run(run_stream(agent, items, None, **options))
    late = result.episodes[warm_up:]
    return {
        "score": fmean(result.scores[warm_up:]),
        "on the first try": fmean(one.runs[0].passed for one in late),
        "model calls a task": result.summary["calls"] / len(items),
        "of those, for learning": result.summary["learning"]["calls"] / len(items),
        "lessons kept": result.summary["lessons"],
        "failures in learning": result.summary["failures"],
    }


def _rows(database: Path, query: str) -> list[list[str]]:
    with closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        reading = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
        connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in reading else sqlite3.SQLITE_DENY)
        looks = count()
        connection.set_progress_handler(lambda: next(looks) > _MOST_STEPS, _STEPS)
        return [list(row) for row in sorted({tuple(map(str, row)) for row in connection.execute(query)})]
