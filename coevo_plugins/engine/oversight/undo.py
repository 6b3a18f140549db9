"""Checkpoints, rollback and forgetting."""

from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.engine.writes.insights import keep_repeated
from coevo_plugins.records.base import is_id
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import Profile, Skill, is_first
from coevo_plugins.store import checkpoints, credits, erasure, history, jobs, journal, learned
from coevo_plugins.store.database import Transaction


def checkpoint(tx: Transaction, name: str) -> Event:
    if not isinstance(name, str) or not name.strip() or name.strip().isdigit():
        raise SetupError(f"A checkpoint can't be called {name!r}. Use a name that isn't just a number, as events are.")
    if name in checkpoints.every(tx):
        raise SetupError(f"There is already a checkpoint {name!r}. Choose another name.")
    checkpoints.add(tx, name)
    return history.add_event(tx, Event(kind="checkpoint", reason="a checkpoint was saved", data={"name": name}))


def checkpoint_before(tx: Transaction, change: str) -> str:
    """Returns the name of a new checkpoint that undoes this transaction."""
    taken = checkpoints.every(tx)
    name = next(name for n in range(1, len(taken) + 2) if (name := f"before-{change}-{n}") not in taken)
    checkpoint(tx, name)
    return name


def rollback(tx: Transaction, to: str | int) -> Event:
    revision = _revision(tx, to)
    undo = checkpoint_before(tx, "rollback")
    for kind, now, then in list(journal.changed_since(tx, revision)):
        item = learned.parse(kind, now)
        # Agents stay, so that no profile id is used twice.
        if now != then and not isinstance(item, learned.Agent | learned.Purge):
            learned.put(tx, _before_creation(item) if then is None else learned.parse(kind, then))
    credits.restore(tx, revision)
    dropped = jobs.drop_all(tx)  # a running job finds its row gone, and commits nothing
    reason = f"what was learned was restored to {to!r}"
    return history.add_event(tx, Event(kind="rolled_back", reason=reason, data={"undo": undo, "jobs_dropped": dropped}))


def forget(tx: Transaction, episode: str | None, scope: str | None) -> Event:
    trimmed = []
    if scope is not None:
        found = erasure.in_scope(tx, scope)
    elif one := history.get_episode(tx, episode or ""):
        found = erasure.with_follow_ups(tx, one)
    elif episode and is_id(episode) and erasure.has_traces(tx, episode):
        found, trimmed = [], [episode]
    else:
        raise SetupError(f"There is no episode {episode!r}.")
    insights = erasure.erase(tx, found, scope, trimmed)
    if not found and not trimmed and not insights:
        raise SetupError(f"Nothing in the store has the scope {scope!r}.")
    keep_repeated(tx, insights)
    counts = {"episodes": len(found), "insights": len(insights)}
    if scope is not None and (shared := sum(one.scope is None and one.in_use for one in insights)):
        counts["shared"] = shared
    return history.add_event(tx, Event(kind="forgotten", reason="a person asked for it", data={**counts}))


def _revision(tx: Transaction, to: str | int) -> int:
    if (revision := checkpoints.revision_of(tx, str(to))) is None:
        hint = "coevo log shows their numbers." if str(to).isdigit() else suggest(str(to), checkpoints.every(tx))
        raise SetupError(f"There is no {'event' if str(to).isdigit() else 'checkpoint'} {to!r}. {hint}")
    if revision < tx.counters(journal.START)[journal.START]:
        raise SetupError(
            f"{to!r} can't be restored: it is older than retention= keeps, or than the import of an edited export."
        )
    return int(revision)


def _before_creation(item: learned.Item) -> learned.Item:
    """What stands for something that didn't exist yet. Nothing is deleted, so the rollback can be undone."""
    match item:
        case Insight():
            return item.model_copy(update={"status": "withdrawn"})
        case Skill():
            return Skill(profile=item.profile, type=item.type)
        case Profile():
            return Profile(id=item.id, agent=item.agent, parent=item.parent, role=item.role, active=is_first(item.id))
        case _:
            return item.model_copy(update={"value": None, "episodes": ()})
