"""What becomes of lessons: on trial, between agents, and when the rule changes."""

import random
from statistics import fmean

from benchmarks.real.policies import Blind
from benchmarks.simulated.world import RIGHT, Facts, Reflective, Sorter, adaptive, engine, pool, rate, step
from coevo_plugins import Candidate, Draw, Episode, Insight, Pair, hookimpl
from coevo_plugins.gates import SequentialGate
from coevo_plugins.testing import ScriptedModel, SimulatedAgent

_RULE = "Convert every amount to euros before adding."
_BEFORE, _PAIRS, _LIMIT = 50, 12, 1500


class _Proposal:
    """Proposes one lesson, once there are past tasks to screen it on."""

    @hookimpl
    def coevo_propose_insights(self, episode: Episode) -> list[Insight]:
        return [Insight(text=_RULE, type="t")] if episode.number == _BEFORE else []


async def trial(seed: int, base: float, effect: float) -> Facts:
    """One lesson, from its proposal to the end of its trial. It is screened by replay, within the default budget."""
    agents, proposal = pool([base], seed, lessons={"euros": effect}), _Proposal()
    policy = adaptive("examples", "proof", "codream", "growth", plugins=[proposal])
    async with engine(agents, seed, policy=policy, repeatable=True) as evo:
        for number in range(_BEFORE):
            await step(evo, number, label=True)
        tasks = 0
        while (outcome := evo.events("verdict")[-1].data["outcome"]) == "continue" and tasks < _LIMIT:
            await step(evo, _BEFORE + (tasks := tasks + 1), label=True)
        calls = evo.usage()["learning"].calls
    return _fate(str(outcome), tasks, calls)


def bare_trial(seed: int, base: float, effect: float) -> Facts:
    """The same for the gate alone, with as many pairs as a screen may have."""
    rng, gate, seen = random.Random(seed), SequentialGate(), list[Pair | Draw]()
    candidate = Candidate.model_validate({"changes": [Insight(text=_RULE)], "reason": "a simulation"})
    verdict = gate.decide(candidate, seen)
    while verdict.outcome == "continue":
        before, after = float(rng.random() < base), float(rng.random() < base + effect)
        shown = rng.random() < verdict.chance
        if len(seen) < _PAIRS:
            seen.append(Pair(episode=len(seen), before=before, after=after))
        else:
            seen.append(Draw(episode=len(seen), chance=verdict.chance, shown=shown, score=after if shown else before))
        verdict = gate.decide(candidate, seen)
    return _fate(verdict.outcome, max(0, len(seen) - _PAIRS), 2 * min(len(seen), _PAIRS))


def _fate(outcome: str, tasks: int, calls: int) -> Facts:
    return {"accepted": outcome == "accept", "rejected": outcome == "reject", "live tasks": tasks, "calls": calls}


async def teaching(seed: int) -> Facts:
    """One agent of four knows the rule. Tasks are dealt at random, so that choosing it can't pass for teaching."""
    skills = {"knower": 0.9, "b": 0.3, "c": 0.3, "d": 0.3}
    agents = [
        Reflective(
            name,
            SimulatedAgent(skill, lessons={"euros": 0.9 - skill}, seed=f"{seed}/{name}"),
            ScriptedModel(default={"add": [_RULE if name == "knower" else f"Sort the rows by column {name} first."]}),
        )
        for name, skill in skills.items()
    ]
    async with engine(agents, seed, policy=adaptive("escalation", plugins=[Blind()])) as evo:
        episodes = [await step(evo, number, label=True) for number in range(200)]
        proven = any(one.text == _RULE and one.status == "proven" for one in evo.insights("lesson"))
    score = fmean(episode.answer == RIGHT for episode in episodes[100:])
    # Examples do nothing for these agents, so example retrieval scores their mean skill.
    return {"score": score, "lead over example retrieval": score - fmean(skills.values()), "proven": proven}


async def reversal(seed: int) -> Facts:
    """Two topics swap bins after 120 tasks. The model writes the rule for apples as the latest correction has it."""
    rng, agent, topics = random.Random(seed), Sorter(seed), Sorter.TOPICS[:3]
    bins = dict(zip(topics, Sorter.BINS, strict=False))
    corrected = dict(bins)
    model = ScriptedModel(default=lambda messages: {"add": [f"Always put apples in the {corrected['apples']} bin."]})
    scores, stale = [], []
    async with engine({"sorter": agent}, seed, model=model) as evo:
        for number in range(280):
            if number == 120:
                old = {one.id for one in evo.insights() if not one.text.startswith("candles")}
                had_lesson = bool(evo.insights("lesson"))
                bins |= {"apples": bins["bolts"], "bolts": bins["apples"]}
            episode = await evo.solve(Sorter.task(topic := rng.choice(topics), number), type="t")
            scores.append(episode.answer == bins[topic])
            stale.append(number >= 120 and any(one.id in old for one in agent.briefing.insights))
            corrected[topic] = bins[topic]
            await rate(evo, episode, expected=bins[topic])
    return {
        "score before": fmean(scores[80:120]),
        "score just after": fmean(scores[120:140]),
        "score at the end": fmean(scores[-40:]),
        "had a lesson": had_lesson,
        "old insights no longer shown": not any(stale[-40:]),
    }
