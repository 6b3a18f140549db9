"""The experimental policies against the default one, with the same models, labels and budget."""

import asyncio
import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from coevo_plugins import Budget, Policy
from coevo_plugins.streams.reader import Item
from coevo_plugins.streams.runner import FeedbackKind, Player
from coevo_plugins.streams.scoring import SCORERS

_ROUNDS = 1000  # the budget ends practice
_NEAR = 0.1  # of the spare tasks, by length, around the place that the knob points to


class Parts(NamedTuple):
    """A stream, cut in this order."""

    labelled: Sequence[Item]
    unrated: Sequence[Item]
    spare: Sequence[Item]
    test: Sequence[Item]


def cut(items: Sequence[Item], labelled: int, unrated: int, tested: int) -> Parts:
    if (served := labelled + unrated) + tested > len(items):
        raise ValueError(f"The stream has {len(items)} tasks, too few to serve {served} and test on {tested} others.")
    return Parts(items[:labelled], items[labelled:served], items[served:-tested], items[-tested:])


def policy_for(name: str, spare: Sequence[Item], extra_calls: float) -> Policy:
    """A judge scores all that the budget allows. `world` draws spare tasks, and its knob is their length."""
    by_length = sorted(spare, key=lambda item: len(item.text))

    def generator(rng: random.Random, length: float) -> tuple[str, Any]:
        place = min(1.0, max(0.0, length + rng.uniform(-_NEAR, _NEAR)))
        item = by_length[round(place * (len(by_length) - 1))]
        return item.text, item.expected

    world = {"generator": generator, "knobs": {"length": (_NEAR, 1 - _NEAR)}}
    unchecked = {"agreement": 0}  # or a weak judge would end practice before it began
    own = {"judge": {"share": 1}, "rqgm": {"share": 1}, "mae": unchecked, "challenger": unchecked, "world": world}
    plugin = "mae" if name == "curriculum" else name
    settings = {plugin: own[plugin]} if plugin in own else {}
    fields = {"name": name, "extends": name, "settings": settings, "model_seconds": 3600}
    return Policy.model_validate({**fields, "budget": Budget(extra_calls=extra_calls)})


def measure(agent: Any, parts: Parts, calls: int | None, **options: Any) -> dict[str, float]:
    """Serve, practise if the policy can, and then score the test with learning frozen. `calls` goes to practice."""
    return asyncio.run(_play(agent, parts, calls, **{"store": ":memory:", **options}))


async def _play(agent: Any, parts: Parts, calls: int | None, **options: Any) -> dict[str, float]:
    exact = SCORERS["exact"]
    # The scorer is given only the labelled tasks, so no other label can reach learning.
    player = Player(agent, parts.labelled, exact, feedback=FeedbackKind.expected, learning="manual", **options)
    async with player.evolution as evolution:
        for item in parts.labelled:
            await player.play(item)
            await evolution.settle()
        for item in parts.unrated:
            await evolution.solve(item.task())
            await evolution.settle()
        if any(hasattr(plugin, "coevo_practice") for plugin in evolution.policy.plugins):
            await evolution.practice(rounds=_ROUNDS, calls=calls)
        if failures := evolution.events("failure"):
            raise RuntimeError(f"Learning failed, so the score would mislead: {failures[0].reason}")
        status = evolution.status()
        judged = [one for one in evolution.insights() if one.kind == "example" and one.origin.judge]
        evolution.freeze()
        scores = [exact(item, (await evolution.solve(item.task())).answer) or 0 for item in parts.test]
    return {
        "score": fmean(scores),
        "calls before the test": sum(one.calls for one in status.usage.values()),
        "examples from a judge or practice": len(judged),
    }
