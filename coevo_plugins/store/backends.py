"""What differs between SQLite and PostgreSQL."""

import os
import re
import sqlite3
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from coevo_plugins.records.errors import StoreError

BUSY_SECONDS = 15
_PATIENCE = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
_MIGRATION_LOCK = 0x636F65766F
# A host that freezes while it writes would otherwise hold the write lock for ever.
_BOUND_WAITS = sa.text(
    f"SELECT set_config('lock_timeout', '{BUSY_SECONDS}s', true), "
    "set_config('idle_in_transaction_session_timeout', '60s', true)"
)

# Closing any descriptor of a file drops the process's locks on it, so no thread may connect while another creates it.
_creating = threading.Lock()


class SQLite:
    def __init__(self, url: sa.URL) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise StoreError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and a store needs 3.35 or later. "
                "Use a newer build of Python, or PostgreSQL."
            )
        self.name = url.database or ":memory:"
        self.in_memory = self.name == ":memory:"
        if url.query.get("uri") is None and not self.in_memory and _is_read_only(Path(self.name)):
            # To read a WAL store, SQLite makes files beside it, unless it is told that nothing will change.
            read_only = {"uri": "true", "immutable": "1"}
            url = url.set(database=Path(self.name).absolute().as_uri(), query=read_only)
        # With no isolation level the driver leaves BEGIN to us.
        connect = {"check_same_thread": False, "timeout": BUSY_SECONDS, "isolation_level": None}
        pool: dict[str, Any] = {"poolclass": sa.StaticPool} if self.in_memory else {}
        self.engine = sa.create_engine(url, hide_parameters=True, connect_args=connect, **pool)
        # Or forgotten text would linger in freed pages.
        sa.event.listen(self.engine, "connect", lambda raw, _: raw.execute("PRAGMA secure_delete=ON"))
        self._path = None if self.in_memory or "uri" in url.query else os.path.realpath(self.name)
        sa.event.listen(self.engine, "do_connect", lambda *_: self._create())

    def _create(self) -> None:
        """SQLite would let every user read a new file. Its logs and journals get the mode that the file has."""
        with _creating, suppress(OSError):  # it exists, or SQLite will say what is wrong
            if self._path:
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    def keep_private(self, connection: sa.Connection) -> None:
        """Take back the reading that a default mode gave everyone. Those who may write were let in on purpose."""
        file = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
        for path in (file + end for end in ("", "-wal", "-shm", "-journal") if file):
            with suppress(OSError):  # it is absent, another user's, or on a read-only disk
                mode = stat.S_IMODE(os.stat(path).st_mode)
                if mode & stat.S_IROTH and mode & stat.S_IWUSR and not mode & stat.S_IWOTH:
                    os.chmod(path, mode & (0o770 if mode & stat.S_IWGRP else 0o700))

    def begin_write(self, connection: sa.Connection, durable: bool) -> None:
        # Either way it survives a killed process. Only a durable one waits for the disk, to survive a power cut.
        if connection.info.get("durable") != durable:
            connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            connection.info["durable"] = durable
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def begin_snapshot(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    @contextmanager
    def migrating(self) -> Iterator[sa.Connection]:
        """A store in a read-only folder can't be upgraded, so a temporary copy is, and is read in its place."""
        if self.engine.url.query.get("immutable") is None:
            with self.engine.connect() as connection:
                yield connection
            return
        self._copy = tempfile.TemporaryDirectory(prefix="coevo-")
        copy = Path(self._copy.name, "store.db")
        with self.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(copy),))
        writable = SQLite(sa.URL.create("sqlite", database=str(copy))).engine
        with writable.connect() as connection:
            yield connection
        writable.dispose()
        self.engine.dispose()
        self.engine = SQLite(self.engine.url.set(database=copy.as_uri())).engine

    def begin_migration(self, connection: sa.Connection) -> None:
        """The busy timeout doesn't cover the switch to WAL, which processes that start together all make."""
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                return self.begin_write(connection, durable=True)
            except sa.exc.OperationalError as error:
                if "locked" not in str(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def check_unclaimed(self, tables: list[str]) -> None:
        if tables:
            raise StoreError(f"{self.name} is another program's database. Choose a new file for the store.")

    def shred(self, connection: sa.Connection) -> None:
        """Rewrite the file and empty its log. Even with secure_delete, a page keeps rows that have moved out of it."""
        connection.exec_driver_sql("VACUUM")
        if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
            raise StoreError(f"Erased, but an open reader keeps old copies in {self.name}-wal. Forget it again.")

    def may_pass(self, error: BaseException) -> bool:
        passing = ("BUSY", "LOCKED", "FULL", "READONLY", "IOERR", "CANTOPEN", "NOMEM", "PROTOCOL")
        name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        return isinstance(error, sqlite3.OperationalError) and name.startswith(passing)


class PostgreSQL:
    in_memory = False

    def __init__(self, url: sa.URL) -> None:
        self.name = url.difference_update_query(["password", "sslpassword"]).render_as_string(hide_password=True)
        connect: dict[str, Any] = {name: value for name, value in _PATIENCE.items() if name not in url.query}
        if url.drivername.partition("+")[2] in ("", "psycopg"):
            connect["prepare_threshold"] = None  # behind PgBouncer, the next transaction may get another connection
        try:
            self.engine = sa.create_engine(
                url if "+" in url.drivername else url.set(drivername="postgresql+psycopg"),
                hide_parameters=True,
                pool_pre_ping=True,
                pool_timeout=BUSY_SECONDS,
                isolation_level="READ COMMITTED",  # a writer that waited for the lock must see what came before it
                connect_args=connect,
            )
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise StoreError(f"A PostgreSQL store needs the extra [postgres] of coevo-plugins: {error}") from None

    def begin_write(self, connection: sa.Connection, durable: bool) -> None:
        connection.execute(_BOUND_WAITS)

    def begin_snapshot(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def migrating(self) -> AbstractContextManager[sa.Connection]:
        return self.engine.connect()

    def begin_migration(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")

    def check_unclaimed(self, tables: list[str]) -> None:
        """The database may be shared with the application, since our tables have a prefix."""

    def keep_private(self, connection: sa.Connection) -> None:
        """The server grants other roles nothing on a new table."""

    def shred(self, connection: sa.Connection) -> None:
        """The server reclaims deleted rows when it vacuums."""

    def may_pass(self, error: BaseException) -> bool:
        if state := getattr(error, "sqlstate", None):
            # Connections, read-only or timed-out transactions, conflicts, resources, locks, shutdowns and I/O.
            return bool(state.startswith(("08", "25", "40", "53", "55P03", "57", "58")))
        # A failed connection has no code, and a wrong password or database name won't fix itself.
        misnamed = any(words in str(error) for words in ("authentication failed", "does not exist", "no password"))
        return type(error).__name__ in ("OperationalError", "ConnectionTimeout", "TimeoutError") and not misnamed


def backend_for(location: str | os.PathLike[str]) -> SQLite | PostgreSQL:
    url = _url(location)
    if url.get_backend_name() == "sqlite":
        return SQLite(url)
    if url.get_backend_name() in ("postgresql", "postgres"):
        return PostgreSQL(url)
    raise StoreError(f"A store must use SQLite or PostgreSQL, not {url.get_backend_name()}.")


def _is_read_only(path: Path) -> bool:
    """Whether it is in a read-only folder, with no writer at work."""
    writable = os.access(path.parent, os.W_OK, effective_ids=os.access in os.supports_effective_ids)
    return not writable and path.exists() and not Path(f"{path}-wal").exists()


def _url(location: str | os.PathLike[str]) -> sa.URL:
    if not isinstance(location, str | os.PathLike) or not str(location).strip():
        raise StoreError(f'store= takes a path, a database URL or ":memory:", not {location!r}.')
    text = os.fspath(location)
    if "://" in text:
        try:
            return sa.make_url(text)
        except (sa.exc.ArgumentError, ValueError):
            raise StoreError("store= looks like a database URL, but can't be parsed as one.") from None
    if re.search(r"(?:^|\s)(?:host|hostaddr|dbname|password|service)\s*=", text):
        raise StoreError("store= looks like a libpq connection string. Write it as postgresql://user@host/database.")
    if text == ":memory:":
        return sa.URL.create("sqlite")
    path = Path(text).expanduser().absolute()
    if path.is_dir():
        raise StoreError(f"The store {path} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise StoreError(f"Can't create the store {path}: the folder {path.parent} doesn't exist.")
    return sa.URL.create("sqlite", database=str(path))
