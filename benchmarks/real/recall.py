"""Recall on a labelled stream, with the real embedder and a simulated agent."""

import asyncio
import random
from pathlib import Path
from statistics import fmean
from typing import Any

from coevo_plugins import Briefing, Evolution, Policy, Task, as_text
from coevo_plugins.memory.embedder import resolve_embedder
from coevo_plugins.streams.reader import read_stream

_SETTLING = 300  # tasks after a change, within which the bound may be broken


def measure(stream: Path, accuracy: float, rated: float, renamed: float, bound: float, seed: int) -> dict[str, float]:
    """Figures for the second half. On a tool stream, the name of the right tool is the label."""
    items, rng = read_stream(stream), random.Random(seed)
    if seed:
        rng.shuffle(items)
    texts, half = [item.text for item in items], len(items) // 2
    labels = [item.expected_calls[0].name if item.expected_calls else as_text(item.expected) for item in items]
    names = sorted(set(labels))
    changed = set(rng.sample(names, round(renamed * len(names))))
    labels[half:] = [f"{label}_2" if label in changed else label for label in labels[half:]]
    said = [one if rng.random() < accuracy else rng.choice([n for n in names if n != one]) for one in labels]
    given = [label if rng.random() < rated else None for label in labels]
    episodes, calls = asyncio.run(_play(texts, said, given, bound, seed))
    recalled = [(at, answer != labels[at]) for at, (answer, was) in enumerate(episodes) if was and at >= half]
    figures = {
        "no model call, learning included": fmean(count == 0 for count in calls[half:]),
        "recalled": len(recalled) / (len(items) - half),
        "wrong, of those recalled": fmean([wrong for _, wrong in recalled] or [0]),
        "score": fmean(episodes[at][0] == labels[at] for at in range(half, len(items))),
        "the agent's score alone": fmean(said[at] == labels[at] for at in range(half, len(items))),
    }
    if changed:
        settled = half + _SETTLING
        for name, start, end in (("first", half, settled), ("next", settled, settled + _SETTLING)):
            part = [wrong for at, wrong in recalled if start <= at < end]
            figures[f"recalled, in the {name} {_SETTLING} tasks"] = len(part) / _SETTLING
            figures[f"wrong, in the {name} {_SETTLING} tasks"] = fmean(part or [0])
        figures[f"wrong, after the first {_SETTLING}"] = fmean([w for at, w in recalled if at >= settled] or [0])
    return figures


async def _play(
    texts: list[str], said: list[str], given: list[str | None], bound: float, seed: int
) -> tuple[list[tuple[Any, bool]], list[int]]:
    real = resolve_embedder(None)
    vectors = dict(zip(texts, real.embed(texts), strict=True))  # in one batch, which is several times faster
    calls = [0] * len(texts)

    def embedded(batch: list[str]) -> Any:
        return [vectors[text] if text in vectors else real.embed([text])[0] for text in batch]

    def agent(task: Task, briefing: Briefing) -> str:
        calls[at := int(task.key or 0)] += 1
        return said[at]

    policy, episodes = Policy(extends="frugal", settings={"recall": {"max_error": bound}}), []
    options: dict[str, Any] = {"learning": "manual", "embedder": embedded, "seed": seed, "repeatable": True}
    async with Evolution(agent, store=":memory:", policy=policy, **options) as evolution:
        for at, text in enumerate(texts):
            episode = await evolution.solve(text, key=at)
            episodes.append((episode.answer, episode.recalled))
            if given[at] is not None:
                await evolution.feedback(episode, expected=given[at])
            await evolution.settle()
        if failures := evolution.events("failure"):
            raise RuntimeError(f"Learning failed, so the score would mislead: {failures[0].reason}")
    return episodes, calls
