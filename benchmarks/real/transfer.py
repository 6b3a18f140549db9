"""What a weak agent gains from a teammate's rules, or from a lesson that its team wrote."""

import asyncio
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.real.work import Outcome, Work, rules_of
from coevo_plugins import Budget, Evolution, Policy, Profile, Reply, Seat, Usage, hookimpl
from coevo_plugins.policies.papers.evochamber.codream import WEAKEST
from coevo_plugins.streams import scoring
from coevo_plugins.streams.agents import ModelAgent
from coevo_plugins.streams.runner import Player, run_stream


def taught_by_a_teammate(work: Work) -> Outcome:
    """Only one of two agents has the rules. They work on the first half, and the other answers the second alone."""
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


def one_codream_lesson(work: Work) -> Outcome:
    """EVOCHAMBER works until a lesson passes its test. The profile that failed then answers the second half alone."""
    return asyncio.run(_dream(work))


class _Alone:
    profile: str | None = None

    @hookimpl(tryfirst=True)
    def coevo_select_team(self, candidates: list[Profile]) -> list[Profile] | None:
        return [one for one in candidates if one.id == self.profile] or None


async def _dream(work: Work) -> Outcome:
    items, model, alone = work.items(), work.answering(), _Alone()
    half, agent = len(items) // 2, ModelAgent("agent", model, work.reflecting(), sampling=model.sampling)
    policy = Policy(
        extends="evochamber",
        plugins=(alone,),
        without=("examples", "experience", "leadlearn", "fork", "genesis", "specialize", "merge", "prune", "proof"),
        budget=Budget(extra_calls=20),
        model_seconds=3600,
    )
    options: dict[str, Any] = {"store": ":memory:", "policy": policy, "model": work.writing(), "learning": "manual"}
    player = Player(agent, items[:half], scoring.SCORERS[work.scorer], feedback=work.feedback, **options)
    async with player.evolution as evolution:
        for item in items[:half]:
            await player.play(item)
            await evolution.settle()
            if lessons := [one for one in evolution.insights() if WEAKEST in one.data]:
                alone.profile = str(lessons[0].data[WEAKEST])
                break
        remarks = {"rules": rules_of(evolution), "verdicts": [one.reason for one in evolution.events("verdict")]}
        evolution.freeze()
        learning, episodes = model.used, [await evolution.solve(item.task()) for item in items[half:]]
    scores = [work.score(item, episode.answer) for item, episode in zip(items[half:], episodes, strict=True)]
    served = sum((episode.usage for episode in episodes), Usage())
    return Outcome(scores=scores, skipped=half, serving=served, learning=learning, remarks=remarks)
