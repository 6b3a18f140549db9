"""The library's own arms, run as `coevo run` runs them."""

import asyncio
from typing import Any

from benchmarks.real.work import Outcome, Work, rules_of
from coevo_plugins import Context, Evolution, Policy, Profile, hookimpl
from coevo_plugins.records.savings import shortcuts_taken
from coevo_plugins.streams import scoring
from coevo_plugins.streams.agents import ModelAgent
from coevo_plugins.streams.runner import run_stream


class Blind:
    name = "selector"

    @hookimpl
    def coevo_select_team(self, ctx: Context, candidates: list[Profile]) -> list[Profile]:
        return [ctx.rng.choice(candidates)]


BLIND = Policy(extends="adaptive", plugins=(Blind(),), without=("escalation",))


def frugal(work: Work) -> Outcome:
    settings = {"recall": {"max_error": work.max_error}}
    return evolved(work, Policy.model_validate({"extends": "frugal", "settings": settings, "prices": work.prices}))


def evolved(work: Work, policy: str | Policy) -> Outcome:
    agents = [ModelAgent(name, work.answering(name), work.reflecting(name)) for name in work.models]
    feedback: dict[str, Any] = {"feedback": work.feedback, "feedback_rate": work.feedback_rate}
    rules: list[str] = []
    saved: list[str] = []

    def finished(evolution: Evolution) -> None:
        rules.extend(rules_of(evolution))
        if savings := evolution.status().savings:
            saved.extend([str(savings), *shortcuts_taken(savings)])

    feedback |= {"model": work.writing(), "finished": finished}
    scorer = scoring.SCORERS[work.scorer]
    result = asyncio.run(
        run_stream(agents, work.items(), scorer, store=":memory:", policy=policy, seed=work.seed, **feedback)
    )
    facts = result.summary | {"rules": rules, "saved": saved}
    if facts["failures"]:
        raise RuntimeError(f"Learning failed, so the score would mislead: {result.failures[0]}")
    if rounds := [one.data["tacomas"] for one in result.episodes if "tacomas" in one.data]:
        facts |= {"rounds": [[(r.get("quality"), r.get("edit"), r["stop"]) for r in own] for own in rounds]}
    return Outcome(scores=result.scores, serving=facts["serving"], learning=facts["learning"], remarks=facts)
