"""How much of the gain survives wrong feedback, and whether the reported gain is the true one."""

import random
from statistics import fmean

from benchmarks.simulated.world import Facts, Sorter, adaptive, engine, rate, step
from coevo_plugins import Briefing, Task
from coevo_plugins.engine.oversight.gain import paired, unpaired
from coevo_plugins.testing import SimulatedAgent


async def wrong_feedback(seed: int) -> Facts:
    frozen = 1 / len(Sorter.BINS)
    clean, noisy = [await _sorting(seed, wrong) - frozen for wrong in (0.0, 0.1)]
    return {"gain with clean feedback": clean, "gain": noisy, "share kept": noisy / clean}


async def _sorting(seed: int, wrong: float) -> float:
    rng, noise, scores = random.Random(seed), random.Random(f"noise/{seed}"), []
    bins = dict(zip(Sorter.TOPICS, Sorter.BINS, strict=True))
    async with engine({"sorter": Sorter(seed)}, seed) as evo:
        for number in range(100):
            episode = await evo.solve(Sorter.task(topic := rng.choice(Sorter.TOPICS), number), type="t")
            scores.append(episode.answer == bins[topic])
            others = [name for name in Sorter.BINS if name != bins[topic]]
            await rate(evo, episode, expected=noise.choice(others) if noise.random() < wrong else bins[topic])
    return fmean(scores[50:])


class _Watched(SimulatedAgent):
    """Keeps the true gain of the first run on each task, which is the one that is served."""

    gains: dict[str, float]

    async def __call__(self, task: Task, briefing: Briefing) -> str:
        self.gains.setdefault(task.text, self.chance(task, briefing) - self.chance(task, Briefing()))
        return await super().__call__(task, briefing)


async def interval(seed: int) -> Facts:
    """Odd seeds measure by replay, and even ones by a live holdout."""
    rng = random.Random(seed)
    agent = _Watched(rng.uniform(0.2, 0.6), examples=rng.uniform(0, 0.4), seed=seed)
    agent.gains = {}
    options = {"repeatable": True} if seed % 2 else {"policy": adaptive(proof={"holdout": 0.3})}
    async with engine({"a": agent}, seed, **options) as evo:
        episodes = [await step(evo, number, label=True) for number in range(100)]
        gain = evo.gain()
    truth = fmean(agent.gains[episode.task.text] for episode in episodes if episode.variant != "control")
    assert gain.low is not None
    assert gain.high is not None
    return {"covers": gain.low <= truth <= gain.high, "width": gain.high - gain.low}


def bare_interval(seed: int) -> Facts:
    """Odd seeds test pairs that are sampled ever more thinly while the gain grows, and even ones a holdout."""
    rng = random.Random(seed)
    base, top, tasks = rng.uniform(0.05, 0.6), rng.uniform(0, 0.4), rng.choice((100, 400, 2000))
    gains = [top * min(1, 2 * number / tasks) for number in range(tasks)]
    ours, theirs = [float(rng.random() < base + gain) for gain in gains], [float(rng.random() < base) for _ in gains]
    chances = [0.2 if number < 500 else 0.04 for number in range(tasks)]
    if seed % 2:
        _, low, high = paired([(a - b, p) for a, b, p in zip(ours, theirs, chances, strict=True) if rng.random() < p])
    else:
        held = {at for at in range(tasks) if rng.random() < 0.2}
        _, low, high = unpaired([ours[at] for at in range(tasks) if at not in held], [theirs[at] for at in held])
    return {"covers": low <= fmean(gains) <= high, "width": high - low}
