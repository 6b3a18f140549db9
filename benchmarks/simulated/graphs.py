"""TacoMAS on tasks that its starting graph can't solve.

A task may need a role that is missing (a converter), an edge that is missing (searcher to calculator), and a hint that
only revised instructions give. Nodes react to their briefing, and the judge and the controller to their prompt.
"""

import random
import re
from statistics import fmean
from typing import Any

from benchmarks.simulated.world import RIGHT, Facts, engine
from coevo_plugins import Briefing, Policy, Task
from coevo_plugins.testing import ScriptedModel

_TASKS = 8  # each mix of the three needs
_SLIPS = 0.1  # how often a node, the judge or the controller gets its part wrong
_ARMS = {"both": (True, True), "fast": (True, False), "slow": (False, True), "fixed": (False, False)}
_NEEDS = {"FACT": "facts", "RATE": "rates"}


async def loops(seed: int) -> Facts:
    scores = {name: await _score(seed, *switches) for name, switches in _ARMS.items()}
    return scores | {"lead of both over the best other": scores["both"] - max(list(scores.values())[1:])}


async def _score(seed: int, fast: bool, slow: bool) -> float:
    world = _World(seed)
    policy = Policy(
        extends="tacomas-paper", settings={"tacomas": {"fast_loop": fast, "slow_loop": slow, "max_calls": 60}}
    )
    models = {"judge": ScriptedModel(default=world.judge), "meta": ScriptedModel(default=world.control)}
    async with engine({"node": world.node}, seed, policy=policy, model=models, repeatable=True) as evo:
        needs = [
            [need for bit, need in enumerate(("facts", "rates", "units")) if mix >> bit & 1] for mix in range(_TASKS)
        ]
        return fmean([(await evo.solve(f"A sum with {' '.join(own)}", type="t")).answer == RIGHT for own in needs])


class _World:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._counts: dict[str, int] = {}

    def _slips(self, who: str) -> bool:
        """By who asks, so that the order in which concurrent nodes run changes nothing."""
        self._counts[who] = self._counts.get(who, 0) + 1
        return random.Random(f"{self._seed}/{who}/{self._counts[who]}").random() < _SLIPS

    async def node(self, task: Task, briefing: Briefing) -> str:
        role, heard = briefing.notes[-1], " ".join(briefing.notes[:-1])
        if "Gather the facts" in role or "Convert" in role:
            return "FACT" if "Gather" in role else "RATE"
        if "Do the working" in role:
            informed = all(token in heard for token, need in _NEEDS.items() if need in task.text)
            careful = "units" not in task.text or "Mind the units" in role
            return "SUM" if informed and careful and not self._slips("calculator") else "muddle"
        if "team's answer" in role:
            return RIGHT if "SUM" in heard else "wrong"
        return "SUM" if "SUM" in heard else "plan"

    def judge(self, messages: list[dict[str, str]]) -> dict[str, Any]:
        """It can tell finished working when it sees it, and never sees the right answer."""
        prompt = messages[-1]["content"]
        task, told = prompt.partition("Its role")[0], prompt.partition("It was told")[2].partition("It said")[0]
        if "complete answer" in prompt:
            return {"score": 0.5 if self._slips("sink's judge") else float("SUM" in told)}
        if 'It said: "muddle"' not in prompt or self._slips("judge"):
            return {"score": 0.8}
        lacked = [need for token, need in _NEEDS.items() if need in task and token not in told]
        return {"score": 0.1, "lacked": " ".join(lacked), "instructions": "Mind the units."}

    def control(self, messages: list[dict[str, str]]) -> dict[str, Any] | str:
        lacked = " ".join(re.findall(r'lacked "([^"]*)"', messages[-1]["content"]))
        if self._slips("controller"):
            return "Perhaps the team should try harder."
        edit: dict[str, Any] = {"connect": [["searcher", "calculator"]] if "facts" in lacked else []}
        if "rates" in lacked:
            edit["add"] = [{"name": "converter", "role": "Convert the currencies."}]
            edit["connect"].append(["converter", "calculator"])
        return edit
