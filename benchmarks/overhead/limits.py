"""Large and oversized inputs, each in a process with a cap on memory and time. It needs Linux."""

import gzip
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from coevo_plugins import Briefing, CoevoError, Evolution, Reply, Task
from coevo_plugins.records import limits
from coevo_plugins.streams.reader import read_stream
from coevo_plugins.testing import bag_of_words

MEMORY_BYTES, SECONDS = 2 << 30, 120

Case = Callable[[Path], Callable[[], object]]
"""Prepares an input in a folder, and returns the work to measure."""


def _engine(folder: Path, answer: object = "ok") -> Evolution:
    def clerk(task: Task, briefing: Briefing) -> object:
        return answer

    evolution = Evolution(clerk, store=folder / "s.db", embedder=bag_of_words, learning="manual")
    _rate(evolution)  # so that imports aren't timed
    return evolution


def _rate(evolution: Evolution, text: str = "a task") -> str:
    episode = evolution.solve_sync(text)
    evolution.feedback_sync(episode, score=1)
    evolution.settle_sync()
    return "learned from"


def _rows(count: int) -> Case:
    def prepare(folder: Path) -> Callable[[], object]:
        with (path := folder / "t.jsonl").open("w") as file:
            for at in range(count):
                chat = [
                    {"role": "user", "content": f"Where is order {at}? " * 10},
                    {"role": "assistant", "content": "x"},
                ]
                print(json.dumps({"messages": chat}), file=file)
        return lambda: f"{len(read_stream(path)):,} read"

    return prepare


def _trace(steps: int) -> Case:
    def prepare(folder: Path) -> Callable[[], object]:
        call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
        step = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "x " * 4000},
        ]
        evolution = _engine(folder, Reply(text="ok", messages=[{"role": "user", "content": "a task"}, *step * steps]))
        return lambda: _rate(evolution)

    return prepare


def _nested(folder: Path) -> Callable[[], object]:
    answer: object = '"'
    for _ in range(14):
        answer = {"a": answer, "b": "c"}
    evolution = _engine(folder, answer)
    return lambda: _rate(evolution)


def _export(folder: Path) -> Callable[[], object]:
    evolution = _engine(folder)
    for at in range(200):
        evolution.solve_sync(f"{at}{'x' * 100_000}", type="t")

    def export() -> str:
        evolution.export_store(path := folder / "s.json")
        return f"{path.stat().st_size >> 20} MB written"

    return export


def _file(*, packed: bool) -> Case:
    def prepare(folder: Path) -> Callable[[], object]:
        with (path := folder / "t.csv").open("wb") as file:
            if packed:
                file.write(gzip.compress(b"a,b\n" * (1 << 22)) * 256)
            else:
                file.truncate(limits.FILE_BYTES + 1)
        return lambda: read_stream(path)

    return prepare


def _past(work: Callable[[Evolution], object], answer: object = "ok") -> Case:
    def prepare(folder: Path) -> Callable[[], object]:
        _engine(folder).close()
        evolution = Evolution({"clerk": lambda *_: answer}, store=folder / "s.db", embedder=bag_of_words)

        def run() -> object:
            work(evolution)
            return evolution.events("failure")[-1].reason

        return run

    return prepare


CASES: dict[str, Callable[[], Case]] = {
    "a task file of 10,000 rows": lambda: _rows(10_000),
    "a task file of 100,000 rows": lambda: _rows(100_000),
    "a trace of 200 steps": lambda: _trace(limits.TRACE_STEPS),
    "a trace of 2,000 steps": lambda: _trace(10 * limits.TRACE_STEPS),
    "an answer nested 14 deep": lambda: _nested,
    "an export": lambda: _export,
    "too large a file": lambda: _file(packed=False),
    "a .gz of 4 GB": lambda: _file(packed=True),
    "too long a task": lambda: _past(lambda evo: evo.solve_sync("x" * (limits.TEXT_CHARS + 1))),
    "too long an answer": lambda: _past(lambda evo: evo.solve_sync("a"), "x" * limits.EPISODE_CHARS),
    "too long a comment": lambda: _past(lambda evo: evo.feedback_sync(key="k", comment="x" * (limits.TEXT_CHARS + 1))),
    "too long a scope": lambda: _past(lambda evo: evo.solve_sync("a", scope="x" * (limits.TAG_CHARS + 1))),
}


def measure(folder: Path) -> list[tuple[str, ...]]:
    """Each case's name, seconds, growth in peak memory, and outcome."""
    found = []
    for at, name in enumerate(CASES):
        (own := folder / str(at)).mkdir()
        command = [sys.executable, "-m", __name__, name, str(own)]
        done = subprocess.run(command, stdout=subprocess.PIPE, timeout=SECONDS, check=True)
        found.append((name, *json.loads(done.stdout)))
    return found


def _run(name: str, folder: Path) -> tuple[str, ...]:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    work = CASES[name]()(folder)
    peak, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    try:
        outcome = str(work())
    except CoevoError as error:
        outcome = f"{type(error).__name__}: {str(error).replace(str(folder), '')}"
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return f"{time.perf_counter() - started:.2f}", str(grown >> 10), outcome[:100]


if __name__ == "__main__":
    print(json.dumps(_run(sys.argv[1], Path(sys.argv[2]))))
