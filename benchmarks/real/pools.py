"""Choosing and combining in a pool whose members give real models' recorded replies."""

import asyncio
import gzip
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from coevo_plugins import Briefing, Budget, Evolution, Policy, Reply, Task, Usage
from coevo_plugins.memory.embedder import Encoder, resolve_embedder

Row = dict[str, Any]

# Dollars for a million tokens, in and out, by a part of the model's name. The first that matches counts.
_PRICES = {
    "4o-mini": (0.15, 0.6),
    "flash": (0.075, 0.3),
    "haiku": (0.8, 4.0),
    "Mistral-Large": (2.0, 6.0),
    "gpt-4o": (2.5, 10.0),
    "sonnet": (3.0, 15.0),
}
_LETTER = re.compile(r"\(([A-J])\)")


def read(path: Path) -> list[Row]:
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def embedded(rows: Sequence[Row], cache: Path) -> Encoder:
    """The real embedder, with the tasks' vectors made in one batch and kept on disk."""
    texts = [Task(text=row["text"]).topic for row in rows]
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        np.save(cache, resolve_embedder(None).embed(texts))
    vectors, real = dict(zip(texts, np.load(cache), strict=True)), resolve_embedder(None)

    def recorded(batch: list[str]) -> Any:
        return [vectors[text] if text in vectors else real.embed([text])[0] for text in batch]

    return recorded


def measure(
    rows: Sequence[Row], embedder: Encoder, policy: str, verified: bool, extra_calls: float | None, seed: int
) -> dict[str, float]:
    """Figures for the second half. A character counts as a token, and the verifier is the answer key."""
    names, half = list(rows[0]["replies"]), len(rows) // 2
    prices = {name: price for name in names for part, price in reversed(_PRICES.items()) if part in name}
    budget = {} if extra_calls is None else {"budget": Budget(extra_calls=extra_calls)}
    # A recorded member ignores its briefing, and can't be recalled for another task.
    without = ("examples", "proof", *["recall"] * (policy == "frugal"))
    chosen = Policy.model_validate({"extends": policy, "prices": prices, "without": without, **budget})
    scores, asked = asyncio.run(_play(rows, verified, policy=chosen, embedder=embedder, seed=seed))
    best = max(names, key=lambda name: sum(row["scores"][name] for row in rows[half:]))
    figures = {
        "score": fmean(scores[half:]),
        "the best member's": fmean(row["scores"][best] for row in rows[half:]),
        "calls": fmean(map(len, asked[half:])),
    }
    if prices:
        spent = (chosen.cost(name, _usage(row, name)) for row, own in zip(rows, asked, strict=True) for name in own)
        late = list(spent)[sum(map(len, asked[:half])) :]
        alone = (chosen.cost(best, _usage(row, best)) for row in rows[half:])
        figures["cost, relative to the best member's"] = sum(filter(None, late)) / sum(filter(None, alone))
    return figures


async def _play(rows: Sequence[Row], verified: bool, **options: Any) -> tuple[list[float], list[list[str]]]:
    asked: list[list[str]] = [[] for _ in rows]

    def member(name: str) -> Any:
        async def answer(task: Task, briefing: Briefing) -> Reply:
            asked[at := int(task.key or 0)].append(name)
            return Reply(text=rows[at]["replies"][name], usage=_usage(rows[at], name))

        return answer

    def score(task: Task, answer: Any, expected: Any = None) -> float:
        row = rows[int(task.key or 0)]
        same = (name for name, reply in row["replies"].items() if reply.strip() == str(answer).strip())
        return float(row["scores"].get(next(same, ""), 0))

    lettered = all(len(row["expected"]) == 1 for row in rows)
    options |= {"verifier" if verified else "scorer": score, "extract": _last_letter if lettered else None}
    scores, members = [], {name: member(name) for name in rows[0]["replies"]}
    async with Evolution(members, store=":memory:", learning="manual", repeatable=True, **options) as evolution:
        for at, row in enumerate(rows):
            episode = await evolution.solve(row["text"], type=row["type"], key=at)
            scores.append(score(episode.task, episode.answer))
            if not verified:
                await evolution.feedback(episode, expected=row["expected"])
            await evolution.settle()
        if failures := evolution.events("failure"):
            raise RuntimeError(f"Learning failed, so the score would mislead: {failures[0].reason}")
    return scores, asked


def _usage(row: Mapping[str, Any], name: str) -> Usage:
    return Usage(calls=1, prompt_tokens=len(row["text"]), completion_tokens=len(row["replies"][name]))


def _last_letter(reply: str) -> str | None:
    return next(reversed(_LETTER.findall(reply)), None)
