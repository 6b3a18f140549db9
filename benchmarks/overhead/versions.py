"""Serving time against another checkout of the library. Each has a process, and they take turns task by task."""

import asyncio
import json
import logging
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

_WAYS = ("a function", "an AutoGen agent that calls a tool")


def measure(other: Path, corpus: Path, folder: Path, size: int, tasks: int) -> dict[str, float]:
    """The ratio of this checkout's median time to the other's, for each kind of agent."""
    from benchmarks.overhead.checkouts import side_by_side  # which the other checkout may lack

    seconds: dict[tuple[str, int], list[float]] = {(way, at): [] for way in _WAYS for at in (0, 1)}
    with side_by_side(__file__, other, lambda at: (corpus, folder / f"{at}.db", size)) as ask:
        for number in range(2 * tasks):
            for at in (0, 1) if number % 4 < 2 else (1, 0):
                way = _WAYS[number % 2]
                seconds[way, at].append(ask(at, [way, number]))
    typical = {key: median(own[len(own) // 10 :]) for key, own in seconds.items()}
    return {
        **{f"{way}, the other checkout, ms": 1000 * typical[way, 1] for way in _WAYS},
        **{f"{way}, this checkout / the other": typical[way, 0] / typical[way, 1] for way in _WAYS},
    }


async def _serve(corpus: str, store: str, size: int) -> None:
    """Runs under either checkout, so it uses only what the first release has."""
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core import FunctionCall
    from autogen_core.models import CreateResult, ModelInfo, RequestUsage
    from autogen_ext.models.replay import ReplayChatCompletionClient

    from benchmarks.overhead.serving import clerk, fill
    from coevo_autogen import coevolve
    from coevo_plugins import Evolution

    logging.disable(logging.WARNING)  # the replay client warns on every call

    async def look_up(order: str) -> str:
        return f"The order {order} was sent on Monday. " * 20

    with np.load(corpus) as kept:
        texts = kept["texts"].tolist()
        await asyncio.to_thread(fill, Path(store), texts[:size], kept["vectors"][:size])
    call = [FunctionCall(id="1", name="look_up", arguments='{"order": "A1"}')]
    asks = CreateResult(finish_reason="function_calls", content=call, usage=RequestUsage(0, 0), cached=False)
    info = ModelInfo(vision=False, function_calling=True, json_output=False, family="unknown", structured_output=False)
    client = ReplayChatCompletionClient([asks, "It was sent."] * len(texts), model_info=info)
    async with Evolution(clerk, store=store) as evolution:
        agent = coevolve(AssistantAgent("desk", client, tools=[look_up], reflect_on_tool_use=True), evolution=evolution)
        while line := await asyncio.to_thread(sys.stdin.readline):
            way, number = json.loads(line)
            await agent.reset()
            text, started = texts[size + number], time.perf_counter()
            await (evolution.solve(text) if way == _WAYS[0] else agent.run(task=text))
            print(time.perf_counter() - started, flush=True)
        if failures := evolution.events("failure"):
            raise RuntimeError(failures[0].reason)


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], sys.argv[2], int(sys.argv[3])))
