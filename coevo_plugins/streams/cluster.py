"""Spreading a stream over Ray workers that share one store."""

import asyncio
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.records.base import explain
from coevo_plugins.records.errors import CoevoError, SetupError
from coevo_plugins.streams.reader import Item
from coevo_plugins.streams.runner import Player, Result

Make = Callable[..., Player]
"""Called in each worker, since agents hold clients that can't be sent."""

_RESTARTS = 3


class _Worker:
    def __init__(self, make: Make, folder: str) -> None:
        sys.path.insert(0, folder)  # for --agent
        self._make = make
        self._player: Player | None = None

    def ready(self) -> None:
        """Not in the constructor, whose errors Ray reports only as a death."""
        self._player = self._player or self._make(learning="background")

    def play(self, item: Item) -> float:
        self.ready()
        assert self._player is not None
        return run_sync(self._player.play(item))

    def close(self) -> None:
        if self._player is not None:
            self._player.evolution.settle_sync()
            self._player.evolution.close()


def run_on_ray(
    make: Make, items: Sequence[Item], address: str, workers: int | None, progress: Callable[[Sequence[float]], None]
) -> Result:
    """A task whose worker dies is given out again. Its key in the store keeps it from being counted twice."""
    player = make(learning="manual")
    with player.evolution as evolution:
        if evolution.store == ":memory:":
            raise SetupError("Ray workers can't share a store in memory. Give --store a PostgreSQL URL or a file.")
        resumed = len(player.served())
        ray = _connect(address)
        try:
            if "://" not in evolution.store and sum(node["Alive"] for node in ray.nodes()) > 1:
                raise SetupError("This cluster has several machines, which can't share a SQLite file. Use PostgreSQL.")
            count = min(workers or max(1, int(ray.cluster_resources().get("CPU", 1))), len(items))
            # They mostly wait for a model, so they reserve no core, and are placed whatever else is running.
            kind = ray.remote(
                num_cpus=0, scheduling_strategy="SPREAD", max_restarts=_RESTARTS, max_task_retries=_RESTARTS
            )
            scores = _deal(ray, [kind(_Worker).remote(make, os.getcwd()) for _ in range(count)], items, progress)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        finally:
            ray.shutdown()
        return asyncio.run(player.result(scores, resumed))


def _connect(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise SetupError("--ray needs the extra [ray] of coevo-plugins.") from None
    try:
        ray.init(address=address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise SetupError(f"Can't reach a Ray cluster at {address}: {explain(error)}") from None
    return ray


def _deal(
    ray: Any, actors: list[Any], items: Sequence[Item], progress: Callable[[Sequence[float]], None]
) -> list[float]:
    waiting, idle, scores = deque(items), list[Any](), dict[str, float]()
    running: dict[Any, tuple[Any, Item | None]] = {actor.ready.remote(): (actor, None) for actor in actors}
    while len(scores) < len(items):
        while waiting and idle:
            actor, next_item = idle.pop(), waiting.popleft()
            running[actor.play.remote(next_item)] = (actor, next_item)
        if not running:
            raise CoevoError("Every Ray worker has been lost. Finished tasks are saved: the same command resumes.")
        (done,), _ = ray.wait(list(running))
        actor, item = running.pop(done)
        try:
            score = ray.get(done)
        except ray.exceptions.RayActorError:
            waiting.extendleft([item] if item else [])
            continue
        idle.append(actor)
        if item:
            scores[item.key] = score
            progress(list(scores.values()))
    ray.wait([actor.close.remote() for actor in idle], num_returns=len(idle))
    return [scores[item.key] for item in items]
