"""How a team is doing: its learning curve, who is good at what, who taught whom, and the cost."""

from collections import Counter
from functools import partial
from typing import Any

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.oversight.api import read_store
from coevo_plugins.engine.oversight.gain import ENOUGH
from coevo_plugins.records.describing import teacher_of
from coevo_plugins.records.gain import CONTROL
from coevo_plugins.records.insight import PERSON, Insight
from coevo_plugins.records.profile import agent_of
from coevo_plugins.records.savings import Savings
from coevo_plugins.report import drawing, names
from coevo_plugins.store import costs, history, summary
from coevo_plugins.store.database import Transaction

_TYPES, _SAMPLES = 24, 40


def facts(evolution: Evolution, insights: list[Insight], last: int | None = None) -> dict[str, Any]:
    """For the templates' `summary`, `team` and `cost`. With `last`, from that many of the latest tasks."""
    skills, health, busiest = (
        [one for one in evolution.skills() if one.count],
        evolution.status(last=last),
        Counter[str](),
    )
    for skill in skills:
        busiest[skill.type] += skill.count
    types = [type for type, _ in busiest.most_common(_TYPES)]
    return read_store(evolution, partial(_charts, types=types, savings=health.savings), last) | {
        "health": health,
        "enough_controls": ENOUGH,
        "types": types,
        "more_types": len(busiest) - len(types),
        "profiles": evolution.profiles(retired=True),
        "skills": {(skill.profile, skill.type): skill for skill in skills},
        "teaching": _teaching(insights),
    }


def _charts(tx: Transaction, types: list[str], savings: Savings | None) -> dict[str, Any]:
    scores, ends = summary.scores(tx), (tx.horizon, max(history.last_number(tx), 1))
    held = [(number, score) for number, score, variant in scores if variant == CONTROL]
    served = [(number, score) for number, score, variant in scores if variant != CONTROL]
    series = {
        "served": served,
        "controls": sorted(held + summary.control_scores(tx)),
        "judged": summary.judged_scores(tx),
    }
    chart: dict[str, Any] = {"width": drawing.WIDTH, "height": drawing.HEIGHT, "first": ends[0], "last": ends[1]}
    chart |= {name: drawing.curve(points, *ends) for name, points in series.items()}
    return {"chart": chart, "costs": savings and _costs(tx, savings, *ends), "names": _names(tx, types)}


def _costs(tx: Transaction, savings: Savings, first: int, last: int) -> dict[str, Any]:
    spent = costs.by_task(tx, unit := "calls" if savings.money is None else "money")
    top = max((point["mean"] for point in drawing.curve(spent, first, last)), default=0) or 1
    return {"unit": unit, "top": top, "points": drawing.curve(spent, first, last, top)}


def _names(tx: Transaction, types: list[str]) -> dict[str, str]:
    """From unscoped tasks alone, since a type's name stands beside every scope's numbers."""
    samples = {type: history.recent_episodes(tx, _SAMPLES, type=type, scopes=[None]) for type in types}
    found = names.readable({type: [one.task.text for one in own] for type, own in samples.items()})
    return {type: name for type, name in found.items() if any(one.task.discovered for one in samples[type])}


def _teaching(insights: list[Insight]) -> list[tuple[str, str, int, int]]:
    """Teacher, learner, and the lessons and examples in use that passed between them."""
    counts = Counter(
        (teacher, holder, one.kind)
        for one in insights
        if one.in_use and (teacher := teacher_of(one))
        for holder in one.holders
        if holder not in (teacher, agent_of(teacher))
    )
    by_people = (one for one in insights if one.in_use and one.author != "plugin" and one.kind != "note")
    counts.update((PERSON, holder, one.kind) for one in by_people for holder in one.holders)
    rows = [(*pair, counts[*pair, "lesson"], counts[*pair, "example"]) for pair in {key[:2] for key in counts}]
    return sorted((row for row in rows if any(row[2:])), key=lambda row: (-row[2], -row[3], row))[:40]
