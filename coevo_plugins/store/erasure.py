"""Deleting episodes, and all the text that was derived from them."""

import json
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import load
from coevo_plugins.records.episode import Episode, with_attempts
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.trace import TraceStep
from coevo_plugins.store import credits, history, journal, learned, setups, tables
from coevo_plugins.store.batching import delete_where
from coevo_plugins.store.database import Transaction

# Their reasons are the engine's own, and their data is ids and numbers. Any other event may quote what its plugin read.
_WORDLESS = (
    "credited",
    "control_recorded",
    "feedback_revised",
    "agent_changed",
    "forgotten",
    "checkpoint",
    "switched",
    "trimmed",
)
_IDS = ("insight", "of", "teacher", "holders", "replaces", "status", "profile", "parent", "keep", "drop", "types")


def in_scope(tx: Transaction, scope: str) -> list[Episode]:
    return history.recent_episodes(tx, None, scopes=[scope])


def with_follow_ups(tx: Transaction, episode: Episode) -> list[Episode]:
    """The later turns of its conversation hold its text: in their earlier turns, and for longer in their traces."""
    task, rows, found = episode.task, tables.episodes, [episode]
    follow_ups = (rows.c.number > episode.number) & (rows.c.scope == task.scope) & rows.c.body.contains('"earlier":["')
    for row in tx.execute(sa.select(rows.c.body).where(follow_ups).order_by(rows.c.number)):
        later = load(Episode, row.body)
        quotes = task.text in later.task.earlier or any(_continues(later, one) for one in found)
        if quotes and later.task.conversation == task.conversation:
            found.append(later)
    return found


def _continues(later: Episode, episode: Episode) -> bool:
    """Only the last few turns are stored with a task, so a long conversation is followed link by link."""
    return (*episode.task.earlier, episode.task.text)[-len(later.task.earlier) :] == later.task.earlier


def has_traces(tx: Transaction, episode: str) -> bool:
    """Whether anything learned names an episode as its source."""
    return (
        tx.execute(sa.select(tables.learned.c.kind).where(_holds(tables.learned, episode)).limit(1)).first() is not None
    )


def erase(
    tx: Transaction, episodes: Sequence[Episode], scope: str | None, trimmed: Collection[str] = ()
) -> list[Insight]:
    """`trimmed` names episodes that retention has already deleted. Returns the insights that went."""
    ids, insights = {*trimmed, *(episode.id for episode in episodes)}, set[str]()
    if scope is not None:
        insights |= {one.id for one in learned.every(tx, Insight, mentioning=scope) if one.scope == scope}
        entries = [one for one in learned.every(tx, learned.Entry, mentioning=scope) if one.scope == scope]
        learned.drop(tx, learned.Entry, [learned.key_of(entry) for entry in entries])
    practice, episodes, fresh = history.recent_episodes(tx, None, purpose="practice"), list(episodes), set(ids)
    while True:  # a practice task that was written from these may have taught something in its turn
        insights = _with_echoes(tx, ids, insights | {one.id for id in fresh for one in learned.derived_from(tx, id)})
        gone = ids | insights
        if not (made := [one for one in practice if one.id not in ids and not gone.isdisjoint(one.sources)]):
            break
        episodes += made
        ids |= (fresh := {one.id for one in made})
    for episode in episodes:
        credits.withdraw(tx, episode)
    tx.raise_to(history.HIGHEST, history.last_number(tx))
    erased = [one for id in insights if (one := learned.get(tx, Insight, id))]
    learned.drop_insights(tx, insights)
    learned.bring_back(tx, [id for one in erased if one.in_use for id in one.replaces])
    for column in (tables.episodes.c.id, tables.feedback.c.episode, tables.jobs.c.episode, tables.events.c.episode):
        delete_where(tx, column, ids)
    for column in (tables.credits.c.episode, tables.costs.c.episode):
        delete_where(tx, column, [episode.number for episode in episodes])
    setups.drop_unused(tx)
    _scrub_versions(tx, ids)
    _scrub_events(tx, ids | insights)
    _scrub_teamwork(tx, insights)
    _scrub_histories(tx, {episode.task.text for episode in episodes})
    # A running job may have read them. Without its lease it commits nothing, and starts again.
    tx.execute(tables.jobs.update().where(tables.jobs.c.lease.is_not(None)).values(lease=None, not_before=0.0))
    learned.put(tx, learned.Purge(revision=tx.revision))
    return erased


