"""Statements over more values than a database takes at once."""

from collections.abc import Collection, Iterator
from typing import Any, TypeVar

import sqlalchemy as sa

from coevo_plugins.store.database import Transaction

T = TypeVar("T")


def batches(values: Collection[T], size: int = 500) -> Iterator[list[T]]:
    listed = list(values)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def delete_where(tx: Transaction, column: sa.ColumnElement[Any], values: Collection[Any]) -> None:
    for batch in batches(values):
        tx.execute(sa.delete(column.table).where(column.in_(batch)))
