"""A real `SelectorGroupChat`, whose selector is the model and whose members are scripted."""

import asyncio
import json
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.real.replies import CachedModel
from coevo_plugins import Reply, Usage


class Told(StrEnum):
    unwrapped = "unwrapped"
    speaker = "speaker"
    thumbs = "thumbs"


def measure(stream: Path, selector: CachedModel, told: Told, limit: int | None, **options: Any) -> dict[str, float]:
    """Figures for the second half, which is all that the unwrapped team is asked."""
    rows = [json.loads(line) for line in stream.read_text().splitlines() if line.strip()][:limit]
    late = len(rows) - len(rows) // 2
    asked = rows[-late:] if told == Told.unwrapped else rows
    right = asyncio.run(_play(asked, selector, told, options))
    calls = sum(one.used.calls for one in (selector, options.get("model")) if one)
    return {"right speaker": fmean(right[-late:]), "model calls a task": calls / len(asked)}


async def _play(rows: Sequence[dict[str, Any]], model: CachedModel, told: Told, options: dict[str, Any]) -> list[bool]:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import SelectorGroupChat

    from coevo_autogen import coevolve
    from coevo_autogen.demo import as_client

    scripted = as_client(lambda messages: Reply(text="I will see to it.", usage=Usage()))
    members: list[Any] = [
        AssistantAgent(name, scripted, description=about) for name, about in rows[0]["speakers"].items()
    ]
    team: Any = SelectorGroupChat(members, as_client(model), max_turns=1)
    if told != Told.unwrapped:
        team = coevolve(team, store=":memory:", learning="manual", **options)
    right = []
    for row in rows:
        result = await team.run(task=row["text"])
        right.append(result.messages[-1].source == row["expected"])
        if told != Told.unwrapped:
            await team.feedback(
                result, **{"speaker": row["expected"]} if told == Told.speaker else {"score": right[-1]}
            )
            await team.evolution.settle()
        await team.reset()
    if told != Told.unwrapped:
        await team.evolution.aclose()
    return right
