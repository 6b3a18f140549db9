"""Reading and writing what happened: episodes, the feedback ledger and the event log."""

import hashlib
import json
import math
import time
from collections.abc import Collection, Sequence
from typing import Any, Literal

import sqlalchemy as sa

from coevo_plugins.records.base import load
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import FeedbackError
from coevo_plugins.records.feedback import Feedback, is_empty
from coevo_plugins.records.task import Task, is_tag
from coevo_plugins.store import setups
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import FAILED, counters, episodes, events, feedback

PERSON = "person"
HIGHEST = "episodes.highest"  # so that a forgotten episode's number isn't used again
_LOOK_BACK = 20_000  # episodes
_LARGEST = 2**31 - 1  # that a database takes for a number
_NO_CHANGE = ("note", "credited", "control_recorded", "bad_reply", "rewarded", "abandoned")

# Statements that run for every task are built once: building one costs more than running it.
_NEWEST = sa.select(episodes.c.number, episodes.c.body, episodes.c.setups).order_by(episodes.c.number.desc())
_BY_ID = _NEWEST.where(episodes.c.id == sa.bindparam("id"))
_BY_IDS = _NEWEST.where(episodes.c.id.in_(sa.bindparam("ids", expanding=True)))
_LAST_NUMBERS = sa.select(
    sa.select(sa.func.max(episodes.c.number)).scalar_subquery(),
    sa.select(counters.c.value).where(counters.c.name == HIGHEST).scalar_subquery(),
)
_AT = sa.bindparam("at", type_=sa.String)
_UPDATE = episodes.update().where(episodes.c.id == _AT)
_LEARN = _UPDATE.where(~episodes.c.learned).values(learned=True)
_NEEDS = sa.select(episodes.c.needs).where(episodes.c.id == _AT)
_LATEST_FEEDBACK = (
    feedback.select().where(feedback.c.episode == _AT, feedback.c.source == PERSON).order_by(feedback.c.revision.desc())
)
_SINCE = events.c.revision >= sa.bindparam("since")
_ROLLBACKS = events.select().where(events.c.kind == "rolled_back", _SINCE).order_by(-events.c.number)
_ADD_EPISODE, _ADD_FEEDBACK = episodes.insert(), feedback.insert()
_ADD_EVENTS = events.insert()
_ADD_EVENT = _ADD_EVENTS.returning(events.c.number)


def thread_of(task: Task, pool: Sequence[str], turns: Sequence[str]) -> str:
    """Names a conversation: by its tag, or else by what the user has said, which survives a rebuilt team."""
    said = None if task.conversation else "\n".join(filter(None, turns))
    return hashlib.sha256(json.dumps([task.scope, sorted(pool), task.conversation, said]).encode()).hexdigest()


def last_number(tx: Transaction) -> int:
    return max(int(number or 0) for number in tx.execute(_LAST_NUMBERS).one())


def add_episode(tx: Transaction, episode: Episode, thread: str, needs: Collection[str]) -> Episode:
    episode = episode.model_copy(update={"number": last_number(tx) + 1})
    task = episode.task
    columns = {
        "revision": tx.revision,
        "key": task.key,
        "thread": thread,
        "type": task.type,
        "scope": task.scope,
        "variant": episode.variant,
        "practice": episode.purpose == "practice",
        "rated": False,
        "learned": False,
    }
    row = {"number": episode.number, "id": episode.id, "needs": json.dumps(sorted(needs)), **columns}
    tx.execute(_ADD_EPISODE, {**row, "setups": setups.add(tx, episode), "body": setups.body_of(episode)})
    return episode


def update_episode(tx: Transaction, episode: Episode) -> None:
    score, judged = (episode.score, None) if episode.rated else (None, episode.score)
    values = {"rated": episode.rated, "score": score, "judge": episode.judge, "judged": judged}
    tx.later(_UPDATE, {"at": episode.id, **values, "body": setups.body_of(episode)})


def retag(tx: Transaction, episode: Episode) -> Episode:
    tx.execute(_UPDATE, {"at": episode.id, "scope": episode.task.scope, "type": episode.task.type})
    tx.count("retagged")  # so that every process's search index is built again
    update_episode(tx, episode)
    return episode


