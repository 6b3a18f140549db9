"""A whole store as readable JSON, and back."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import StoreError
from coevo_plugins.records.feedback import Feedback
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.trace import Setup
from coevo_plugins.store import journal, learned, setups, tables, upgrades
from coevo_plugins.store.database import Transaction

_MARK = "coevo_export"
# Vectors are a cache, and the next search makes them again.
_TABLES = {t.name.removeprefix("coevo_"): t for t in tables.metadata.sorted_tables if t is not tables.vectors}
_SINCE = {"setups": "0002", "costs": "0002", "past_jobs": "0003", "tombstones": "0003"}  # older exports lack them
_RECORDS: dict[str, Any] = {"episodes": Episode, "feedback": Feedback, "events": Event, "setups": Setup}


def dump(tx: Transaction) -> Iterator[str]:
    """One JSON object in pieces, with a row on each line, so that the store is never in memory whole."""

    def readable(column: str, value: Any) -> Any:
        if column in ("body", "needs"):
            return json.loads(value)
        return base64.b64encode(value).decode() if isinstance(value, bytes) else value

    yield f'{{"{_MARK}": "{tables.FORMAT}"'
    for name, table in _TABLES.items():
        yield f',\n"{name}": ['
        query = table.select().order_by(*table.primary_key).execution_options(yield_per=100)
        for at, row in enumerate(tx.execute(query)):
            own = {column: readable(column, value) for column, value in row._asdict().items() if column != "facets"}
            yield f"{',' if at else ''}\n{json.dumps(own, ensure_ascii=False)}"
        yield "]"
    yield "}\n"


def load(tx: Transaction, data: Any) -> None:
    if not isinstance(data, dict) or not isinstance(data.get(_MARK), str):
        raise StoreError("This file is not an export of a store. Make one with coevo export.")
    if data[_MARK] > tables.FORMAT:
        raise StoreError(f"The export has format {data[_MARK]}, and this version reads up to {tables.FORMAT}. Upgrade.")
    taught = tables.learned.select().where(tables.learned.c.kind.not_in(["Agent", "Profile"]))
    if any(tx.execute(query.limit(1)).first() for query in (taught, tables.episodes.select())):
        raise StoreError("The store has episodes or insights, which an import would overwrite. Import into a new one.")
    agents, profiles = learned.every(tx, learned.Agent), learned.every(tx, Profile)
    tx.drop_caches()
    tx.execute(tables.counters.delete())
    for name, table in _TABLES.items():
        tx.execute(table.delete())
        try:
            if rows := [
                _stored(name, row) for row in (data.get(name, ()) if data[_MARK] < _SINCE.get(name, "") else data[name])
            ]:
                tx.execute(table.insert(), rows)
        except (KeyError, TypeError, ValueError, AttributeError, sa.exc.StatementError) as error:
            raise StoreError(f"The export's {name!r} is damaged: {getattr(error, 'orig', None) or error!r}") from None
    if tx.connection.dialect.name == "postgresql":
        _resume_sequences(tx, _TABLES.values())
    tx.execute(tables.jobs.update().where(tables.jobs.c.lease.is_not(None)).values(lease=None, not_before=0.0))
    if not journal.is_whole(tx):
        # Someone has edited what was learned, and its earlier versions were stored as differences from it.
        journal.start_at(tx, tx.counters("revision")["revision"])
    for format, upgrade in (("0002", upgrades.to_0002), ("0003", upgrades.to_0003)):
        if data[_MARK] < format:
            upgrade(tx)
    if agents:
        _keep_enrolled(tx, agents, profiles)


def _keep_enrolled(tx: Transaction, agents: list[learned.Agent], profiles: list[Profile]) -> None:
    """An application has already started on this store, and may be running."""
    tx.raise_to("revision", tx.revision)
    tx.revision = tx.count("revision")
    absent = [agent for agent in agents if learned.get(tx, learned.Agent, agent.name) is None]
    for agent in absent:
        learned.put(tx, agent)
        for profile in profiles:
            if profile.agent == agent.name:
                learned.put(tx, profile)
    learned.put(tx, learned.Purge(revision=tx.revision))


def _resume_sequences(tx: Transaction, filled: Iterable[sa.Table]) -> None:
    """Rows that come with their own numbers leave PostgreSQL's sequences behind."""
    for table in filled:
        if (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            tx.execute(sa.select(sa.func.setval(sequence, sa.func.coalesce(sa.func.max(column), 1))))


def _stored(table: str, row: dict[str, Any]) -> dict[str, Any]:
    row = dict(row)
    if "body" in row:
        record = _RECORDS.get(table) or learned.KINDS[row["kind"]]
        item = record.model_validate(row["body"], extra="ignore")
        if isinstance(item, Episode):
            row["body"] = setups.body_of(item)
        elif table == "learned":  # kept to the byte, since its earlier versions are stored as differences from it
            row["body"] = to_json(row["body"]).decode()
        else:
            row["body"] = item.model_dump_json(exclude={"number"} if record is Event else None)
        if table == "learned":
            row["facets"] = learned.facets_of(item)
    if "needs" in row:
        row["needs"] = json.dumps(row["needs"])
    if row.get("before") is not None:
        row["before"] = base64.b64decode(row["before"])
    return row
