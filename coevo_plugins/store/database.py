"""Opening a store, bringing its format up to date, and transactions."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from coevo_plugins.records.errors import StoreError
from coevo_plugins.store import tables

_BUSY_SECONDS = 15
_migrating = threading.Lock()  # Alembic keeps its context in module globals


class Transaction:
    """A connection. One that writes holds the store's only write lock, and has a revision of its own."""

    def __init__(self, connection: sa.Connection, revision: int = 0) -> None:
        self.execute = connection.execute
        self.revision = revision

    def counters(self, *names: str) -> dict[str, int]:
        found = self.execute(_COUNTERS, {"names": names})
        return dict.fromkeys(names, 0) | {row.name: row.value for row in found}

    def count(self, name: str, amount: int = 1) -> int:
        """Add to a counter, and return its new value."""
        value: int | None = self.execute(_COUNT, {"counter": name, "amount": amount}).scalar()
        if value is None:
            self.execute(tables.counters.insert(), {"name": name, "value": amount})
        return amount if value is None else value


_COUNTERS = sa.select(tables.counters).where(tables.counters.c.name.in_(sa.bindparam("names", expanding=True)))
_COUNT = (
    tables.counters.update()
    .where(tables.counters.c.name == sa.bindparam("counter"))
    .values(value=tables.counters.c.value + sa.bindparam("amount"))
    .returning(tables.counters.c.value)
)


class Database:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        url = _url(location)
        self._sqlite = url.get_backend_name() == "sqlite"
        self._memory = self._sqlite and url.database in (None, "", ":memory:")
        self.name = (url.database or ":memory:") if self._sqlite else url.render_as_string(hide_password=True)
        self._lock = threading.RLock()
        self._closed = False
        options: dict[str, Any] = {"poolclass": sa.StaticPool} if self._memory else {}
        if self._sqlite:
            # With no isolation level the driver leaves BEGIN to us.
            options["connect_args"] = {"check_same_thread": False, "timeout": _BUSY_SECONDS, "isolation_level": None}
        with self._named_errors():
            self._engine = sa.create_engine(url, hide_parameters=True, **options)
            if self._sqlite:
                # Or forgotten text would linger in freed pages.
                sa.event.listen(self._engine, "connect", lambda raw, _: raw.execute("PRAGMA secure_delete=ON"))
            try:
                self._open()
            except BaseException:
                self._engine.dispose()
                raise

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        # An in-memory store is a single connection, so its readers queue too.
        lock: AbstractContextManager[Any] = self._lock if self._memory else nullcontext()
        with lock, self._named_errors(), self._engine.connect() as connection:
            yield Transaction(connection)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self._locked() as connection:
            transaction = Transaction(connection)
            # This row's lock also puts the writers of a database server in single file.
            transaction.revision = transaction.count("revision")
            yield transaction

    @contextmanager
    def snapshot(self) -> Iterator[Transaction]:
        """Reads that all see one moment, and hold up no writer."""
        with self.read() as tx:
            tx.execute(sa.text("BEGIN" if self._sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
            yield tx

    def shred(self) -> None:
        """Empty SQLite's write-ahead log, which holds old copies of what was deleted."""
        if self._sqlite:
            with self.read() as tx:
                if tx.execute(sa.text("PRAGMA wal_checkpoint(TRUNCATE)")).one()[0]:
                    raise StoreError(f"It is erased, but a reader keeps old copies in {self.name}-wal. Forget again.")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._engine.dispose()

    @contextmanager
    def _locked(self) -> Iterator[sa.Connection]:
        with self._lock, self._named_errors(), self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        if self._closed:
            raise StoreError(f"The store {self.name} is closed.")
        try:
            yield
        except (sa.exc.SQLAlchemyError, sqlite3.Error, ImportError) as error:
            raise StoreError(f"Can't use the store {self.name}: {getattr(error, 'orig', error)}") from error

    def _open(self) -> None:
        with self._engine.connect() as connection:
            if self._format(connection) == tables.FORMAT:
                return
            if self._sqlite:
                _use_wal(connection)
        from alembic import command, config

        with _migrating, self._locked() as connection:
            settings = config.Config(attributes={"connection": connection})
            folder = Path(__file__).with_name("migrations")
            settings.set_main_option("script_location", str(folder).replace("%", "%%"))
            command.upgrade(settings, "head")

    def _format(self, connection: sa.Connection) -> str | None:
        names = sa.inspect(connection).get_table_names()
        if tables.VERSION_TABLE not in names:
            if names and self._sqlite:
                raise StoreError(f"{self.name} is another program's database. Choose a new file for the store.")
            return None
        found = str(connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(tables.VERSION_TABLE))))
        if found > tables.FORMAT:
            raise StoreError(
                f"{self.name} has format {found}, and this version reads up to {tables.FORMAT}. Upgrade coevo-plugins."
            )
        return found


def _use_wal(connection: sa.Connection) -> None:
    """SQLite's busy timeout doesn't cover this switch, which processes that start together all make."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            return
        except sa.exc.OperationalError as error:
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _url(location: str | os.PathLike[str]) -> sa.URL:
    if not isinstance(location, str | os.PathLike) or not str(location).strip():
        raise StoreError(f'store= takes a path, a database URL or ":memory:", not {location!r}.')
    text = os.fspath(location)
    if "://" in text:
        try:
            return sa.make_url(text)
        except (sa.exc.ArgumentError, ValueError):
            raise StoreError("store= looks like a database URL, but can't be parsed as one.") from None
    if text == ":memory:":
        return sa.URL.create("sqlite")
    path = Path(text).expanduser().absolute()
    if path.is_dir():
        raise StoreError(f"The store {path} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise StoreError(f"Can't create the store {path}: the folder {path.parent} doesn't exist.")
    return sa.URL.create("sqlite", database=str(path))
