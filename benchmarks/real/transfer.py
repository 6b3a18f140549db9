"""Strong to weak: a pool of two, where only one agent's instructions hold the rules."""

import asyncio
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.real.work import Outcome, Work, rules_of
from coevo_plugins import Evolution, Reply, Seat
from coevo_plugins.streams import scoring
from coevo_plugins.streams.agents import ModelAgent
from coevo_plugins.streams.runner import run_stream


def taught_by_a_teammate(work: Work) -> Outcome:
    """The pool works on the first half. The weak agent then answers the second half alone, with no feedback."""
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_play(work, Path(folder) / "pool.db"))


async def _play(work: Work, store: Path) -> Outcome:
    items, model = work.items(), work.answering()
    told = " ".join(dict.fromkeys(item.comment for item in items if item.comment))

    def knowing(messages: list[dict[str, Any]]) -> Reply:
        system, *rest = messages
        return model([system | {"content": f"{told}\n\n{system['content']}"}, *rest])

    weak, strong = ModelAgent("weak", model, work.reflecting()), ModelAgent("strong", knowing, work.reflecting())
    strong.seats = [Seat(name="strong", description=told, hides_checks=True)]
    half, scorer = len(items) // 2, scoring.SCORERS[work.scorer]
    options: dict[str, Any] = {"store": store, "seed": work.seed, "model": work.writing()}
    pooled = await run_stream([weak, strong], items[:half], scorer, feedback=work.feedback, **options)
    if pooled.failures:
        raise RuntimeError(f"Learning failed, so the score would mislead: {pooled.failures[0]}")
    async with Evolution(weak, learning="off", **options) as alone:
        episodes = [await alone.solve(item.task()) for item in items[half:]]
        rules = rules_of(alone)
    scores = [work.score(item, episode.answer) for item, episode in zip(items[half:], episodes, strict=True)]
    served = sum((episode.usage for episode in episodes[1:]), episodes[0].usage)
    remarks = {"rules": rules, "pool": pooled.summary}
    return Outcome(scores=scores, skipped=half, serving=served, learning=pooled.summary["learning"], remarks=remarks)
