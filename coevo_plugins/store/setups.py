"""Seats' instructions and tools. Each version is stored once, and lives as long as an episode refers to it."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from coevo_plugins.records.base import load
from coevo_plugins.records.episode import Episode, with_attempts
from coevo_plugins.records.trace import Setup
from coevo_plugins.store.batching import batches, delete_where
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import episodes, setups

_ADD = sa.text("INSERT INTO coevo_setups (id, body) VALUES (:id, :body) ON CONFLICT (id) DO NOTHING")
_SOME = setups.select().where(setups.c.id.in_(sa.bindparam("ids", expanding=True)))
_APART: Any = {"runs": {"__all__": {"attempts": {"__all__": {"setup"}}}}}


def add(tx: Transaction, episode: Episode) -> str | None:
    """Store an episode's setups. Returns its `setups` column: a JSON list with an id or null for each attempt."""
    bodies = [attempt.setup and attempt.setup.model_dump_json() for attempt in episode.attempts]
    ids = {body: hashlib.sha256(body.encode()).hexdigest()[:24] for body in bodies if body}
    if not ids:
        return None
    tx.execute(_ADD, [{"id": id, "body": body} for body, id in ids.items()])
    return json.dumps([body and ids[body] for body in bodies])


def body_of(episode: Episode) -> str:
    return episode.model_dump_json(exclude=_APART)


def episodes_of(tx: Transaction, rows: Sequence[Any]) -> list[Episode]:
    """From rows of the episodes table, with each attempt's setup put back."""
    listed: list[list[str]] = [json.loads(row.setups) if row.setups else [] for row in rows]
    wanted = batches({id for ids in listed for id in ids if id})
    found = {row.id: load(Setup, row.body) for batch in wanted for row in tx.execute(_SOME, {"ids": batch})}

    def whole(episode: Episode, ids: list[str]) -> Episode:
        own = (found.get(id) for id in ids)
        return with_attempts(episode, lambda one: one.model_copy(update={"setup": next(own, None)})) if ids else episode

    return [whole(load(Episode, row.body), ids) for row, ids in zip(rows, listed, strict=True)]


def drop_unused(tx: Transaction) -> None:
    columns = tx.execute(sa.select(episodes.c.setups).where(episodes.c.setups.is_not(None)).distinct()).scalars()
    used = {id for column in columns for id in json.loads(column)}
    delete_where(tx, setups.c.id, set(tx.execute(sa.select(setups.c.id)).scalars()) - used)
