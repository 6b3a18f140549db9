"""The HTML report."""

import os
import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.oversight.api import read_store
from coevo_plugins.engine.oversight.gain import ENOUGH
from coevo_plugins.files.writing import write_file
from coevo_plugins.records.describing import OUTCOMES, evidence_of, source_of, teacher_of
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.gain import CONTROL
from coevo_plugins.records.insight import PERSON, Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.profile import agent_of
from coevo_plugins.records.savings import Savings, shortcuts_taken
from coevo_plugins.records.trace import TraceStep
from coevo_plugins.report import drawing, listing, names, traces
from coevo_plugins.store import costs, history, summary
from coevo_plugins.store.database import Transaction

_LESSONS, _COMMENTS, _EXAMPLES, _TYPES, _GRAPHS = 200, 50, 15, 24, 3
_RULEBOOKS, _TRIALS, _STORIES = 12, 40, 5
_RECENT, _SAMPLES = 200, 40
_FAILED, _SEATS, _ENTRIES, _ENTRY_CHARS = 5, 8, 20, 400
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # HTML allows none of these, and a terminal would obey them


def write_report(evolution: Evolution, path: str | os.PathLike[str]) -> None:
    """Write a report on a store, as one self-contained HTML page.

    The page contains task text from every scope, so share it only with people who may read the store.

    Args:
        evolution: The engine whose store is read.
        path: The file to write.

    Raises:
        SetupError: The file can't be written.
    """
    import jinja2

    folder = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=folder, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    page = pages.get_template("page.html.jinja").render(_facts(evolution), shortcuts_taken=shortcuts_taken)
    write_file(path, _CONTROL.sub(" ", page), evolution.store)


def _facts(evolution: Evolution) -> dict[str, Any]:
    skills, insights = [s for s in evolution.skills() if s.count], evolution.insights(retired=True)
    busiest = Counter[str]()
    for skill in skills:
        busiest[skill.type] += skill.count
    types = [type for type, _ in busiest.most_common(_TYPES)]
    curves, named = read_store(evolution, lambda tx: (_curves(tx), _names(tx, types)))
    # Those in use first, and then those that have been seen most.
    ranked = sorted((i for i in insights if i.status != "withdrawn"), key=lambda i: (not i.in_use, -i.evidence.shown))
    lessons, examples = ([one for one in ranked if one.kind == kind] for kind in ("lesson", "example"))
    comments = [one for one in ranked if one.kind == "comment" and one.status != "pending"]
    waiting = [one for one in insights if one.kind == "comment" and one.status == "pending"]
    profiles, recent = evolution.profiles(retired=True), evolution.episodes(_RECENT)
    books = sorted(evolution.rulebooks(), key=lambda book: book.scope is not None)
    failed = [one for one in recent if one.rated and one.score is not None and one.score < 0.5]
    teamwork = [one for one in recent if len(one.runs) > 1 or DataKey.STEPS in one.data]
    return {
        "name": Path(evolution.store).name,
        "now": datetime.now(UTC),
        "health": (health := evolution.status()),
        "pending": [listing.row(one) for one in health.pending if one.kind != "comment"],
        # Every unsigned comment waits, and they would bury the rest.
        "pending_comments": [listing.row(one) for one in waiting[::-1][:_COMMENTS]],
        "chart": {"width": drawing.WIDTH, "height": drawing.HEIGHT, **curves},
        "costs": _costs(evolution, health.savings, curves["last"]),
        "types": types,
        "more_types": len(busiest) - len(types),
        "names": named,
        "profiles": profiles,
        "skills": {(skill.profile, skill.type): skill for skill in skills},
        "teaching": _teaching(insights),
        "rulebooks": books[:_RULEBOOKS],
        "more_rulebooks": max(0, len(books) - _RULEBOOKS),
        "trials": (trials := evolution.trials())[::-1][:_TRIALS],
        "more_trials": max(0, len(trials) - _TRIALS),
        "outcomes": OUTCOMES,
        "enough_controls": ENOUGH,
        "from_people": sum(one.in_use and one.author != "plugin" for one in lessons),
        "source_of": source_of,
        "evidence_of": evidence_of,
        "lessons": [listing.row(one) for one in lessons[:_LESSONS]],
        "comments": [listing.row(one) for one in comments[:_COMMENTS]],
        "examples": [listing.row(one) for one in examples[:_EXAMPLES]],
        "totals": {
            "lessons": len(lessons),
            "comments": len(comments),
            "waiting": len(waiting),
            "examples": len(examples),
        },
        "stories": [evolution.explain(one.id) for one in teamwork[::-1][:_STORIES]],
        "graphs": _graphs(recent),
        "failed": [_failed(one) for one in failed[::-1][:_FAILED]],
    }


def _curves(tx: Transaction) -> dict[str, Any]:
    scores, last = summary.scores(tx), max(history.last_number(tx), 1)
    held = [(number, score) for number, score, variant in scores if variant == CONTROL]
    served = [(number, score) for number, score, variant in scores if variant != CONTROL]
    controls = sorted(held + summary.control_scores(tx))
    series = {"served": served, "controls": controls, "judged": summary.judged_scores(tx)}
    return {"last": last, **{name: drawing.curve(points, last) for name, points in series.items()}}


def _costs(evolution: Evolution, savings: Savings | None, last: int) -> dict[str, Any] | None:
    if savings is None:
        return None
    unit = "calls" if savings.money is None else "money"
    spent = read_store(evolution, lambda tx: costs.by_task(tx, unit))
    top = max((point["mean"] for point in drawing.curve(spent, last)), default=0) or 1
    return {"unit": unit, "top": top, "points": drawing.curve(spent, last, top)}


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


def _failed(episode: Episode) -> dict[str, Any]:
    """Of a large team, the blamed seats and the first of the others."""
    attempts, blamed = episode.runs[episode.chosen].attempts, episode.blame.seats if episode.blame else ()
    kept = sorted(sorted(range(len(attempts)), key=lambda at: attempts[at].agent not in blamed)[:_SEATS])
    seats = [
        {
            "name": one.agent,
            "blamed": one.agent in blamed,
            "entries": traces.entries(
                one.trace or [TraceStep(output=one.answer, error=one.error)], _ENTRIES, _ENTRY_CHARS
            ),
        }
        for one in (attempts[at] for at in kept)
    ]
    said = traces.feedback(episode, _ENTRY_CHARS)
    return {"episode": episode, "seats": seats, "more_seats": len(attempts) - len(kept), "feedback": said}


def _graphs(recent: list[Episode]) -> list[dict[str, Any]]:
    found = [episode for episode in recent if DataKey.TACOMAS in episode.data][-_GRAPHS:]
    rounds: list[list[Any]] = [list(episode.data[DataKey.TACOMAS]) for episode in found]
    return [
        {"episode": episode, "rounds": [one | {"drawn": drawing.graph(one["graph"], one["scores"])} for one in own]}
        for episode, own in zip(found, rounds, strict=True)
    ]
