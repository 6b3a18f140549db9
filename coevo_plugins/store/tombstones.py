"""Marks of what has been forgotten, for the tasks and chats that still hold it in some process's memory.

Retention leaves them alone, since a saved chat may come back at any time.
"""

import hashlib
import json
from collections.abc import Collection

import sqlalchemy as sa

from coevo_plugins.records.task import Task
from coevo_plugins.store.batching import batches, delete_where
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import tombstones

_ANY_SINCE = sa.select(tombstones.c.mark).where(tombstones.c.revision > sa.bindparam("since")).limit(1)


def of_scope(scope: str) -> str:
    return _hashed(scope)


def of_turn(task: Task, text: str) -> str:
    """The mark of one turn of this task's conversation."""
    return _hashed(task.scope, task.conversation, text)


def add(tx: Transaction, marks: Collection[str], revision: int) -> None:
    """An episode's mark is its id."""
    delete_where(tx, tombstones.c.mark, marks)
    if marks:
        tx.execute(tombstones.insert(), [{"mark": mark, "revision": revision} for mark in set(marks)])


def any_since(tx: Transaction, revision: int) -> bool:
    return tx.execute(_ANY_SINCE, {"since": revision}).first() is not None


def among(tx: Transaction, marks: Collection[str], since: int = -1) -> dict[str, int]:
    """Those that were forgotten after a revision, each with the revision that did it."""
    later = tombstones.select().where(tombstones.c.revision > since)
    rows = (row for batch in batches(marks) for row in tx.execute(later.where(tombstones.c.mark.in_(batch))))
    return {row.mark: row.revision for row in rows}


def _hashed(*parts: str | None) -> str:
    """Long enough to tell turns apart, and too short to give the text back."""
    return "~" + hashlib.blake2s(json.dumps(parts).encode(), digest_size=4).hexdigest()