def _with_echoes(tx: Transaction, episodes: set[str], insights: set[str]) -> set[str]:
    """A model that wrote with one of these before it may have repeated it. Oldest first, so one pass finds chains."""
    gone = episodes | insights
    for one in learned.every(tx, Insight):
        if not gone.isdisjoint(one.origin.read):
            gone.add(one.id)
    return gone - episodes


def _scrub_teamwork(tx: Transaction, insights: set[str]) -> None:
    """What teammates said to each other, where they had been shown one of these."""
    rows = tables.episodes
    for row in tx.execute(rows.select().where(rows.c.body.contains('"notes":["'))).all():
        episode = load(Episode, row.body)
        if any(not insights.isdisjoint(ids) for ids in episode.plan.briefed.values()):
            quiet = with_attempts(episode, lambda one: one.model_copy(update={"notes": ()}))
            history.update_episode(tx, quiet.model_copy(update={"data": {}}))


def _scrub_histories(tx: Transaction, texts: set[str]) -> None:
    """An agent may have kept these tasks in its chat, with no tag to say so. Its later traces then hold them."""

    def quotes(step: TraceStep) -> bool:
        earlier = step.input[:-1] if isinstance(step.input, list) else []
        return any(isinstance(one, dict) and as_text(one.get("content")) in texts for one in earlier)

    rows = tables.episodes
    for row in tx.execute(sa.select(rows.c.body).where(rows.c.body.contains('"role":"assistant"'))).all():
        episode = load(Episode, row.body)
        if any(quotes(step) for attempt in episode.attempts for step in attempt.trace):
            history.update_episode(tx, with_attempts(episode, lambda one: one.model_copy(update={"trace": ()})))


def _scrub_versions(tx: Transaction, ids: set[str]) -> None:
    personas: set[str] = set()

    def profile(body: str) -> str:
        one = load(Profile, body)
        if ids.isdisjoint(one.episodes):
            return body
        personas.add(one.persona)
        return one.model_copy(update={"persona": "", "episodes": ()}).model_dump_json()

    def entry(body: str) -> str:
        one = json.loads(body)
        return (
            body
            if ids.isdisjoint(one.get("episodes", ()))
            else load(learned.Entry, json.dumps(one | {"value": None, "episodes": []})).model_dump_json()
        )

    journal.rewrite(tx, "Profile", profile)
    # Where the value is only numbers, the text is in the key, which no rewriting would reach.
    keyed = [one for one in learned.every(tx, learned.Entry) if not ids.isdisjoint(one.episodes)]
    learned.drop(tx, learned.Entry, [learned.key_of(one) for one in keyed if '"' not in json.dumps(one.value)])
    journal.rewrite(tx, "Entry", entry)
    rows = tables.episodes
    for persona in personas - {""}:
        field = f'"persona":{json.dumps(persona, ensure_ascii=False)}'
        scrubbed = sa.func.replace(rows.c.body, field, '"persona":""')  # and not LIKE, which limits a pattern's size
        tx.execute(rows.update().where(scrubbed != rows.c.body).values(body=scrubbed))


def _scrub_events(tx: Transaction, gone: set[str]) -> None:
    rows = tables.events
    for row in tx.execute(rows.select().where(rows.c.kind.not_in(_WORDLESS))).all():
        event = json.loads(row.body)
        if not gone.isdisjoint((*event["sources"], str(event["data"].get("insight")))):
            data = {name: value for name, value in event["data"].items() if name in _IDS}
            body = json.dumps(event | {"reason": "(forgotten)", "data": data, "sources": []})
            tx.execute(rows.update().where(rows.c.number == row.number), {"body": body})


def _holds(table: sa.Table, text: str) -> sa.ColumnElement[bool]:
    return table.c.body.contains(json.dumps(text, ensure_ascii=False), autoescape=True)
