"""Whether the rehearsed gain of an agent with tools is the true one."""

import random
from statistics import fmean
from typing import Any

from benchmarks.simulated.world import Facts, adaptive, engine, rate
from coevo_plugins import Briefing, Reply, Task, Tool, ToolCall

_TOOLS = (Tool(name="right"), Tool(name="wrong"))


class _Caller:
    """Calls the right tool by chance, and more often when it is shown an example."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._skill, self._lift = self._rng.uniform(0.2, 0.6), self._rng.uniform(0, 0.4)
        self.gains: list[float] = []
        """The true gain on each task that was served, which is also each time that a tool ran."""

    async def rehearsal_model(self, messages: list[dict[str, Any]], tools: object = None) -> Reply:
        chance = self._skill + self._lift * (len(messages) > 1)
        return Reply(text="", tool_calls=(ToolCall(name="right" if self._rng.random() < chance else "wrong"),))

    async def __call__(self, task: Task, briefing: Briefing) -> Reply:
        self.gains.append(self._lift * bool(briefing.examples))
        return (await self.rehearsal_model(briefing.messages(task))).model_copy(update={"tools": _TOOLS})


async def interval(seed: int) -> Facts:
    """Odd seeds give the right call on every task. Even ones give it only on a failure, and else a thumbs-up."""
    agent, tasks = _Caller(seed), 100
    async with engine({"a": agent}, seed, policy=adaptive()) as evo:
        for number in range(tasks):
            episode = await evo.solve(f"task {number}", type="t")
            praised = seed % 2 == 0 and episode.attempts[0].tool_calls[0].name == "right"
            await rate(evo, episode, **({"score": 1} if praised else {"expected_calls": [{"name": "right"}]}))
        gain = evo.rehearsed_gain()
    assert gain is not None
    stated = gain.low is not None and gain.high is not None
    low, high = (gain.low or 0, gain.high or 0) if stated else (0, 0)
    covers = stated and low <= fmean(agent.gains) <= high
    return {"covers": covers, "width": high - low, "extra tool runs": len(agent.gains) - tasks}
