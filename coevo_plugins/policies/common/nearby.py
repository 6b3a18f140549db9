"""How each agent did on the past tasks that are nearest to a new one."""

from collections.abc import Collection, Mapping
from math import copysign, sqrt
from typing import NamedTuple

from coevo_plugins import AddInsight, Context, DataKey, Episode, Insight, ModelError, Task

_NEAREST = 8  # for each agent
_SIGNATURE = "outcome"
_CHANCE = 1.2  # standard errors that are put down to luck
_PRIOR_WEIGHT = 1.0  # in tasks
_LEAST_VARIANCE = 0.1


class Result(NamedTuple):
    agent: str
    score: float
    cosine: float


def note_of(episode: Episode, scores: Mapping[str, float]) -> list[AddInsight]:
    """A note that keeps agents' scores beside their task. Only the numbers are ever used."""
    anonymous = episode.from_customer and episode.task.scope is None
    if not scores or anonymous or not episode.task.topic.strip():
        return []
    about = {"text": episode.task.topic, "type": episode.task.type, "signature": _SIGNATURE, "holders": tuple(scores)}
    note = Insight.model_validate({"kind": "note", "data": {DataKey.SCORES: dict(scores)}, **about})
    return [AddInsight(insight=note, reason="who did how well is kept for similar tasks")]


async def results(ctx: Context, task: Task, agents: Collection[str]) -> list[Result]:
    """Each agent's own nearest, so that one which is seldom chosen isn't crowded out. None without the embedder."""
    found, types = [], None if task.discovered else [task.type]
    try:
        for agent in agents:
            wanted = {"limit": _NEAREST, "holders": [agent], "signature": _SIGNATURE, "types": types}
            for note, cosine in await ctx.search(task.topic, kind="note", **wanted):  # type: ignore[arg-type]
                if isinstance(scores := note.data[DataKey.SCORES], dict) and agent in scores:
                    found.append(Result(agent, float(str(scores[agent])), cosine))
    except ModelError:
        return []
    return found


async def shifts(ctx: Context, task: Task, usual: Mapping[str, float]) -> dict[str, float]:
    """By agent, how far its scores on the nearest tasks are from its usual one, as far as luck can't explain that."""
    near = await results(ctx, task, usual)
    top = max((one.cosine for one in near), default=0)
    found = dict.fromkeys(usual, 0.0)
    for agent, mean in usual.items() if top > 0 else ():
        own = [((max(one.cosine, 0) / top) ** 2, one.score) for one in near if one.agent == agent]
        excess = sum(weight * (score - mean) for weight, score in own)
        luck = _CHANCE * sqrt(sum(weight**2 for weight, _ in own) * max(mean * (1 - mean), _LEAST_VARIANCE))
        found[agent] = copysign(max(0, abs(excess) - luck), excess) / (sum(weight for weight, _ in own) + _PRIOR_WEIGHT)
    return found
