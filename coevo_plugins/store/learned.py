"""Reading and writing what was learned: agents, profiles, skills, insights and plugin state."""

import json
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray
from pydantic import JsonValue

from coevo_plugins.records.base import Record, load
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.likeness import Likeness
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.store import journal
from coevo_plugins.store.batching import batches, delete_where
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import learned, sources, vectors


class Agent(Record):
    name: str
    version: str | None = None
    since: int = 0
    """Episodes up to this number were served by an earlier version."""
    profiles: int = 0
    """How many profiles it has ever had."""
    likeness: Likeness | None = None
    """What it was last like, if it has ever come with no name."""
    prompt: str | None = None
    """A hash of its own prompt. None if that is unknown, or differs from task to task."""
    recheck: tuple[str, ...] = ()
    """The ids of the rules that were in force when that last changed, and that nobody has looked at since."""


class Entry(Record):
    """One value of a plugin's private state."""

    plugin: str
    scope: str | None
    key: str
    value: JsonValue
    episodes: tuple[str, ...] = ()

    @cached_property
    def array(self) -> NDArray[np.float64]:
        numbers = np.array(self.value, dtype=float)
        numbers.setflags(write=False)
        return numbers


class Increment(Entry):
    """A staged entry that is added to the stored number, whatever that has become."""

    amount: int | float


class Purge(Record):
    """Tells every process that items have been erased, so that it reads them all again."""

    revision: int


Item = Agent | Profile | Skill | Insight | Entry | Purge
T = TypeVar("T", bound=Item)

# Values of facets, which no scope and no agent can be called.
UNSCOPED_ONLY, EVERY_AGENT = "", "#"

_IDENTITY: dict[type[Item], tuple[str, ...]] = {
    Agent: ("name",),
    Profile: ("id",),
    Skill: ("profile", "type"),
    Insight: ("id",),
    Entry: ("plugin", "scope", "key"),
    Purge: (),
}
KINDS = {kind.__name__: kind for kind in _IDENTITY}
_COMPACT = json.JSONEncoder(separators=(",", ":"))
_OF_KIND = learned.c.kind == sa.bindparam("of")
_GET = sa.select(learned.c.body).where(_OF_KIND, learned.c.key == sa.bindparam("at"))
_SOME = sa.select(*learned.c["key", "position", "body"]).where(
    _OF_KIND, learned.c.key.in_(sa.bindparam("keys", expanding=True))
)
_UPDATE = learned.update().where(learned.c.position == sa.bindparam("at"))
_SINCE = sa.select(*learned.c["position", "revision", "kind", "key", "facets", "body"]).where(
    learned.c.revision > sa.bindparam("seen")
)
_ADD, _ADD_SOURCES = learned.insert().returning(*learned.c["position", "body"]), sources.insert()


def get(tx: Transaction, kind: type[T], *identity: str | None) -> T | None:
    if not tx.revision or (kind, *identity) not in tx.items:  # only a writer knows that nobody else has changed it
        tx.items[kind, *identity] = tx.known(kind, *identity) if tx.known else _read(tx, kind, identity)
    found: T | None = tx.items[kind, *identity]
    return found


def _read(tx: Transaction, kind: type[T], identity: Sequence[str | None]) -> T | None:
    body = tx.execute_now(_GET, {"of": kind.__name__, "at": json.dumps(identity)}).scalar()
    return None if body is None else load(kind, body)


def every(tx: Transaction, kind: type[T], mentioning: str | None = None) -> list[T]:
    """All items of a kind, oldest first. `mentioning` spares parsing those without that string value."""
    query = sa.select(learned.c.body).where(learned.c.kind == kind.__name__).order_by(learned.c.position)
    if mentioning is not None:
        query = query.where(learned.c.body.contains(json.dumps(mentioning, ensure_ascii=False), autoescape=True))
    return [load(kind, body) for body in tx.execute(query).scalars()]


def lessons(tx: Transaction) -> list[Insight]:
    """Those in use or waiting for approval, oldest first. No other insight is parsed."""
    query = sa.select(learned.c.body).where(learned.c.kind == Insight.__name__).order_by(learned.c.position)
    live = learned.c.facets.contains('"in_use":[true]') | learned.c.facets.contains('"status":["pending"]')
    rows = tx.execute(query.where(learned.c.facets.contains('"kind":["lesson"]'), live))
    return [load(Insight, body) for body in rows.scalars()]


def key_of(item: Item) -> str:
    return json.dumps(_identity(item))


def _identity(item: Item) -> list[str | None]:
    return [getattr(item, name) for name in _IDENTITY[type(item)]]