def get_episode(tx: Transaction, id: str) -> Episode | None:
    return _first(tx, tx.execute(_BY_ID, {"id": id}).first()) if is_tag(id) else None


def get_episodes(tx: Transaction, ids: Collection[str]) -> dict[str, Episode]:
    return {one.id: one for one in setups.episodes_of(tx, tx.execute(_BY_IDS, {"ids": list(ids)}).all())}


def by_key(tx: Transaction, key: str, scope: str | None) -> Episode | None:
    """The latest episode with the application's key. Scopes may reuse a key, so then one must be named."""
    if not is_tag(key):
        return None
    keyed = episodes.c.key == key
    if scope is not None:
        keyed &= episodes.c.scope == scope
    elif len(tx.execute(sa.select(episodes.c.scope).where(keyed).distinct().limit(2)).all()) > 1:
        raise FeedbackError(f"Several scopes use the key {key!r}. Say which: --scope, or `with tagged(scope=...)`.")
    return _first(tx, tx.execute(_NEWEST.where(keyed).limit(1)).first())


def last_in_thread(tx: Transaction, thread: str) -> Episode | None:
    return _first(tx, tx.execute(_NEWEST.where(episodes.c.thread == thread).limit(1)).first())


def first_time_learned(tx: Transaction, id: str) -> bool:
    """True once for each episode, however often its feedback is revised."""
    return bool(tx.execute_now(_LEARN, {"at": id}).rowcount)


def needs_of(tx: Transaction, id: str) -> list[str]:
    return list(json.loads(tx.execute(_NEEDS, {"at": id}).scalar_one()))


def recent_episodes(
    tx: Transaction,
    limit: int | None,
    *,
    type: str | None = None,
    scopes: Collection[str | None] | None = None,
    rated: bool = False,
    judged: bool = False,
    purpose: str | None = None,
    oldest: bool = False,
    failed: bool = False,
    before: int | None = None,
    among: Collection[int] | None = None,
) -> list[Episode]:
    """Newest first, or `oldest`. `scopes=None` means all. With `rated`, `judged` also accepts a judge's score."""
    query = (_NEWEST.order_by(None).order_by(episodes.c.number) if oldest else _NEWEST).limit(limit)
    if tx.horizon:
        query = query.where(episodes.c.number > tx.horizon)
    if before is not None:
        query = query.where(episodes.c.number < min(before, _LARGEST))
    own_type: sa.ColumnElement[Any] = episodes.c.type
    own_scope: sa.ColumnElement[Any] = episodes.c.scope
    if among is not None:  # the empty suffix keeps the planner off indexes that would match far more
        query, own_type, own_scope = query.where(episodes.c.number.in_(among)), own_type + "", own_scope + ""
    if failed:
        query = query.where(FAILED)
    if type is not None:
        query = query.where(own_type == type)
    if scopes is not None:
        query = query.where(sa.or_(*(own_scope == scope for scope in scopes)))
    if rated:
        query = query.where(episodes.c.rated | episodes.c.judged.is_not(None) if judged else episodes.c.rated)
    if purpose is not None:
        query = query.where(episodes.c.practice == (purpose == "practice"))
    return setups.episodes_of(tx, tx.execute(query).all())


def recent_by_scope(tx: Transaction, limit: int, each: int, type: str | None, failed: bool) -> list[Episode]:
    """Scoped episodes with real feedback, newest first, and at most `each` from one scope."""
    rank = sa.func.row_number().over(partition_by=episodes.c.scope, order_by=episodes.c.number.desc())
    ranked = sa.select(episodes.c.number, rank.label("rank")).where(
        episodes.c.number > last_number(tx) - _LOOK_BACK, episodes.c.scope.is_not(None), episodes.c.rated
    )
    if type is not None:
        ranked = ranked.where(episodes.c.type == type)
    if failed:
        ranked = ranked.where(episodes.c.score.is_(None) | (episodes.c.score < 1))
    rows = ranked.subquery()
    wanted = episodes.c.number.in_(sa.select(rows.c.number).where(rows.c.rank <= each))
    return setups.episodes_of(tx, tx.execute(_NEWEST.where(wanted).limit(limit)).all())


