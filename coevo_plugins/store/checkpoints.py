"""The moments that a rollback can name: checkpoints and events."""

from datetime import UTC, datetime

import sqlalchemy as sa

from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import checkpoints, events


def every(tx: Transaction) -> dict[str, datetime]:
    rows = tx.execute(checkpoints.select().order_by(checkpoints.c.revision))
    return {row.name: datetime.fromtimestamp(row.created, UTC) for row in rows}


def add(tx: Transaction, name: str) -> None:
    # The revision before this one, so that a rollback in the same transaction isn't part of it.
    tx.execute(
        checkpoints.insert(), {"name": name, "revision": tx.revision - 1, "created": datetime.now(UTC).timestamp()}
    )


def revision_of(tx: Transaction, moment: str) -> int | None:
    """`moment` is an event's number or a checkpoint's name."""
    if moment.isdigit():
        return tx.execute(sa.select(events.c.revision).where(events.c.number == min(int(moment), 2**31 - 1))).scalar()
    return tx.execute(sa.select(checkpoints.c.revision).where(checkpoints.c.name == moment)).scalar()
