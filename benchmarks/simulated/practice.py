"""Practice. Each run is scored afterwards on fresh tasks, with no feedback, against a truth that no agent is told."""

import random
import re
import zlib
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from benchmarks.simulated.judges import quoted
from benchmarks.simulated.world import Facts, Sorter, adaptive, engine, gain
from coevo_plugins import Briefing, Evolution, Task
from coevo_plugins.testing import ScriptedModel

_JUNK = "gibberish"


def _task(family: str, topic: int, rng: random.Random) -> str:
    return f"{family} {' '.join([f'{family}{topic}'] * 4)} order-{rng.randrange(10**6)}"


def _truth(text: str) -> str:
    return Sorter.BINS[zlib.crc32(text.split()[1].encode()) % len(Sorter.BINS)]


class _Pupil:
    """On each family of topics it "knows", it "guesses", it is "misled" every time, or it is "hopeless".

    Unless it is hopeless it mostly copies an example on the topic, right or wrong.
    """

    def __init__(self, families: Mapping[str, str], seed: int) -> None:
        self._families, self._rng = families, random.Random(f"pupil/{seed}")

    async def __call__(self, task: Task, briefing: Briefing) -> str:
        family, topic = task.text.split()[:2]
        seen = [one.answer for one in briefing.examples if one.text.split()[1] == topic]
        if seen and self._families[family] != "hopeless" and self._rng.random() < Sorter.FOLLOWS:
            return seen[-1]
        answers = {"knows": _truth(task.text), "guesses": self._rng.choice(Sorter.BINS)}
        return answers.get(self._families[family], "no idea")


def _model(families: Sequence[str], topics: int, seed: int, *, roams: bool) -> ScriptedModel:
    """One task in ten is junk. It misjudges one answer in thirty, and knows its own task's answer four times in five.

    One that `roams` writes in any family, unless it follows its best task so far. Otherwise it keeps to the seed's.
    """
    rng = random.Random(f"model/{seed}")

    def propose(messages: list[dict[str, str]]) -> str:
        shown = re.findall(r'(instructions|earned much): "(\w+)', messages[-1]["content"])
        best = [family for label, family in shown if label != "instructions"]
        family = (best[0] if best and rng.random() < 0.7 else rng.choice(families)) if roams else shown[0][1]
        text = _task(family, rng.randrange(topics), rng) if rng.random() < 0.9 else _JUNK
        answer = _truth(text) if text != _JUNK and rng.random() < 0.8 else rng.choice(Sorter.BINS)
        return f"<question>{text}</question><answer>{answer}</answer>"

    def quality(messages: list[dict[str, str]]) -> str:
        return f"<score>{2 if quoted(messages[-1]['content'], 'Practice task') == _JUNK else 9}</score>"

    def verdict(messages: list[dict[str, str]]) -> str:
        right = _truth(quoted(prompt := messages[-1]["content"], "Task")) == quoted(prompt, "Answer")
        return f"<score>{10 if right == (rng.random() < 29 / 30) else 1}</score>"

    return ScriptedModel({"Write one new": propose, "Grade a practice": quality, "Grade an": verdict})


async def _after(
    policy: str, rounds: int, families: Mapping[str, str], topics: int, seed: int, *, typed: bool = True
) -> float:
    rng, model = random.Random(seed), _model(list(families), topics, seed, roams=not typed)

    def task(family: str) -> Task:
        kind = family if typed else "any"
        return Task(text=_task(family, rng.randrange(topics), rng), type=kind, instructions=kind)

    seeds, test = list(map(task, families)), [task(family) for family in families for _ in range(60 // len(families))]
    async with engine({"pupil": _Pupil(families, seed)}, seed, policy=policy, model=model, repeatable=True) as evo:
        if rounds:
            assert (await evo.practice(seeds, rounds=rounds, calls=10**6)).rounds == rounds
        return await _tested(evo, test)


async def _tested(evo: Evolution, tasks: Sequence[Task]) -> float:
    return fmean([(await evo.solve(task)).answer == _truth(task.text) for task in tasks])


async def mae(seed: int, *, pupil: str) -> Facts:
    return gain(*[await _after("mae", rounds, {"a": pupil}, 8, seed) for rounds in (25, 0)])


async def curriculum(seed: int, *, pupil: Sequence[str]) -> Facts:
    families = dict(zip("abcdef", pupil, strict=False))
    return gain(*[await _after(policy, 60, families, 16, seed) for policy in ("curriculum", "mae")])


async def challenger(seed: int, *, last: str) -> Facts:
    """Of four families under one type, the pupil knows three."""
    families = {"a": "knows", "b": "knows", "c": "knows", "d": last}
    arms = (("challenger", 30), ("challenger", 0), ("mae", 30))
    ours, none, proposed = [await _after(policy, rounds, families, 6, seed, typed=False) for policy, rounds in arms]
    return gain(ours, none) | {"with mae": proposed}


async def world(seed: int, *, beyond: str) -> Facts:
    """Of 20 levels the pupil knows five, and can make nothing of those past eight. It is tested on levels 1 to 8."""
    levels = {f"l{level}x": "knows" if level <= 5 else beyond if level <= 8 else "hopeless" for level in range(1, 21)}

    def generate(rng: random.Random, level: int) -> tuple[str, str]:
        return (text := _task(f"l{level}x", rng.randrange(3), rng)), _truth(text)

    def at_random(rng: random.Random, level: int) -> tuple[str, str]:
        return generate(rng, rng.randint(1, 20))

    async def score(generator: Any) -> float:
        rng = random.Random(seed)
        policy = adaptive(plugins=["world"], world={"generator": generator, "knobs": {"level": (1, 20)}, "type": "t"})
        async with engine({"pupil": _Pupil(levels, seed)}, seed, policy=policy, repeatable=True) as evo:
            await evo.practice(rounds=50, calls=50)
            return await _tested(evo, [Task(text=generate(rng, 1 + n % 8)[0], type="t") for n in range(64)])

    return gain(await score(generate), await score(at_random))
