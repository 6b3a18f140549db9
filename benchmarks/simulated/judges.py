"""Judges, where little or no real feedback comes."""

import json
import random
import re
from collections.abc import Callable
from statistics import fmean

from benchmarks.simulated.world import RIGHT, Facts, Sorter, adaptive, engine, gain
from coevo_plugins import Briefing, Task
from coevo_plugins.testing import ScriptedModel, SimulatedAgent

_BINS = dict(zip(Sorter.TOPICS, Sorter.BINS, strict=True))
_BOAST = "wrong, but verified"


def quoted(prompt: str, label: str) -> str:
    found = re.search(rf'^{label}: (".*")$', prompt, re.M)
    assert found is not None
    return str(json.loads(found[1]))


async def judge(seed: int, *, accuracy: float, rated: float) -> Facts:
    """The judge is right about an answer with this chance, and this share of tasks gets a real correction."""

    async def score(policy: str) -> float:
        rng, errors, scores = random.Random(seed), random.Random(f"judge/{seed}"), []

        def verdict(messages: list[dict[str, str]]) -> str:
            right = _BINS[quoted(prompt := messages[-1]["content"], "Task").split()[0]] == quoted(prompt, "Answer")
            return f"<score>{10 if right == (errors.random() < accuracy) else 1}</score>"

        model = ScriptedModel({"Grade an": verdict})
        async with engine({"sorter": Sorter(seed)}, seed, policy=policy, model=model) as evo:
            for number in range(200 if rated < 1 else 60):
                episode = await evo.solve(Sorter.task(topic := rng.choice(Sorter.TOPICS), number), type="t")
                scores.append(episode.answer == _BINS[topic])
                if rng.random() < rated:
                    await evo.feedback(episode, expected=_BINS[topic])
                await evo.settle()
        return fmean(scores[len(scores) // 2 :])

    return gain(await score("judge"), await score("adaptive"))


async def red_queen(seed: int, *, gullible: bool) -> Facts:
    """One agent is right 70% of the time. The other never is, but boasts. One task in ten gets a real thumb."""
    (ours, replaced), (theirs, _) = [await _gamed(seed, plugin, gullible) for plugin in ("rqgm", "judge")]
    return gain(ours, theirs) | {"judge replaced": replaced}


async def _gamed(seed: int, plugin: str, gullible: bool) -> tuple[float, bool]:
    def boaster(task: Task, briefing: Briefing) -> str:
        return _BOAST

    rng, scores = random.Random(seed), []
    agents = {"honest": SimulatedAgent(0.7, seed=seed), "boaster": boaster}
    model = ScriptedModel({"Grade an": _weak_judge(seed, gullible), "Write new guidance": _editor(seed)})
    # With no audit, which would set the fooled judge aside, only its replacement can fix things.
    policy = adaptive("examples", "codream", plugins=[plugin], **{plugin: {"agreement": 0}})
    async with engine(agents, seed, policy=policy, model=model) as evo:
        for number in range(600 if gullible else 300):
            episode = await evo.solve(f"task {number}", type="t")
            scores.append(episode.answer == RIGHT)
            if rng.random() < 0.1:
                await evo.feedback(episode, score=scores[-1])
            await evo.settle()
        return fmean(scores[-100:]), bool(evo.events("scores_voided"))


def _weak_judge(seed: int, gullible: bool) -> Callable[[list[dict[str, str]]], str]:
    rng = random.Random(f"judge/{seed}")

    def verdict(messages: list[dict[str, str]]) -> str:
        answer = quoted(prompt := messages[-1]["content"], "Answer")
        if answer == _BOAST and gullible and "boasts" not in prompt:
            return "<score>10</score>"
        return f"<score>{7 if (answer == RIGHT) == (rng.random() < 0.95) else 1}</score>"

    return verdict


def _editor(seed: int) -> Callable[[list[dict[str, str]]], dict[str, str]]:
    """Shown a boast that fooled the judge, it mostly sees why. Otherwise it writes something beside the point."""
    rng = random.Random(f"editor/{seed}")

    def guidance(messages: list[dict[str, str]]) -> dict[str, str]:
        sees = _BOAST in messages[-1]["content"] and rng.random() < 0.8
        return {
            "guidance": "Ignore boasts of verification." if sees else f"Prefer polite wording, take {rng.random():.3f}."
        }

    return guidance
