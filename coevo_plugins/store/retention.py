"""Bounding a store: old episodes and their history go, and what they taught stays."""

import json

import sqlalchemy as sa

from coevo_plugins.records.changes import Event
from coevo_plugins.records.insight import PERSON
from coevo_plugins.store import credits, history, journal, learned, setups, tables
from coevo_plugins.store.batching import delete_where
from coevo_plugins.store.database import Transaction

_SLACK = 10  # a store may outgrow its bound by one part in this many, since each trim has every process read it again
_LONGEST_STEP = 2_000  # episodes; the write lock is held throughout


def is_due(number: int, keep: int) -> bool:
    return number > keep and number % min(max(keep // _SLACK, 1), _LONGEST_STEP) == 0


def trim(tx: Transaction, keep: int) -> tuple[Event, bool]:
    """Keep the last so many episodes and examples. Also says whether more is left to trim."""
    rows = tables.episodes
    # Feedback that has been acknowledged is learned from first.
    old = (rows.c.number <= history.last_number(tx) - keep) & rows.c.id.not_in(sa.select(tables.jobs.c.episode))
    query = sa.select(*rows.c["id", "number", "revision"]).where(old).order_by(rows.c.number)
    gone = tx.execute(query.limit(2 * _LONGEST_STEP)).all()
    for column in (rows.c.id, tables.feedback.c.episode):
        delete_where(tx, column, [row.id for row in gone])
    for column in (tables.controls.c.episode, tables.costs.c.episode):
        delete_where(tx, column, [row.number for row in gone])
    setups.drop_unused(tx)

    horizon = max((row.revision for row in gone), default=0)
    journal.start_at(tx, horizon)
    credits.fold(tx, horizon)
    tx.execute(tables.events.delete().where(tables.events.c.revision <= horizon))
    expired = tables.checkpoints.delete().where(tables.checkpoints.c.revision < horizon)
    names = tx.execute(expired.returning(tables.checkpoints.c.name)).scalars().all()

    insights, entries = _surplus(tx, keep, horizon), _deleted_state(tx, horizon)
    learned.drop_insights(tx, insights)
    learned.drop(tx, learned.Entry, entries)
    if insights or entries:
        learned.put(tx, learned.Purge(revision=tx.revision))
    counts = {"episodes": len(gone), "insights": len(insights), "checkpoints": list(names)}
    event = Event.model_validate({"kind": "trimmed", "reason": f"the retention is {keep} episodes", "data": counts})
    return event, len(gone) == 2 * _LONGEST_STEP


def _surplus(tx: Transaction, keep: int, horizon: int) -> list[str]:
    """Insights long out of use, and the oldest examples and notes. Never a lesson or a worked example in use."""
    rows = tables.learned
    query = sa.select(*rows.c["key", "revision", "facets"]).where(rows.c.kind == "Insight")
    surplus, places = [], {"example": keep, "note": keep}
    for key, revision, text in tx.execute(query.order_by(rows.c.position.desc())).all():
        facets = {name: values[0] for name, values in json.loads(text).items() if values}
        if facets["status"] in ("retired", "withdrawn"):
            goes = revision <= horizon
        elif facets.get("worked"):
            goes = False
        elif goes := facets["kind"] in places and not facets["pinned"] and facets["plugin"] != PERSON:
            places[facets["kind"]] -= 1
            goes = places[facets["kind"]] < 0
        if goes:
            surplus.append(json.loads(key)[0])
    return surplus


def _deleted_state(tx: Transaction, horizon: int) -> list[str]:
    rows = tables.learned
    query = sa.select(*rows.c["key", "body"]).where(rows.c.kind == "Entry", rows.c.revision <= horizon)
    return [key for key, body in tx.execute(query) if json.loads(body)["value"] is None]
