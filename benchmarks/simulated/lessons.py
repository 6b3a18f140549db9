"""What becomes of lessons: on trial, between agents, and when the rule changes."""

import random
from statistics import fmean

from benchmarks.real.policies import Blind
from benchmarks.simulated.world import RIGHT, Facts, Reflective, Sorter, adaptive, engine, pool, rate, step
from coevo_plugins import Evidence, Insight, hookimpl
from coevo_plugins.policies.rules.trials import Trials
from coevo_plugins.testing import ScriptedModel, SimulatedAgent

_RULE = "Convert every amount to euros before adding."
_BASE, _WITHIN = 0.6, 300


class _Proposal:
    """Proposes one lesson, once."""

    def __init__(self) -> None:
        self._pending = [Insight(text=_RULE, type="t")]

    @hookimpl
    def coevo_propose_insights(self) -> list[Insight]:
        pending, self._pending = self._pending, []
        return pending


async def trial(seed: int, effect: float) -> Facts:
    """The agent isn't repeatable, so no replay screens the lesson, and the trial decides alone."""
    agents = pool([_BASE], seed, lessons={"euros": effect})
    async with engine(agents, seed, policy=adaptive("examples", plugins=[_Proposal()])) as evo:
        await step(evo, 0)
        for tasks in range(1, Trials().limit + 1):
            await step(evo, tasks)
            if (status := evo.insights(retired=True)[0].status) != "trial":
                break
    return _fate(status, tasks)


def bare_trial(seed: int, effect: float) -> Facts:
    rng, rule, rows, since = random.Random(seed), Trials(), [], 0
    for tasks in range(1, rule.limit + 1):
        shown = rng.random() < rule.share
        rows.append((tasks, rule.share, shown, float(rng.random() < _BASE + effect * shown)))
        evidence = Evidence.model_construct(trial=tuple(rows), since=since)
        verdict = rule.verdict(Insight(id="", text="", status="trial", evidence=evidence))
        if verdict and verdict[0] != "trial":
            return _fate(verdict[0], tasks)
        if verdict:
            rows, since = [], tasks
    return _fate("trial", tasks)


def _fate(status: str, tasks: int) -> Facts:
    """A trial ends at its first verdict, and a retired lesson is never proven."""
    facts: Facts = {"tasks": tasks}
    for fate in ("proven", "retired"):
        facts |= {fate: status == fate, f"{fate} within {_WITHIN}": status == fate and tasks <= _WITHIN}
    return facts


async def teaching(seed: int) -> Facts:
    """One agent of four knows the rule. Tasks are dealt at random, so that choosing it can't pass for teaching."""
    skills = {"knower": 0.9, "b": 0.3, "c": 0.3, "d": 0.3}
    agents = [
        Reflective(
            name,
            SimulatedAgent(skill, lessons={"euros": 0.9 - skill}, seed=f"{seed}/{name}"),
            ScriptedModel(default={"lesson": _RULE if name == "knower" else f"Sort the rows by column {name} first."}),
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
    model = ScriptedModel(default=lambda messages: {"lesson": f"Always put apples in the {corrected['apples']} bin."})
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
