"""The HTML report."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.files.writing import write_file
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.trace import TraceStep
from coevo_plugins.report import drawing, listing, team, traces
from coevo_plugins.report.rendering import render

_LESSONS, _COMMENTS, _EXAMPLES, _GRAPHS = 200, 50, 15, 3
_RULEBOOKS, _TRIALS, _STORIES = 12, 40, 5
_RECENT = 200
_FAILED, _SEATS, _ENTRIES, _ENTRY_CHARS = 5, 8, 20, 400


def write_report(evolution: Evolution, path: str | os.PathLike[str]) -> None:
    """Write a report on a store, as one self-contained HTML page.

    The page contains task text from every scope, so share it only with people who may read the store.

    Args:
        evolution: The engine whose store is read.
        path: The file to write.

    Raises:
        SetupError: The file can't be written.
    """
    write_file(path, render("report", _facts(evolution)), evolution.store)


def _facts(evolution: Evolution) -> dict[str, Any]:
    shared = team.facts(evolution, insights := evolution.insights(retired=True))
    # Those in use first, and then those that have been seen most.
    ranked = sorted((i for i in insights if i.status != "withdrawn"), key=lambda i: (not i.in_use, -i.evidence.shown))
    lessons, examples = ([one for one in ranked if one.kind == kind] for kind in ("lesson", "example"))
    comments = [one for one in ranked if one.kind == "comment" and one.status != "pending"]
    waiting = [one for one in insights if one.kind == "comment" and one.status == "pending"]
    recent = evolution.episodes(_RECENT)
    books = sorted(evolution.rulebooks(), key=lambda book: book.scope is not None)
    failed = [one for one in recent if one.rated and one.score is not None and one.score < 0.5]
    teamwork = [one for one in recent if len(one.runs) > 1 or DataKey.STEPS in one.data]
    return shared | {
        "name": Path(evolution.store).name,
        "now": datetime.now(UTC),
        "pending": [listing.row(one) for one in shared["health"].pending if one.kind != "comment"],
        # Every unsigned comment waits, and they would bury the rest.
        "pending_comments": [listing.row(one) for one in waiting[::-1][:_COMMENTS]],
        "rulebooks": books[:_RULEBOOKS],
        "more_rulebooks": max(0, len(books) - _RULEBOOKS),
        "trials": (trials := evolution.trials())[::-1][:_TRIALS],
        "more_trials": max(0, len(trials) - _TRIALS),
        "from_people": sum(one.in_use and one.author != "plugin" for one in lessons),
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
