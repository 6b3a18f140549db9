"""Bounding a store: old episodes and their history go, and what they taught stays."""

import json

import sqlalchemy as sa

from coevo_plugins.records.changes import Event
from coevo_plugins.records.insight import PERSON, Insight
from coevo_plugins.store import credits, history, journal, learned, setups, tables
from coevo_plugins.store.batching import delete_where
from coevo_plugins.store.database import Transaction

_SLACK = 10  # a store may outgrow its bound by one part in this many, since each trim has every process read it again
_LONGEST_STEP = 2_000  # episodes; the write lock is held throughout


def is_due(number: int, keep: int) -> bool:
    return number > keep and number % min(max(keep // _SLACK, 1), _LONGEST_STEP) == 0


def trim(tx: Transaction, keep: int) -> tuple[Event, bool]:
    """Keep the last so many episodes and examples. Also says whether more is left to trim."""
    rows, past = tables.episodes, tables.past_jobs
    # Feedback that has been acknowledged is learned from first, and again after a rollback to when it was queued.
    at_checkpoint = sa.exists().where(tables.checkpoints.c.revision.between(past.c.added, past.c.ended - 1))
    queued = sa.union(sa.select(tables.jobs.c.episode), sa.select(past.c.episode).where(at_checkpoint))
    old = (rows.c.number <= history.last_number(tx) - keep) & rows.c.id.not_in(queued)
    query = sa.select(*rows.c["id", "number", "revision"]).where(old).order_by(rows.c.number)
    gone = tx.execute(query.limit(2 * _LONGEST_STEP)).all()
    for column in (rows.c.id, tables.feedback.c.episode, past.c.episode):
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
    """Insights long out of use, and the oldest examples, notes and comments. No lesson or worked example in use."""
    rows = tables.learned
    query = sa.select(*rows.c["key", "revision", "facets"]).where(rows.c.kind == "Insight")
    surplus, comments, places = [], [], {"example": keep, "note": keep, "comment": keep}
    for key, revision, text in tx.execute(query.order_by(rows.c.position.desc())).all():
        facets = {name: values[0] for name, values in json.loads(text).items() if values}
        if facets["status"] in ("retired", "withdrawn"):
            goes = revision <= horizon
        elif facets.get("worked") or facets.get("trial"):
            goes = False
        elif facets["kind"] == "comment" and facets["in_use"]:
            comments.append(json.loads(key)[0])
            goes = False
        elif goes := facets["kind"] in places and not facets["pinned"] and facets["plugin"] != PERSON:
            places[facets["kind"]] -= 1
            goes = places[facets["kind"]] < 0
        if goes:
            surplus.append(json.loads(key)[0])
    return surplus + _old_repeats(tx, comments, keep)


def _old_repeats(tx: Transaction, comments: list[str], keep: int) -> list[str]:
    """Of staff's comments, newest first: those past the bound whose words a newer one has too."""
    stored: dict[str, Insight] = learned.insights_among(tx, comments) if len(comments) > keep else {}
    seen, repeats = set[object](), []
    for place, one in enumerate(stored[id] for id in comments if stored):
        said = (one.answer, one.scope, one.shared, one.named_type, frozenset(one.holders))
        if said in seen and place >= keep and not one.protected:
            repeats.append(one.id)
        seen.add(said)
    return repeats


def _deleted_state(tx: Transaction, horizon: int) -> list[str]:
    rows = tables.learned
    query = sa.select(*rows.c["key", "body"]).where(rows.c.kind == "Entry", rows.c.revision <= horizon)
    return [key for key, body in tx.execute(query) if json.loads(body)["value"] is None]
