"""Insights' vectors. They are a cache, which spares embedding again when a store is opened."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from coevo_plugins.store.batching import batches
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import learned, vectors

_SCAN_FROM = 5_000  # past this many, one pass beats looking each one up
_THEIRS = vectors.c.embedder == sa.bindparam("by")
_NAMED = vectors.c.insight.in_(sa.bindparam("ids", expanding=True))
_ALL = sa.select(vectors.c.insight, vectors.c.vector).where(_THEIRS)
_SOME, _DROP = _ALL.where(_NAMED), vectors.delete().where(_THEIRS, _NAMED)
_KNOWN = sa.select(learned.c.key).where(
    learned.c.kind == "Insight", learned.c.key.in_(sa.bindparam("keys", expanding=True))
)


def read(tx: Transaction, embedder: str, ids: Collection[str]) -> Iterator[Sequence[Any]]:
    """At least those of these that are stored, as (id, vector), a few at a time."""
    if len(ids) >= _SCAN_FROM:
        return tx.execute(_ALL, {"by": embedder}).partitions(500)
    return (tx.execute(_SOME, {"by": embedder, "ids": batch}).all() for batch in batches(ids))


def copy(source: Transaction, target: Transaction, ids: Collection[str]) -> None:
    for batch in batches(ids):
        target.execute(vectors.delete().where(_NAMED), {"ids": batch})
        if rows := source.execute(vectors.select().where(_NAMED), {"ids": batch}).mappings().all():
            target.execute(vectors.insert(), rows)


def put(tx: Transaction, embedder: str, new: Mapping[str, bytes]) -> None:
    for batch in batches(new):
        # One that was forgotten while it was being embedded must leave no trace.
        keys = tx.execute(_KNOWN, {"keys": [json.dumps([id]) for id in batch]}).scalars().all()
        if ids := [json.loads(key)[0] for key in keys]:
            tx.execute(_DROP, {"by": embedder, "ids": ids})
            tx.execute(vectors.insert(), [{"embedder": embedder, "insight": id, "vector": new[id]} for id in ids])
