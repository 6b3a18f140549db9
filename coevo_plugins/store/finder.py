"""Finding episodes by their words and their members.

The index is built on first use, and kept in memory. So serving pays nothing for it, and `forget` has no copy to reach.
"""

import json
import sqlite3
import threading
from collections.abc import Iterator

import sqlalchemy as sa
from pydantic_core import from_json

from coevo_plugins import forks
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.privacy import words
from coevo_plugins.store import tombstones
from coevo_plugins.store.batching import batches
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import episodes

_AT_ONCE = 200
_PART = 2_000  # tasks in each table, so that a common word is looked up only in the latest
_CHARS = 20_000  # of a task, and of its answer


class Finder:
    def __init__(self) -> None:
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._index: sqlite3.Connection | None = None
        self._last = self._revision = self._retagged = self._parts = 0

    def numbers(
        self, tx: Transaction, search: str, member: str | None, type: str | None, before: int | None
    ) -> Iterator[list[int]]:
        """In batches, newest first. Each word of `search` must begin a word of the task, its answer, key or id."""
        terms = [f'text: "{" ".join(own)}"*' for part in search.split() if (own := words(part))]
        if search.strip() and not terms:
            return
        # A member may seldom have worked on a type, so the two are looked up together.
        query = " AND ".join(
            terms + [f"{tag}: {_token(name)}" for tag, name in (("members", member), ("type", type)) if name]
        )
        with self._lock:
            index, newest = self._caught_up(tx), min(self._last, before or self._last)
        for part in range(newest // _PART, -1, -1):
            with self._lock:
                rows = index.execute(
                    f"SELECT rowid FROM part{part}(?) WHERE rowid <= ? ORDER BY rowid DESC", (query, newest)
                )
                found = [number for (number,) in rows]
            yield from batches(found, _AT_ONCE)

    def _caught_up(self, tx: Transaction) -> sqlite3.Connection:
        now = tx.counters("revision", "retagged")
        if self._index is None or now["retagged"] != self._retagged or tombstones.any_since(tx, self._revision):
            self._index, self._last, self._parts = sqlite3.connect(":memory:", check_same_thread=False), 0, 0
        self._revision, self._retagged = now["revision"], now["retagged"]
        news = sa.select(*episodes.c["number", "type", "body"]).order_by(episodes.c.number).limit(5 * _AT_ONCE)
        while True:
            rows = tx.execute(news.where(episodes.c.number > self._last)).all()
            with self._index:
                while self._parts <= (rows[-1].number if rows else 0) // _PART:
                    self._index.execute(
                        f"CREATE VIRTUAL TABLE part{self._parts} USING fts5(text, members, type, content='')"
                    )
                    self._parts += 1
                for number, type, body in rows:
                    add = f"INSERT INTO part{number // _PART} (rowid, text, members, type) VALUES (?, ?, ?, ?)"
                    self._index.execute(add, (number, *_entry(body), _token(type)))
            if not rows:
                return self._index
            self._last = rows[-1].number


def _entry(body: str) -> tuple[str, str]:
    episode = from_json(body)
    parts = (episode["task"]["text"], episode["answer"], episode["task"].get("key"), episode["id"])
    text = " ".join(as_text(part)[:_CHARS] for part in parts)
    worked = (
        one for run in episode["runs"] for one in run["attempts"] if one.get("trace") or one["answer"] is not None
    )
    # SQLite would take a sentence in a script without spaces for one word.
    return text if text.isascii() else " ".join(words(text)), " ".join(_token(one["agent"]) for one in worked)


def _token(name: str | None) -> str:
    return "m" + json.dumps(name).encode().hex()
