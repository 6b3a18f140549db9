"""Checkpoints, rollback and forgetting."""

from datetime import UTC, datetime

import sqlalchemy as sa

from coevo_plugins.engine.registry import suggest
from coevo_plugins.records.base import is_id
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.store import credits, erasure, history, journal, learned, tables
from coevo_plugins.store.database import Transaction


def checkpoints(tx: Transaction) -> dict[str, datetime]:
    rows = tx.execute(tables.checkpoints.select().order_by(tables.checkpoints.c.revision))
    return {row.name: datetime.fromtimestamp(row.created, UTC) for row in rows}


def checkpoint(tx: Transaction, name: str) -> Event:
    if not isinstance(name, str) or not name.strip() or name.strip().isdigit():
        raise SetupError(f"A checkpoint needs a name that isn't just a number, as events' are, and {name!r} won't do.")
    if name in checkpoints(tx):
        raise SetupError(f"There is already a checkpoint {name!r}. Choose another name.")
    # The revision before this one, so that a rollback in the same transaction isn't part of it.
    row = {"name": name, "revision": tx.revision - 1, "created": datetime.now(UTC).timestamp()}
    tx.execute(tables.checkpoints.insert(), row)
    return history.add_event(tx, Event(kind="checkpoint", reason="a moment to come back to", data={"name": name}))


def rollback(tx: Transaction, to: str | int) -> Event:
    revision, taken = _revision(tx, to), checkpoints(tx)
    undo = next(name for n in range(1, len(taken) + 2) if (name := f"before-rollback-{n}") not in taken)
    checkpoint(tx, undo)
    for kind, now, then in list(journal.changed_since(tx, revision)):
        item = learned.parse(kind, now)
        # Agents stay, so that no profile id is used twice.
        if now != then and not isinstance(item, learned.Agent | learned.Purge):
            learned.put(tx, _unborn(item) if then is None else learned.parse(kind, then))
    credits.restore(tx, revision)
    dropped = tx.execute(tables.jobs.delete()).rowcount  # a running job finds its row gone, and commits nothing
    reason = f"what was learned is as it was at {to!r}"
    return history.add_event(tx, Event(kind="rolled_back", reason=reason, data={"undo": undo, "jobs_dropped": dropped}))


def forget(tx: Transaction, episode: str | None, scope: str | None) -> Event:
    trimmed = []
    if scope is not None:
        found = erasure.in_scope(tx, scope)
    elif one := history.get_episode(tx, episode or ""):
        found = erasure.with_follow_ups(tx, one)
    elif episode and is_id(episode) and erasure.has_traces(tx, episode):
        found, trimmed = [], [episode]
    else:
        raise SetupError(f"There is no episode {episode!r}.")
    insights = erasure.erase(tx, found, scope, trimmed)
    if not found and not trimmed and not insights:
        raise SetupError(f"Nothing in the store has the scope {scope!r}.")
    counts = {"episodes": len(found), "insights": insights}
    return history.add_event(tx, Event(kind="forgotten", reason="a person asked for it", data={**counts}))


def _revision(tx: Transaction, to: str | int) -> int:
    if str(to).isdigit():
        query = sa.select(tables.events.c.revision).where(tables.events.c.number == min(int(to), 2**31 - 1))
        hint = "coevo log shows their numbers."
    else:
        query = sa.select(tables.checkpoints.c.revision).where(tables.checkpoints.c.name == to)
        hint = suggest(str(to), checkpoints(tx))
    if (revision := tx.execute(query).scalar()) is None:
        raise SetupError(f"There is no {'event' if str(to).isdigit() else 'checkpoint'} {to!r}. {hint}")
    if revision < tx.counters(journal.START)[journal.START]:
        raise SetupError(
            f"{to!r} can't be restored: it is past the retention, or from before the import of an edited export."
        )
    return int(revision)


def _unborn(item: learned.Item) -> learned.Item:
    """What stands for something that didn't exist yet. Nothing is deleted, so the rollback can be undone."""
    match item:
        case Insight():
            return item.model_copy(update={"status": "withdrawn"})
        case Skill():
            return Skill(profile=item.profile, type=item.type)
        case Profile():
            return Profile(
                id=item.id, agent=item.agent, parent=item.parent, role=item.role, active=item.id.endswith("#1")
            )
        case _:
            return item.model_copy(update={"value": None, "episodes": ()})
