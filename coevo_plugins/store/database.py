"""Opening a store, bringing its format up to date, and transactions."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from coevo_plugins import forks
from coevo_plugins.records.errors import StoreError, StoreUnavailable
from coevo_plugins.store import backends, tables
from coevo_plugins.store.backends import backend_for

_migrating = threading.Lock()  # Alembic keeps its context in module globals


class Transaction:
    """A connection. One that writes holds the store's only write lock, and has a revision of its own.

    A writer remembers what it has read, since nobody else can change it, and sends alike writes together.
    """

    def __init__(self, connection: sa.Connection, revision: int = 0) -> None:
        self.connection = connection
        self.revision = revision
        self.items: dict[tuple[Any, ...], Any] = {}
        """The learned items that it has read or written, by kind and identity."""
        self.known: Callable[..., Any] | None = None
        """Gives an item as it was when the transaction began, from a copy in memory."""
        self.horizon = 0
        """Lists and totals of episodes leave out those up to this number, so that their cost has a bound."""
        self._counts: dict[str, int] = {}
        self._waiting: dict[sa.Executable | Callable[..., None], list[Any]] = {}

    def execute(self, statement: sa.Executable, values: Any = None) -> "sa.CursorResult[*tuple[Any, ...]]":
        self.flush()
        return self.execute_now(statement, values)

    def execute_now(self, statement: sa.Executable, values: Any = None) -> "sa.CursorResult[*tuple[Any, ...]]":
        """Ahead of the writes that wait, for a statement that none of them affects."""
        return self.connection.execute(statement, values)

    def later(self, write: sa.Executable | Callable[["Transaction", list[Any]], None], *rows: Any) -> None:
        """Have a statement or a function run once for all its rows, before the next `execute` or the commit."""
        if rows:
            self._waiting.setdefault(write, []).extend(rows)
        if not self.revision:  # a migration
            self.flush()

    def flush(self, only: sa.Executable | None = None) -> None:
        if only is None:
            waiting, self._waiting = self._waiting, {}
        else:
            waiting = {only: self._waiting.pop(only)} if only in self._waiting else {}
        for write, rows in waiting.items():
            if callable(write):
                write(self, rows)
            else:
                self.execute_now(write, rows)

    def drop_caches(self) -> None:
        """Before items or counters are changed by plain SQL."""
        self.flush()
        self.items, self.known, self._counts = {}, None, {}

    def counters(self, *names: str) -> dict[str, int]:
        if not self.revision or not self._counts.keys() >= set(names):
            found = self.execute(_COUNTERS, {"names": names})
            self._counts |= dict.fromkeys(names, 0) | {row.name: row.value for row in found}
        return {name: self._counts[name] for name in names}

    def add(self, name: str, amount: int) -> None:
        """Add to a counter."""
        self.later(_ADD, {"name": name, "amount": amount})
        if name in self._counts:
            self._counts[name] += amount

    def count(self, name: str, amount: int = 1) -> int:
        """Add to a counter, and return its new value."""
        self.add(name, amount)
        return self.counters(name)[name]

    def raise_to(self, name: str, value: int) -> None:
        self.add(name, max(0, value - self.counters(name)[name]))


_COUNTERS = sa.select(tables.counters).where(tables.counters.c.name.in_(sa.bindparam("names", expanding=True)))
_UPSERT = (
    "INSERT INTO coevo_counters (name, value) VALUES (:name, :amount) "
    "ON CONFLICT (name) DO UPDATE SET value = coevo_counters.value + excluded.value"
)
_ADD, _NEXT = sa.text(_UPSERT), sa.text(f"{_UPSERT} RETURNING value")


class Database:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._backend = backend_for(location)
        self._engine = self._backend.engine
        self.name = self._backend.name
        self._lock = threading.RLock()
        self._opened = self._closed = False
        self._outage: tuple[float, str] = (0.0, "")
        forks.watch(self)

    def open(self) -> None:
        """Check the format, and bring it up to date. Until that has worked, every transaction tries it first."""
        with self._guard():
            pass

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        # An in-memory store is a single connection, so its readers queue too.
        with self._guard(), self._lock if self._backend.in_memory else nullcontext(), self._connect() as connection:
            yield Transaction(connection)

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Transaction]:
        with self._guard(), self._turn(), self._connect() as connection, connection.begin():
            self._backend.begin_write(connection, durable)
            # This row's lock also serialises the writers on a database server.
            revision = connection.execute(_NEXT, {"name": "revision", "amount": 1}).scalar_one()
            yield (transaction := Transaction(connection, revision))
            transaction.flush()

    @contextmanager
    def snapshot(self) -> Iterator[Transaction]:
        """Reads that all see one moment, and hold up no writer."""
        with self.read() as tx:
            self._backend.begin_snapshot(tx.connection)
            yield tx

    def private_copy(self) -> "Database":
        """What has been learned, in memory, without the episodes. Nothing is written here, not even an upgrade."""
        with (
            self._guard(opening=False),
            self._lock if self._backend.in_memory else nullcontext(),
            self._connect() as connection,
        ):
            self._backend.begin_snapshot(connection)
            if (found := self._format(connection)) not in (None, tables.FORMAT):
                raise StoreError(f"{self.name} has the older format {found}. Upgrade it, or a copy, with coevo status.")
            with (copy := Database(":memory:")).write() as tx:
                for table in (tables.counters, tables.learned, tables.vectors) if found else ():
                    tx.execute(table.delete())
                    for rows in connection.execute(table.select()).mappings().partitions(1000):
                        tx.execute(table.insert(), rows)
        return copy

    def shred(self) -> None:
        with self._turn(), self.read() as tx:
            self._backend.shred(tx.connection)

    def close(self) -> None:
        self._closed = True
        with forks.delayed(), self._lock if self._backend.in_memory else nullcontext():
            self._engine.dispose()

    def before_fork(self) -> None:
        # A child that inherits an open SQLite file believes that it holds the parent's locks, and may corrupt it.
        if not self._backend.in_memory:
            self._engine.dispose()

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """This process's writers queue here, which is fairer and cheaper than polling the database's lock."""
        if not self._lock.acquire(timeout=2 * backends.BUSY_SECONDS):
            raise StoreUnavailable(f"Can't use the store {self.name}: it is locked.")
        try:
            yield
        finally:
            self._lock.release()

    def _connect(self) -> sa.Connection:
        until, reason = self._outage
        if time.monotonic() < until:
            raise StoreUnavailable(reason)
        started = time.monotonic()
        try:
            return self._engine.connect()
        except sa.exc.SQLAlchemyError as error:
            # Where failing is slow, as with a host that doesn't reply, spare the next callers the wait.
            self._outage = (2 * time.monotonic() - started, str(self._named(error)))
            raise

    @contextmanager
    def _guard(self, opening: bool = True) -> Iterator[None]:
        if self._closed:
            raise StoreError(f"The store {self.name} is closed.")
        try:
            with forks.delayed():
                if opening and not self._opened:
                    self._open()
                yield
        except (sa.exc.SQLAlchemyError, sqlite3.Error) as error:
            raise self._named(error) from error

    def _named(self, error: Exception) -> StoreError:
        cause = getattr(error, "orig", None) or error
        kind = StoreUnavailable if self._backend.may_pass(cause) else StoreError
        # PostgreSQL's later lines may quote the row.
        return kind(f"Can't use the store {self.name}: {str(cause).partition(chr(10))[0].rstrip('.')}.")

    def _open(self) -> None:
        with self._turn():
            with self._connect() as connection:
                outdated = not self._opened and self._format(connection) != tables.FORMAT
                self._backend.keep_private(connection)
            if outdated:
                with self._backend.migrating() as connection:
                    self._migrate(connection)
                self._engine = self._backend.engine
        self._opened = True

    def _migrate(self, connection: sa.Connection) -> None:
        from alembic import command, config

        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with _migrating:
            self._backend.begin_migration(connection)
            command.upgrade(settings, "head")
            connection.commit()

    def _format(self, connection: sa.Connection) -> str | None:
        names = sa.inspect(connection).get_table_names()
        if tables.VERSION_TABLE not in names:
            self._backend.check_unclaimed(names)
            return None
        found = str(connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(tables.VERSION_TABLE))))
        if found > tables.FORMAT:
            raise StoreError(
                f"{self.name} has format {found}, and this version reads up to {tables.FORMAT}. Upgrade coevo-plugins."
            )
        return found