def judged_by(tx: Transaction, judge: str) -> list[Episode]:
    """Newest first, with those whose score is already void and hasn't been redone."""
    query = _NEWEST.where(episodes.c.judge == judge, ~episodes.c.practice)
    return setups.episodes_of(tx, tx.execute(query).all())


def latest_feedback(tx: Transaction, episode: str) -> tuple[int, Feedback | None]:
    """The number of the ledger's last revision for an episode, and its feedback in force. None if there is none.

    The ledger keeps what a rollback has undone, be that feedback or its withdrawal, but that is not in force.
    """
    if not (rows := tx.execute(_LATEST_FEEDBACK, {"at": episode}).all()):
        return 0, None
    last = rows[0].revision
    moment = math.inf
    for rollback in tx.execute(_ROLLBACKS, {"since": rows[-1].added}):
        if rollback.revision <= moment:  # or a later rollback has undone this one
            moment = json.loads(rollback.body)["data"].get("revision", rollback.revision)
            rows = [row for row in rows if not moment < row.added <= rollback.revision]
    return last, None if not rows or is_empty(given := load(Feedback, rows[0].body)) else given


def rolled_back_since_feedback(tx: Transaction, episode: str) -> bool:
    given = tx.execute(_LATEST_FEEDBACK, {"at": episode}).first()
    latest = read_events(tx, ["rolled_back"], limit=1)
    return bool(given and latest and latest[0].created.timestamp() >= given.created)


def by_number(tx: Transaction, number: int) -> Episode | None:
    return _first(tx, tx.execute(_NEWEST.where(episodes.c.number == min(number, _LARGEST))).first())


def add_judgement(tx: Transaction, episode: str, judge: str, given: Feedback) -> None:
    _add_aside(tx, episode, given, f"judge {judge}")


def add_unused_feedback(tx: Transaction, episode: str, given: Feedback) -> None:
    _add_aside(tx, episode, given, "unused")


def _add_aside(tx: Transaction, episode: str, given: Feedback, source: str) -> None:
    last = tx.execute(sa.select(sa.func.max(feedback.c.revision)).where(feedback.c.episode == episode)).scalar()
    add_feedback(tx, episode, (last or 0) + 1, given, source)


def add_feedback(tx: Transaction, episode: str, revision: int, given: Feedback, source: str = PERSON) -> None:
    row = {"episode": episode, "source": source, "revision": revision, "created": time.time()}
    tx.execute(_ADD_FEEDBACK, {**row, "body": given.model_dump_json()})


def add_event(tx: Transaction, event: Event, *, numbered: bool = True) -> Event:
    """Where nobody will read its number from the result, it is written together with others."""
    body = event.model_dump_json(exclude={"number"})
    row = {"revision": tx.revision, "kind": event.kind, "episode": event.episode, "body": body}
    if not numbered:
        tx.later(_ADD_EVENTS, row)
        return event
    tx.flush(_ADD_EVENTS)
    return event.model_copy(update={"number": tx.execute_now(_ADD_EVENT, row).scalar_one()})


def read_events(
    tx: Transaction,
    kinds: Collection[str] | None = None,
    episode: str | None = None,
    limit: int | None = None,
    *,
    before: int | None = None,
    by: Literal["people", "learning"] | None = None,
) -> list[Event]:
    """The latest, oldest first. Whatever learning does is about an episode, and what a person does is about none."""
    query = events.select().order_by(events.c.number.desc()).limit(limit)
    if before is not None:
        query = query.where(events.c.number < min(before, _LARGEST))
    if by == "people":
        query = query.where(events.c.episode.is_(None))
    if by == "learning":  # the empty suffix keeps the planner off that index, after which it would have to sort
        query = query.where((events.c.episode + "").is_not(None), events.c.kind.not_in(_NO_CHANGE))
    if kinds is not None:
        query = query.where(events.c.kind.in_(kinds))
    if episode is not None:
        query = query.where(events.c.episode == episode)
    return [load(Event, row.body).model_copy(update={"number": row.number}) for row in tx.execute(query)][::-1]


def _first(tx: Transaction, row: Any) -> Episode | None:
    return setups.episodes_of(tx, [row])[0] if row else None
