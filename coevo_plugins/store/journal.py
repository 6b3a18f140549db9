"""Every earlier version of what was learned, so that any moment can be brought back.

A version is compressed against the one after it, which it mostly repeats, so a change costs tens of bytes.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import journal, learned

START = "journal.start"
CITES = '"episodes":["'
"""What a body has if it names source episodes."""

_ADD = journal.insert()
_STEPS = (
    sa.select(*journal.c["position", "revision", "before"])
    .where(journal.c.item == sa.bindparam("of"), journal.c.revision > sa.bindparam("after"))
    .order_by(journal.c.position.desc())
)


def add(tx: Transaction, changes: Iterable[tuple[int, str | None, str]]) -> None:
    """Each change is an item's position, its body until now if it had one, and its new body."""
    rows = [
        {"item": item, "revision": tx.revision, "before": _pack(before, after), "cites": CITES in (before or "")}
        for item, before, after in changes
    ]
    if rows:
        tx.execute_now(_ADD, rows)


def changed_since(tx: Transaction, revision: int) -> Iterator[tuple[str, str, str | None]]:
    """Each item that has changed: its kind, its body now, and its body then, or None if it didn't exist."""
    for row in tx.execute(learned.select().where(learned.c.revision > revision).order_by(learned.c.position)).all():
        then = row.body
        for step in tx.execute(_STEPS, {"of": row.position, "after": revision}).all():
            then = _unpack(step.before, then)
        yield row.kind, row.body, then


def changed_in(tx: Transaction, revision: int) -> Iterator[tuple[str, str, str, str | None]]:
    """Each item that one revision changed: its kind, and its body now, just after that, and just before."""
    items = sa.select(journal.c.item).where(journal.c.revision == revision)
    for row in tx.execute(learned.select().where(learned.c.position.in_(items))).all():
        after = before = row.body
        for step in tx.execute(_STEPS, {"of": row.position, "after": revision - 1}).all():
            before = _unpack(step.before, before)
            after = before if step.revision > revision else after
        yield row.kind, row.body, after, before


def rewrite(tx: Transaction, kind: str, amend: Callable[[str], str], *, citing: bool = False, having: str = "") -> None:
    """Pass every version of every item of a kind through a function, or only of those that ever named an episode.

    With `having`, only items whose body now holds that text are read.
    """
    tx.drop_caches()
    items = learned.select().where(learned.c.kind == kind)
    if having:
        items = items.where(learned.c.body.contains(having))
    if citing:
        once = learned.c.position.in_(sa.select(journal.c.item).where(journal.c.cites))
        items = items.where(learned.c.body.contains(CITES) | once)
    for row in tx.execute(items).all():
        old, new = row.body, amend(row.body)
        if new != old:
            tx.execute(learned.update().where(learned.c.position == row.position), {"body": new})
        for step in tx.execute(_STEPS, {"of": row.position, "after": -1}).all():
            if (before := _unpack(step.before, old)) is None:
                break
            if ((amended := amend(before)), new) != (before, old):
                tx.execute(journal.update().where(journal.c.position == step.position), {"before": _pack(amended, new)})
            old, new = before, amended


def drop(tx: Transaction, items: sa.Select[Any]) -> None:
    tx.execute(journal.delete().where(journal.c.item.in_(items)))


def start_at(tx: Transaction, revision: int) -> None:
    """Make a revision the earliest that can be brought back."""
    tx.execute(journal.delete().where(journal.c.revision <= revision))
    tx.raise_to(START, revision)


def _pack(before: str | None, after: str) -> bytes | None:
    if before is None:
        return None
    packer = zlib.compressobj(level=3, zdict=after.encode())
    return packer.compress(before.encode()) + packer.flush()


def _unpack(packed: bytes | None, after: str) -> str | None:
    return None if packed is None else zlib.decompressobj(zdict=after.encode()).decompress(packed).decode()


def is_whole(tx: Transaction) -> bool:
    try:
        for _ in changed_since(tx, -1):
            pass
    except zlib.error:
        return False
    return True
