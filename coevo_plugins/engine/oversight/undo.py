"""Checkpoints, rollback and forgetting."""

from pydantic import JsonValue

from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.writes.insights import keep_repeated
from coevo_plugins.records.base import is_id
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import PERSON, Insight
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


def rollback(tx: Transaction, to: str | int, just_before: bool = False) -> Event:
    revision = _revision(tx, to, just_before)
    undo = checkpoint_before(tx, "rollback")
    restored = []
    for kind, now, then in list(journal.changed_since(tx, revision)):
        item = learned.parse(kind, now)
        # Agents stay, so that no profile id is used twice.
        if now != then and not isinstance(item, learned.Agent | learned.Purge):
            restored.append(_before_creation(item) if then is None else learned.parse(kind, then))
            learned.put(tx, restored[-1])
    touched = {id for one in restored if isinstance(one, Insight) and one.is_order for id in (one.id, *one.replaces)}
    learned.bring_back(tx, [id for id in sorted(touched) if _lost_its_successor(tx, id)])
    credits.restore(tx, revision)
    dropped = jobs.restore(tx, revision)
    reason = f"what was learned was restored to {'just before ' * just_before}{to!r}"
    data: dict[str, JsonValue] = {"undo": undo, "jobs_dropped": dropped, "revision": revision}
    return history.add_event(tx, Event(kind="rolled_back", reason=reason, data=data))


def undo(tx: Transaction, number: int) -> Event:
    """Take back one change by a person, and nothing that came after it."""
    events = history.read_events(tx, limit=1, before=number + 1)
    if not events or events[0].number != number:
        raise SetupError(f"There is no event {number}. coevo log shows their numbers.")
    if events[0].plugin != PERSON:
        way = "Roll back to before it."
        if episode := events[0].episode:  # after a rollback, feedback that stands may be learned from again
            way = f"Take its task's feedback back, with coevo feedback {episode} --withdraw."
        raise SetupError(f"Event {number} is no direct edit by a person, so it can't be undone alone. {way}")
    later = history.read_events(tx, ["undone", "rolled_back"], limit=1)
    if later and later[0].data.get("event") == number:
        raise SetupError(f"Event {number} has already been undone.")
    revision = _revision(tx, number, just_before=True) + 1
    for kind, *bodies, then in list(journal.changed_in(tx, revision)):
        now, after = (learned.parse(kind, body) for body in bodies)
        before = _before_creation(now) if then is None else learned.parse(kind, then)
        if isinstance(now, learned.Agent | learned.Purge):
            continue
        # Scores go on changing, so only the fields that this change set are put back.
        fields = {name: value for name, value in before if value != getattr(after, name) and name != "evidence"}
        if isinstance(now, Insight) and any(getattr(now, name) != getattr(after, name) for name in fields):
            if now.kind == "lesson":
                raise SetupError(f"The rule {now.text[:60]!r} has been changed since. Undo that change first.")
            if now.in_use:
                continue
        if isinstance(now, Insight):
            verdict = before.evidence.verdict if isinstance(before, Insight) else ""
            fields["evidence"] = now.evidence.model_copy(update={"verdict": verdict})
        learned.put(tx, now.model_copy(update={"prior": None} if then is None and isinstance(now, Skill) else fields))
    data: dict[str, JsonValue] = {"event": number} | {
        name: one for name, one in events[0].data.items() if name == "insight"
    }
    return history.add_event(
        tx, Event(kind="undone", reason=f"a person undid event {number}", plugin=PERSON, data=data)
    )


def _lost_its_successor(tx: Transaction, id: str) -> bool:
    """Whether a person's rule had been replaced by one that has since been forgotten, and so can't be restored."""
    if not ((rule := learned.get(tx, Insight, id)) and rule.is_order and rule.status == "retired" and rule.former):
        return False
    others = learned.every(tx, Insight, mentioning=rule.id)
    return not any(rule.id in one.replaces and one.status != "withdrawn" for one in others)


def forget(core: Core, episode: str | None, scope: str | None) -> Event:
    core.recorder.flush()
    try:
        event = core.write_now(lambda tx: _forget(tx, core, episode, scope))
    finally:  # also when nothing is found, since an earlier try may have stopped short of this
        core.knowledge.refresh()
        core.knowledge.embedder.forget()
        core.database.shred()
    if event is None:  # raised only now, so that its tombstone is kept
        absent = (
            f"There is no episode {episode!r}." if scope is None else f"Nothing in the store has the scope {scope!r}."
        )
        raise SetupError(f"{absent} If another process is running such a task now, it won't be recorded.")
    return event


def _forget(tx: Transaction, core: Core, id: str | None, scope: str | None) -> Event | None:
    running = [own for own, turn in list(core.open.items()) if own == id or (scope and turn.task.scope == scope)]
    if scope is not None:
        found = erasure.in_scope(tx, scope)
        named, known = {*running, *(one.id for one in found)}, False
    elif one := history.get_episode(tx, id or ""):
        found, named, known = erasure.with_follow_ups(tx, one), {one.id}, True
    elif id and is_id(id):  # trimmed, or still running
        found, named, known = [], {id}, erasure.has_traces(tx, id)
    else:
        raise SetupError(f"There is no episode {id!r}.")
    insights, answers = erasure.erase(tx, found, scope, named)
    for own in running:
        core.open.pop(own, None)  # it takes no more feedback
    if not (known or found or running or insights):
        return None
    keep_repeated(tx, insights)
    counts = {"episodes": len({*running, *(one.id for one in found)}), "insights": len(insights)}
    if scope is not None and (
        shared := sum(one.scope is None and one.in_use and one.kind != "note" for one in insights)
    ):
        counts["shared"] = shared
    reason = "a person asked for it" + f". Answers that had repeated it: {answers}" * bool(answers)
    return history.add_event(tx, Event(kind="forgotten", reason=reason, data={**counts}))


def _revision(tx: Transaction, to: str | int, just_before: bool = False) -> int:
    if (revision := checkpoints.revision_of(tx, str(to))) is None:
        hint = "coevo log shows their numbers." if str(to).isdigit() else suggest(str(to), checkpoints.every(tx))
        raise SetupError(f"There is no {'event' if str(to).isdigit() else 'checkpoint'} {to!r}. {hint}")
    if (revision := revision - just_before) < tx.counters(journal.START)[journal.START]:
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
