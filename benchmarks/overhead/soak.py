"""Memory and the store's size over a long run in one process."""

import gc
import random
from pathlib import Path

from coevo_plugins import Evolution
from coevo_plugins.testing import SimulatedAgent, bag_of_words

_RATED = 0.25


async def measure(folder: Path, tasks: int, retention: int) -> dict[str, float]:
    """Each figure is at the end, over the same at two fifths of the run, by when the retention has set in."""
    rng, store, marks = random.Random(0), folder / "soak.db", []
    agents = {name: SimulatedAgent(0.5, examples=0.2, seed=name) for name in "ab"}
    async with Evolution(agents, store=store, embedder=bag_of_words, learning="manual", retention=retention) as evo:
        for number in range(1, tasks + 1):
            episode = await evo.solve(f"task {number} topic-{rng.randrange(50)}", type=rng.choice("xyz"))
            if rng.random() < _RATED:
                await evo.feedback(episode, expected=SimulatedAgent.RIGHT)
                await evo.settle()
            if number in (2 * tasks // 5, tasks):
                await evo.settle()
                evo._core.database.shred()
                marks.append((_resident_bytes(), store.stat().st_size))
        if failures := evo.events("failure"):
            raise RuntimeError(failures[0].reason)
    (early_memory, early_size), (memory, size) = marks
    return {
        "memory, end / two fifths": memory / early_memory,
        "memory at the end, MB": memory / 1e6,
        "store, end / two fifths": size / early_size,
        "store at the end, MB": size / 1e6,
    }


def _resident_bytes() -> int:
    gc.collect()
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmRSS"))
    return 1024 * int(line.split()[1])
