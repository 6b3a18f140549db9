"""Bringing what an older format learned up to date, in a store that is migrated or an export that is imported."""

import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from coevo_plugins.records.base import load
from coevo_plugins.records.insight import PERSON, RULEBOOK, Insight, Origin
from coevo_plugins.records.profile import ROLE
from coevo_plugins.store import history, journal, learned, tables
from coevo_plugins.store.database import Transaction

Body = dict[str, Any]


def to_0002(tx: Transaction) -> None:
    """A lesson that a model drew from anyone's comment, and that had yet to pass its test, is no rule from staff."""
    bodies = (json.loads(body) for body in tx.execute(_insights("body")).scalars())
    untested = {
        one["id"] for one in bodies if one["data"].get("commented") and "trial" in (one["status"], one.get("former"))
    }

    def demote(insight: Body) -> Body:
        return insight | {"data": insight["data"] | {"commented": False}} if insight["id"] in untested else insight

    _rewrite(tx, demote)


def to_0003(tx: Transaction) -> None:
    """A rule that every agent had is also for those that come later. An example that staff shared stays shared."""
    agents = {agent.name for agent in learned.every(tx, learned.Agent) if not agent.name.startswith(ROLE)}
    given = tx.execute(
        sa.select(*tables.feedback.c["episode", "body"]).where(tables.feedback.c.body.contains('"share":true'))
    )
    shared = {row.episode for row in given}

    def widen(insight: Body) -> Body:
        origin = insight["origin"]
        by_person = origin["plugin"] == PERSON or insight["data"].get("commented")
        if insight["data"].get("commented") and insight["status"] == "trial":  # no person's rule is A/B tested
            insight = insight | {"status": "active"}
        if insight["kind"] == "lesson" and by_person and agents <= {*insight["holders"]}:
            return insight | {"except_for": []}
        correction = insight["kind"] == "example" and insight["scope"] is None and not insight.get("check")
        return insight | {"shared": True} if correction and not shared.isdisjoint(origin["episodes"]) else insight

    _rewrite(tx, widen)
    _queued_comments_to_rules(tx)
    _rewrite(tx, _kept_by_meta, learned.Entry, having='"meta"')
    for row in tx.execute(_insights("position", "facets", "body")).all():
        if (facets := learned.facets_of(load(Insight, row.body))) != row.facets:
            tx.execute(tables.learned.update().where(tables.learned.c.position == row.position), {"facets": facets})


def _queued_comments_to_rules(tx: Transaction) -> None:
    """A staff comment was given as a rule, also if it was still waiting to be learned from."""
    jobs = tables.jobs.c
    waiting = sa.select(jobs.episode).where((jobs.stage == "credit") | (jobs.plugin == RULEBOOK)).distinct()
    for id in tx.execute(waiting.where(jobs.stage != "periodic")).scalars().all():
        episode = history.get_episode(tx, id)
        if not (episode and (given := episode.feedback) and (text := (episode.staff_comment or "").strip())):
            continue
        task, scope = episode.task, None if given.share else episode.task.scope
        known = any(one.text == text and one.scope in (None, scope) for one in learned.lessons(tx))
        if given.score != 1 and not known:
            origin = Origin(plugin=RULEBOOK, episodes=(id,), number=episode.number)
            holders, type = (given.seat,) if given.seat else episode.pool, None if task.discovered else task.type
            rule = Insight(text=text, type=type, scope=scope, holders=holders, origin=origin, data={"commented": True})
            learned.put(dated := Transaction(tx.connection, tx.counters("revision")["revision"]), rule)
            dated.flush()


def _kept_by_meta(entry: Body) -> Body:
    """`meta` stored its own test beside the changes that it had kept: as a dict, and later as a list."""
    if (entry["plugin"], entry["key"]) != ("meta", "memory") or not (old := entry["value"]):
        return entry
    return entry | {"value": old["kept"] if isinstance(old, dict) else old[0]}


def _insights(*columns: str) -> sa.Select[Any]:
    return sa.select(*tables.learned.c[columns]).where(tables.learned.c.kind == Insight.__name__)


def _rewrite(tx: Transaction, change: Callable[[Body], Body], kind: type = Insight, having: str = "") -> None:
    """Earlier versions too, or a rollback would undo the upgrade."""

    def amend(body: str) -> str:
        old = json.loads(body)
        return body if (new := change(old)) is old else to_json(new).decode()

    journal.rewrite(tx, kind.__name__, amend, having=having)
