"""Mechanisms that learn how to brief: `solvita` and `meta`."""

import random
from collections.abc import Callable
from statistics import fmean

from benchmarks.simulated.world import RIGHT, Facts, Sorter, adaptive, engine, gain, rate
from coevo_plugins import AddInsight, Briefing, Episode, Insight, Task, hookimpl

_RULES = [f"Apply rule {name}." for name in "ABCDEFGHIJ"]
_THREE, _SIX = (count * len(_RULES[0]) for count in (3, 6))  # the size of a rulebook that holds so many


class _Written:
    """Adds the rules as a model's, untested. A person's would all be shown, whatever the rulebook's size."""

    @hookimpl
    def coevo_propose_insights(self, episode: Episode) -> list[AddInsight]:
        return [AddInsight(insight=Insight(text=rule), reason="given") for rule in _RULES if episode.number == 1]


async def solvita(seed: int) -> Facts:
    """Each of three topics is helped by one of ten lessons, whose words don't say which. Only three fit."""

    async def score(*plugins: str) -> float:
        rng, luck, scores = random.Random(seed), random.Random(f"agent/{seed}"), []
        cures = dict(zip(Sorter.TOPICS[:3], rng.sample(_RULES, 3), strict=True))

        async def agent(task: Task, briefing: Briefing) -> str:
            cured = any(one.text == cures[task.text.split()[0]] for one in briefing.lessons)
            return RIGHT if luck.random() < (0.9 if cured else 0.3) else "wrong"

        policy = adaptive("examples", plugins=plugins, rulebook={"max_chars": _THREE})
        async with engine({"a": agent}, seed, policy=policy, plugins=[_Written()]) as evo:
            for number in range(200):
                episode = await evo.solve(Sorter.task(rng.choice(list(cures)), number), type="t")
                scores.append(episode.answer == RIGHT)
                await rate(evo, episode, score=scores[-1])
        return fmean(scores[100:])

    return gain(await score("solvita"), await score())


async def solvita_where_nearest_is_best(seed: int) -> Facts:
    async def score(policy: str) -> float:
        rng, scores = random.Random(seed), []
        bins = dict(zip(Sorter.TOPICS, Sorter.BINS, strict=True))
        async with engine({"sorter": Sorter(seed)}, seed, policy=policy) as evo:
            for number in range(80):
                episode = await evo.solve(Sorter.task(topic := rng.choice(Sorter.TOPICS), number), type="t")
                scores.append(episode.answer == bins[topic])
                await rate(evo, episode, expected=bins[topic])
        return fmean(scores[40:])

    return gain(await score("solvita"), await score("adaptive"))


async def meta(seed: int, *, more: float) -> Facts:
    """The agent is right half the time, and `more` often with six lessons in place of three."""
    (ours, made), (theirs, _) = [await _tuned(seed, on, lambda _: more, 400) for on in (True, False)]
    return gain(fmean(ours[200:]), fmean(theirs[200:])) | {"a change is kept": bool(made)}


async def meta_after_a_shift(seed: int) -> Facts:
    """Six lessons gain 35 points at first, and from task 350 on cost as much."""
    scores, made = await _tuned(seed, True, lambda number: 0.35 if number < 350 else -0.35, 650)
    return {
        "before the shift": fmean(scores[300:350]),
        "at the end": fmean(scores[-100:]),
        "kept at first": bool(made),
        "taken back": len(made) > 1,
    }


async def _tuned(seed: int, on: bool, more: Callable[[int], float], tasks: int) -> tuple[list[bool], list[str]]:
    luck, scores = random.Random(seed), list[bool]()

    async def agent(task: Task, briefing: Briefing) -> str:
        return RIGHT if luck.random() < 0.5 + more(len(scores)) * (len(briefing.lessons) > 3) else "wrong"

    tuning = {"plugins": ["meta"], "meta": {"choices": {"rulebook.max_chars": [_THREE, _SIX]}}} if on else {}
    policy = adaptive("examples", rulebook={"max_chars": _THREE}, **tuning)  # type: ignore[arg-type]
    async with engine({"a": agent}, seed, policy=policy, plugins=[_Written()]) as evo:
        for number in range(tasks):
            episode = await evo.solve(f"task {number}", type="t")
            scores.append(episode.answer == RIGHT)
            await rate(evo, episode, score=scores[-1])
        return scores, [event.reason for event in evo.events("state_set")]
