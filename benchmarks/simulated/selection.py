"""Who is chosen: through the engine, and on the bare decision rule."""

import random
from collections import Counter
from collections.abc import Mapping
from statistics import fmean

from benchmarks.simulated.world import RIGHT, Facts, adaptive, engine, pool, rate, step
from coevo_plugins import Skill
from coevo_plugins.policies.common.beliefs import beliefs
from coevo_plugins.policies.profiles.specialists import Specialists
from coevo_plugins.policies.teams.selector import Thompson

TYPES = [f"type{number}" for number in range(5)]
# Examples do nothing for these agents, and leaving them out makes the runs much quicker.
_TRIOS = adaptive("escalation", "examples", selector={"team_size": 3})
_BEFORE, _AFTER = 100, 30
_DRIFTING = (0.9, 0.7, 0.5)
_EQUALS, _EQUAL_SKILL, _EQUAL_TASKS = 5, 0.6, 200


def _skills(seed: int) -> list[dict[str, float]]:
    rng = random.Random(seed)
    return [{type: rng.uniform(0.3, 0.9) for type in TYPES} for _ in range(20)]


async def selector_world(seed: int) -> Facts:
    rng = random.Random(f"types/{seed}")
    async with engine(pool(_skills(seed), seed), seed, policy=_TRIOS, repeatable=True) as evo:
        episodes = [await step(evo, number, rng.choice(TYPES), label=True) for number in range(400)]
    return {"score": fmean(episode.answer == RIGHT for episode in episodes[200:])}


async def identical(seed: int) -> Facts:
    async with engine(pool([_EQUAL_SKILL] * _EQUALS, seed), seed, policy=adaptive("examples")) as evo:
        for number in range(_EQUAL_TASKS):
            await step(evo, number, TYPES[number % 2])
        return {"no claim": not evo.events("specialties_changed")}


async def drift(seed: int) -> Facts:
    agents = pool(_DRIFTING, seed)
    async with engine(agents, seed, policy=adaptive("examples")) as evo:
        for number in range(_BEFORE):
            await step(evo, number)
        agents["a0"].skill = 0.3
        return _moved([(await step(evo, _BEFORE + number)).team[0].agent for number in range(_AFTER)])


def _moved(chosen: list[str]) -> Facts:
    """It has moved if the fallen agent gets at most two of tasks 21 to 30."""
    last = Counter(chosen[-10:])
    return {"moved": last["a0"] <= 2, "runner-up's share": last["a1"] / 10}


async def thumbs(seed: int) -> Facts:
    """People rate one failure in 8 and one success in 40, which comes to about 5% of tasks."""
    rng, types = random.Random(seed), TYPES[:3]
    skills = [{type: rng.uniform(0.3, 0.9) for type in types} for _ in range(4)]
    right, rated = 0, []
    async with engine(pool(skills, seed), seed, policy=adaptive("examples")) as evo:
        for number in range(6000):
            episode = await evo.solve(f"task {number % 500}", type=rng.choice(types))
            right += (good := episode.answer == RIGHT)
            if rng.random() < (1 / 40 if good else 1 / 8):
                await rate(evo, episode, score=good)
                rated.append(good)
        caveat = evo.gain().caveat or ""
    gain = right / 6000 - fmean(skill for own in skills for skill in own.values())
    facts = {"gain": gain, "beats frozen": gain > 0, "says that it can't correct": "can't correct" in caveat}
    return facts | {"rated": len(rated) / 6000, "failures among the rated": 1 - fmean(rated)}


class _Bare:
    """The selector's rule with no engine around it."""

    def __init__(self, agents: int, seed: int) -> None:
        self.skills: dict[str, dict[str, Skill]] = {f"a{at}": {} for at in range(agents)}
        self._rng = random.Random(seed)
        self._rule = Thompson()
        self._number = 0

    def play(self, type: str, chances: Mapping[str, float]) -> str:
        draws = self._rule.draw(beliefs(self.skills, type), self._rng)
        chosen, self._number = max(draws, key=draws.__getitem__), self._number + 1
        skill = self.skills[chosen].get(type) or Skill(profile=chosen, type=type)
        self.skills[chosen][type] = skill.credited(self._number, float(self._rng.random() < chances[chosen]))
        return chosen


def bare_identical(seed: int) -> Facts:
    bare, rule, claimed = _Bare(_EQUALS, seed), Specialists(), False
    for number in range(2 * _EQUAL_TASKS):
        bare.play(type := TYPES[number % 2], dict.fromkeys(bare.skills, _EQUAL_SKILL))
        claimed |= bool(rule.claims(bare.skills, type))
    return {"no claim": not claimed}


def bare_drift(seed: int) -> Facts:
    bare = _Bare(len(_DRIFTING), seed)
    chances = dict(zip(bare.skills, _DRIFTING, strict=True))
    for _ in range(_BEFORE):
        bare.play("t", chances)
    return _moved([bare.play("t", chances | {"a0": 0.3}) for _ in range(_AFTER)])
