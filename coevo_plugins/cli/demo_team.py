"""`coevo demo --scenario team`: an office's three desks, and a selector that doesn't know who does what."""

import asyncio
import importlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import JsonValue

from coevo_plugins.cli.terminal import plain, progress, warn
from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.records.errors import SetupError
from coevo_plugins.report import write_report
from coevo_plugins.streams.agents import load_model
from coevo_plugins.streams.reader import Item

_DESKS = {"expenses": "north", "mail": "east", "helpdesk": "west"}


class Result(NamedTuple):
    routed: bool
    answered: bool


def run(
    items: Sequence[Item],
    scorer: Callable[[Item, JsonValue], float],
    model: str,
    base_url: str | None,
    store: str,
    output: Path,
    to_json: bool,
) -> None:
    try:
        build = importlib.import_module("coevo_autogen.demo").build_desks
    except ImportError as error:
        raise SetupError(str(error)) from error
    late = items[len(items) // 2 :]
    warn(f"{len(items)} tasks on {model}, first frozen and then evolving. Models are downloaded on first use.")
    prompts = dict.fromkeys(_DESKS.values(), "") | {_DESKS[item.type or ""]: item.instructions for item in items}
    team = build(load_model(model, base_url, max_tokens=12), prompts)
    writer = load_model(model, base_url, max_tokens=64)
    with Evolution(team, store=":memory:", policy="none", learning="manual") as evolution:
        frozen = asyncio.run(_work(evolution, late, scorer, "frozen"))
    with Evolution(team, store=store, model=writer, learning="manual") as evolution:
        evolved = asyncio.run(_work(evolution, items, scorer, "evolved"))[-len(late) :]
        write_report(evolution, output)
        health = evolution.status()
    scores = {"frozen": _means(frozen), "evolved": _means(evolved)}
    if to_json:
        print(json.dumps(scores | {"report": str(output)}))
        return
    lines = [f"In the last {len(late)} tasks:"]
    lines += [
        f"  {what:<13} {scores['frozen'][name]:.2f} frozen, {scores['evolved'][name]:.2f} evolved"
        for name, what in (("routed", "right desk"), ("answered", "right answer"))
    ]
    lines += ["Who gets the work:", *(f"  {one.type}: {one}" for one in health.work)]
    calls = sum(one.calls for one in health.usage.values())
    print(plain("\n".join([*lines, f"It took {calls} model calls. The report is in {output}."])))


async def _work(
    evolution: Evolution, items: Sequence[Item], scorer: Callable[[Item, JsonValue], float], label: str
) -> list[Result]:
    """Staff say whose task it was. They correct the answer only if that desk gave it."""
    results = list[Result]()
    with progress(label, len(items)) as show:
        for item in items:
            episode, desk = await evolution.solve(item.text, type="office"), _DESKS[item.type or ""]
            routed = episode.workers == [desk]
            results.append(Result(routed, routed and scorer(item, episode.answer) == 1))
            told: dict[str, Any] = {"expected": item.expected, "score": results[-1].answered} if routed else {}
            await evolution.feedback(episode, speaker=desk, **told)
            await evolution.settle()
            show([float(one.answered) for one in results])
    return results


def _means(results: Sequence[Result]) -> dict[str, float]:
    return {name: round(fmean(getattr(one, name) for one in results), 4) for name in Result._fields}
