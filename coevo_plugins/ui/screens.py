"""What each screen shows. None reads more of a large store than of a small one."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.oversight import inspection
from coevo_plugins.engine.oversight.api import knowledge_of
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.insight import PERSON, Insight
from coevo_plugins.records.profile import ROLE
from coevo_plugins.records.rulebook import in_order
from coevo_plugins.records.task import is_cluster
from coevo_plugins.report import team as teams
from coevo_plugins.report import traces

Query = Mapping[str, str]
Screen = Callable[[Evolution, Query], dict[str, Any]]

_PAGE = 30
_LAST_TASKS, _LAST_EXAMPLES = 10_000, 1_000
_ENTRIES, _ENTRY_CHARS = 200, 8_000
_KINDS = ("lesson", "comment", "example")


def frame(evolution: Evolution) -> dict[str, Any]:
    """What every screen has."""
    knowledge = knowledge_of(evolution)
    waiting = knowledge.count(kind=_KINDS, status=["pending"], in_use=None) + len(inspection.recheck(knowledge))
    agents = [one.name for one in knowledge.agents() if not one.name.startswith(ROLE)]
    return {"store": Path(evolution.store).name.partition("?")[0], "waiting": waiting, "agents": agents}


def inbox(evolution: Evolution, query: Query) -> dict[str, Any]:
    """Rules come first, since a great many comments may wait."""
    skipped, knowledge, pending = _number(query, "skip") or 0, knowledge_of(evolution), list[Insight]()
    for kind in _KINDS:
        pending += evolution.insights(kind, status="pending", limit=max(0, skipped + _PAGE + 1 - len(pending)))[::-1]  # type: ignore[arg-type]
    shown = pending[skipped : skipped + _PAGE]
    return {
        "pending": [(one, [*filter(None, map(knowledge.insight, (*one.replaces, *one.rivals)))]) for one in shown],
        "next": skipped + _PAGE if pending[skipped + _PAGE :] else None,
        "recheck": inspection.recheck(knowledge),
        "failed": evolution.episodes(5, failed=True)[::-1],
        "empty": not evolution.episodes(1),
    }


def tasks(evolution: Evolution, query: Query) -> dict[str, Any]:
    filters: dict[str, Any] = {name: query.get(name) for name in ("scope", "type", "member", "search")}
    found = evolution.episodes(_PAGE + 1, failed="failed" in query, before=_number(query, "before"), **filters)[::-1]
    types = {one.type for one in evolution.skills()} | {one.task.type for one in found} | {query.get("type")}
    return {
        "episodes": found[:_PAGE],
        "older": found[-2].number if found[_PAGE:] else None,
        "types": sorted(filter(None, types)),
    }


def task(evolution: Evolution, query: Query) -> dict[str, Any]:
    if (episode := evolution.episode(query["id"])) is None:
        raise HTTPException(404, "This store has no such task. It may have been erased, or served on another store.")
    found, attempts = evolution.explain(episode), episode.runs[episode.chosen].attempts
    calls = episode.feedback.expected_calls if episode.feedback else None
    made = [call for one in attempts for call in one.tool_calls] if calls is None else calls
    taught = [str(one.data.get("insight")) for one in found.events]
    members = [one for one in episode.pool if one not in episode.plan.selectors]
    return {
        "episode": episode,
        "found": found,
        "in_turn": sorted(attempts, key=lambda one: (one.chose is None, [step.order for step in one.trace[:1]])),
        "held": any(one and one.status == "pending" for one in map(evolution.insight, taught)),
        "seats": [(one, traces.entries(one.trace, _ENTRIES, _ENTRY_CHARS)) for one in found.prompts],
        "given": traces.feedback(episode, _ENTRY_CHARS),
        "tools": {tool.name: tool for one in attempts for tool in one.tools_offered},
        "calls": json.dumps(
            [one.model_dump(include={"name", "arguments"}) for one in made], indent=1, ensure_ascii=False
        ),
        "members": members if members[1:] else [],
        "took_part": list(dict.fromkeys(one.agent for one in episode.attempts)),
        "rules": in_order(
            _rules(evolution, None) + (_rules(evolution, episode.task.scope) if episode.task.scope else [])
        ),
        "older": _first(evolution.episodes(1, failed="failed" in query, before=episode.number)),
    }


def rules(evolution: Evolution, query: Query) -> dict[str, Any]:
    scope, knowledge = query.get("scope"), knowledge_of(evolution)
    own = in_order(_rules(evolution, scope))
    if agent := query.get("agent"):
        own = [one for one in own if any(one.held_by(each) for each in evolution.profiles() if each.agent == agent)]
    return {
        "rules": own,
        "overruled": {id: one for one in own if one.author != "plugin" for id in one.rivals},
        "scopes": knowledge.scopes(kind=["lesson"])[:200],
        "types": sorted({one.type for one in evolution.skills() if not is_cluster(one.type)}),
        "trials": evolution.trials(limit=10)[::-1],
    }


def team(evolution: Evolution, query: Query) -> dict[str, Any]:
    insights = evolution.insights("lesson") + evolution.insights("example", limit=_LAST_EXAMPLES)
    return teams.facts(evolution, insights, _LAST_TASKS) | {"examples_read": _LAST_EXAMPLES}


def history(evolution: Evolution, query: Query) -> dict[str, Any]:
    by: Any = "learning" if query.get("by") == "learning" else "people"
    found, knowledge = (
        evolution.events(limit=_PAGE + 1, before=_number(query, "before"), by=by)[::-1],
        knowledge_of(evolution),
    )
    return {
        "by": by,
        "events": [
            (one, knowledge.insight(str(one.data.get("insight"))), one.plugin == PERSON) for one in found[:_PAGE]
        ],
        "older": found[-2].number if found[_PAGE:] else None,
        "confirm": _number(query, "confirm"),
    }


def _rules(evolution: Evolution, scope: str | None) -> list[Insight]:
    return knowledge_of(evolution).insights(kind=["lesson"], scope=[scope])


def _first(episodes: list[Episode]) -> Episode | None:
    return episodes[0] if episodes else None


def _number(query: Query, name: str) -> int | None:
    return int(given) if (given := query.get(name, "")).isdecimal() and len(given) < 10 else None


BY_PATH: dict[str, Screen] = {
    "/": inbox,
    "/tasks": tasks,
    "/tasks/{id}": task,
    "/rules": rules,
    "/team": team,
    "/history": history,
}
