"""The situations by name, with their targets, and running one over many seeds."""

import asyncio
import inspect
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.simulated import gains, graphs, lessons, selection
from benchmarks.simulated.world import Facts


class Situation(NamedTuple):
    engine: Callable[[int], Any]
    bare: Callable[[int], Facts] | None
    at_least: Facts
    under: Facts = {}  # noqa: RUF012


def _trial(effect: float, at_least: Facts, under: Facts) -> Situation:
    return Situation(partial(lessons.trial, effect=effect), partial(lessons.bare_trial, effect=effect), at_least, under)


SITUATIONS = {
    "selector-world": Situation(selection.selector_world, None, {"score": 0.85}),
    "identical-agents": Situation(selection.identical, selection.bare_identical, {"no claim": 0.95}),
    "best-agent-falls": Situation(selection.drift, selection.bare_drift, {"moved": 0.9}),
    "harmful-lesson": _trial(-0.2, {"retired within 300": 0.9}, {}),
    "helpful-lesson": _trial(0.2, {"proven within 300": 0.7}, {"retired": 0.05}),
    "useless-lesson": _trial(0.0, {}, {"proven": 0.1}),
    "one-knows-a-rule": Situation(lessons.teaching, None, {"lead over example retrieval": 0.2}),
    "rule-reversed": Situation(lessons.reversal, None, {"old insights no longer shown": 0.9, "score at the end": 0.9}),
    "wrong-feedback": Situation(gains.wrong_feedback, None, {"share kept": 0.8}),
    "interval": Situation(gains.interval, gains.bare_interval, {"covers": 0.9}),
    "tacomas-loops": Situation(graphs.loops, None, {"lead of both over the best other": 0.1}),
    "skewed-thumbs": Situation(selection.thumbs, None, {"beats frozen": 0.9, "says that it can't correct": 1}),
}


def run(play: Callable[[int], Any], seeds: int, journal: Path | None = None) -> Facts:
    """The mean of each fact. Seeds that are in the journal are not run again."""
    done = [json.loads(line) for line in journal.read_text().splitlines()] if journal and journal.exists() else []
    for seed in range(len(done), seeds):
        facts = play(seed)
        done.append(asyncio.run(facts) if inspect.iscoroutine(facts) else facts)
        if journal:
            journal.parent.mkdir(parents=True, exist_ok=True)
            with journal.open("a") as file:
                file.write(json.dumps(done[-1]) + "\n")
    return {name: fmean(facts[name] for facts in done[:seeds]) for name in done[0]}


def missed(situation: Situation, facts: Facts) -> list[str]:
    low = [name for name, target in situation.at_least.items() if facts[name] < target]
    return low + [name for name, target in situation.under.items() if facts[name] >= target]