def facets_of(item: Item) -> str | None:
    """The values that an insight has for each filter. Most insights share theirs with many others."""
    if not isinstance(item, Insight):
        return None
    facets = {name: [getattr(item, name)] for name in ("kind", "type", "scope", "status", "pinned", "signature")}
    facets |= {"in_use": [item.in_use], "plugin": [item.origin.plugin]}
    facets["real"] = [item.origin.judge is None]
    if item.kind == "note" and DataKey.TRIAL in item.data:
        facets["trial"] = [True]
    if item.check:
        facets["worked"] = [True]
    if item.scope is None and not item.is_open_to(UNSCOPED_ONLY):
        facets["scope"] = [UNSCOPED_ONLY]
    holders = [*sorted(item.holders), *[EVERY_AGENT] * (item.except_for is not None)]
    return _COMPACT.encode(facets | {"holder": holders})


def parse(kind: str, body: str) -> Item:
    return load(KINDS[kind], body)


def put(tx: Transaction, item: Item) -> None:
    """An item that changes many times in a transaction is written once."""
    tx.items[place := (type(item), *_identity(item))] = item
    tx.later(_write, place)


def _write(tx: Transaction, places: list[tuple[Any, ...]]) -> None:
    changed: list[Item] = [tx.items[place] for place in dict.fromkeys(places)]
    for kind in dict.fromkeys(map(type, changed)):
        items = {key_of(item): item for item in changed if type(item) is kind}
        stored, new, updates, cited = _stored(tx, kind, items), [], [], []
        for key, item in items.items():
            row = {"revision": tx.revision, "facets": facets_of(item), "body": item.model_dump_json()}
            if (old := stored.get(key)) is None:
                new.append(row | {"kind": kind.__name__, "key": key})
                if isinstance(item, Insight):
                    cited += [{"episode": id, "insight": item.id} for id in set(item.origin.episodes)]
            elif old.body != row["body"]:
                updates.append((old, row))
        for statement, rows in ((_UPDATE, [row | {"at": old.position} for old, row in updates]), (_ADD_SOURCES, cited)):
            if rows:
                tx.execute_now(statement, rows)
        added = [(position, None, body) for position, body in tx.execute_now(_ADD, new)] if new else []
        journal.add(tx, [*((old.position, old.body, str(row["body"])) for old, row in updates), *added])


def _stored(tx: Transaction, kind: type[Item], keys: Collection[str]) -> dict[str, Any]:
    return {
        row.key: row for batch in batches(keys) for row in tx.execute(_SOME, {"of": kind.__name__, "keys": batch}).all()
    }


def insights_among(tx: Transaction, ids: Collection[str]) -> dict[str, Insight]:
    rows = _stored(tx, Insight, [json.dumps([id]) for id in ids]).values()
    return {one.id: one for one in (load(Insight, row.body) for row in rows)}


def since(tx: Transaction, revision: int) -> list[Any]:
    """The rows written after a revision, oldest first."""
    return sorted(tx.execute(_SINCE, {"seen": revision}).all(), key=itemgetter(0))


def drop(tx: Transaction, kind: type[Item], keys: Collection[str]) -> None:
    """With every earlier version. Other processes notice only a `Purge`."""
    tx.drop_caches()
    for batch in batches(keys):
        wanted = (learned.c.kind == kind.__name__) & learned.c.key.in_(batch)
        journal.drop(tx, sa.select(learned.c.position).where(wanted))
        tx.execute(learned.delete().where(wanted))


def drop_insights(tx: Transaction, ids: Collection[str]) -> None:
    drop(tx, Insight, [json.dumps([id]) for id in ids])
    delete_where(tx, sources.c.insight, ids)
    delete_where(tx, vectors.c.insight, ids)


def derived_from(tx: Transaction, episode: str) -> list[Insight]:
    ids = tx.execute(sa.select(sources.c.insight).where(sources.c.episode == episode)).scalars().all()
    return [insight for id in ids if (insight := get(tx, Insight, id))]


def bring_back(tx: Transaction, replaced: Iterable[str]) -> None:
    """Put replaced insights back in use. One that has been withdrawn meanwhile gives way to what it had replaced."""
    waiting, seen = list(replaced), set[str]()
    while waiting:
        if (id := waiting.pop()) not in seen and (old := get(tx, Insight, id)) and old.former:
            seen.add(id)
            if old.status == "retired":
                put(tx, old.model_copy(update={"status": old.former}))
            elif old.status == "withdrawn":
                waiting += old.replaces


def survivor(tx: Transaction, id: str) -> Profile | None:
    """A profile, or the one that it has since been merged into."""
    profile = get(tx, Profile, id)
    return survivor(tx, profile.merged_into) if profile and profile.merged_into else profile
