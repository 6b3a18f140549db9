"""Deleting episodes, and all the text that was derived from them."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import load
from coevo_plugins.records.episode import Episode, with_attempts
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.trace import TraceStep
from coevo_plugins.store import credits, history, journal, learned, setups, tables, tombstones
from coevo_plugins.store.batching import delete_where
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.echoes import Echoes

# Their reasons are the engine's own, and their data is ids and numbers. Any other event may quote what its plugin read.
_WORDLESS = (
    "credited",
    "control_recorded",
    "feedback_revised",
    "feedback_withdrawn",
    "agent_changed",
    "forgotten",
    "checkpoint",
    "switched",
    "trimmed",
)
_IDS = ("insight", "of", "teacher", "holders", "replaces", "status", "profile", "parent", "keep", "drop", "types")
_MOST_SEARCHED = 30  # texts; for more, parsing every row is quicker


class Erased(NamedTuple):
    insights: list[Insight]
    answers: int
    """How many answers to other tasks were blanked, because they repeated the text."""


def in_scope(tx: Transaction, scope: str) -> list[Episode]:
    return history.recent_episodes(tx, None, scopes=[scope])


def with_follow_ups(tx: Transaction, episode: Episode) -> list[Episode]:
    """The later turns of its conversation hold its text: in their earlier turns, and for longer in their traces."""
    task, rows, found = episode.task, tables.episodes, [episode]
    follow_ups = (rows.c.number > episode.number) & (rows.c.scope == task.scope) & rows.c.body.contains('"earlier":["')
    for row in tx.execute(sa.select(rows.c.body).where(follow_ups).order_by(rows.c.number)):
        if not any(_as_stored(one.task.text) in row.body for one in found):
            continue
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


def erase(tx: Transaction, episodes: Sequence[Episode], scope: str | None, named: Collection[str]) -> Erased:
    """`named` has the ids that a person asked for, also of episodes that are still running or were trimmed.

    A person's rule stays, unless it came from one of those or belongs to the scope.
    """
    ids, insights = {*named, *(episode.id for episode in episodes)}, set[str]()
    if scope is not None:
        insights |= {one.id for one in learned.every(tx, Insight, mentioning=scope) if one.scope == scope}
        entries = [one for one in learned.every(tx, learned.Entry, mentioning=scope) if one.scope == scope]
        learned.drop(tx, learned.Entry, [learned.key_of(entry) for entry in entries])

    def goes(one: Insight) -> bool:
        return one.kind != "lesson" or one.author == "plugin" or any(id in named for id in one.origin.episodes)

    taught = [one for id in ids for one in learned.derived_from(tx, id) if goes(one)]
    insights |= {one.id for one in taught}
    echoes = Echoes(tx, episodes, [one for one in taught if scope is None or one.scope != scope])
    written = [load(Insight, row.body) for row in _rows(tx, tables.learned, '"read":["', kinds=["Insight"])]
    practice, episodes, before = history.recent_episodes(tx, None, purpose="practice"), list(episodes), -1
    # A model that had one of these before it may have repeated it: in a lesson, a practice task or an answer.
    while len(gone := ids | insights | echoes.found.keys()) > before:
        before = len(gone)
        for one in written:  # oldest first, so one pass finds chains
            if not gone.isdisjoint(one.origin.read) and goes(one):
                gone.add(one.id)
                insights.add(one.id)
        for made in (one for one in practice if one.id not in ids and not gone.isdisjoint(one.sources)):
            episodes.append(made)
            ids.add(made.id)
            insights |= {one.id for one in learned.derived_from(tx, made.id) if goes(one)}
        insights = echoes.scrub(insights)

    credits.withdraw(tx, *episodes)
    tx.raise_to(history.HIGHEST, history.last_number(tx))
    erased = list(learned.insights_among(tx, insights).values())
    learned.drop_insights(tx, insights)
    _bridge(tx, {one.id: one for one in erased})
    delete_where(tx, tables.episodes.c.id, ids)
    for table in (tables.feedback, tables.jobs, tables.past_jobs, tables.events):
        delete_where(tx, table.c.episode, ids)
    for column in (tables.credits.c.episode, tables.costs.c.episode):
        delete_where(tx, column, [episode.number for episode in episodes])
    setups.drop_unused(tx)
    _scrub_versions(tx, ids | echoes.found.keys())
    _scrub_events(tx, gone)
    _scrub_teamwork(tx, insights)
    _scrub_histories(tx, {episode.task.text for episode in (*episodes, *echoes.found.values())})
    # A running job may have read them. Without its lease it commits nothing, and starts again.
    tx.execute(tables.jobs.update().where(tables.jobs.c.lease.is_not(None)).values(lease=None, not_before=0.0))
    marks = [*ids, *echoes.found, *(tombstones.of_turn(one.task, one.task.text) for one in episodes)]
    marks += [one.id for one in erased if one.kind == "lesson"]  # or an old file of rules would bring them back
    if scope is not None:  # also the turns whose own episodes retention has deleted
        marks += [tombstones.of_turn(one.task, text) for one in episodes for text in one.task.earlier]
        marks.append(tombstones.of_scope(scope))
    tombstones.add(tx, marks, tx.revision)
    learned.put(tx, learned.Purge(revision=tx.revision))
    return Erased(erased, len(echoes.found))


def _bridge(tx: Transaction, erased: Mapping[str, Insight]) -> None:
    """What they had replaced comes back, or passes to whatever had replaced them, in its earlier versions too."""

    def past(ids: Sequence[str]) -> list[str]:
        return [older for id in ids for older in (past(erased[id].replaces) if id in erased else [id])]

    def amend(body: str) -> str:
        one = load(Insight, body)
        return one.model_copy(update={"replaces": tuple(past(one.replaces))}).model_dump_json()

    for one in erased.values():
        if one.in_use:
            learned.bring_back(tx, past(one.replaces))
        elif one.kind == "lesson" and one.replaces:
            journal.rewrite(tx, "Insight", amend, having=one.id)


def _scrub_teamwork(tx: Transaction, insights: set[str]) -> None:
    """What teammates said to each other, where they had been shown one of these."""
    for row in _rows(tx, tables.episodes, '"notes":["', insights):
        episode = load(Episode, row.body)
        if any(not insights.isdisjoint(ids) for ids in episode.plan.briefed.values()):
            quiet = with_attempts(episode, lambda one: one.model_copy(update={"notes": ()}))
            history.update_episode(tx, quiet.model_copy(update={"data": {}}))


def _scrub_histories(tx: Transaction, texts: set[str]) -> None:
    """An agent may have kept these tasks in its chat, with no tag to say so. Its later traces then hold them."""

    def quotes(step: TraceStep) -> bool:
        earlier = step.input[:-1] if isinstance(step.input, list) else []
        return any(isinstance(one, dict) and as_text(one.get("content")) in texts for one in earlier)

    for row in _rows(tx, tables.episodes, '"role":"assistant"', texts):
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

    journal.rewrite(tx, "Profile", profile, citing=True)
    # Where the value is only numbers, the text is in the key, which no rewriting would reach.
    cited = [load(learned.Entry, row.body) for row in _rows(tx, tables.learned, journal.CITES, ids, ["Entry"])]
    keyed = [one for one in cited if not ids.isdisjoint(one.episodes)]
    learned.drop(tx, learned.Entry, [learned.key_of(one) for one in keyed if '"' not in json.dumps(one.value)])
    journal.rewrite(tx, "Entry", entry, citing=True)
    rows = tables.episodes
    for persona in personas - {""}:
        field = f'"persona":{json.dumps(persona, ensure_ascii=False)}'
        scrubbed = sa.func.replace(rows.c.body, field, '"persona":""')  # and not LIKE, which limits a pattern's size
        tx.execute(rows.update().where(scrubbed != rows.c.body).values(body=scrubbed))


def _scrub_events(tx: Transaction, gone: set[str]) -> None:
    rows = tables.events
    kinds = set(tx.execute(sa.select(rows.c.kind).distinct()).scalars()).difference(_WORDLESS)
    for row in _rows(tx, rows, "", gone, kinds):
        event = json.loads(row.body)
        about = (*event["sources"], row.episode, str(event["data"].get("insight")))
        if not gone.isdisjoint(about):
            data = {name: value for name, value in event["data"].items() if name in _IDS}
            body = json.dumps(event | {"reason": "(forgotten)", "data": data, "sources": []})
            tx.execute(rows.update().where(rows.c.number == row.number), {"body": body})


def _rows(
    tx: Transaction,
    table: sa.Table,
    marker: str,
    texts: Collection[str] | None = None,
    kinds: Collection[str] | None = None,
) -> Sequence[Any]:
    """At least the rows whose body has the marker and one of the texts. The database is far quicker than parsing."""
    query = table.select().where(table.c.body.contains(marker)).order_by(*table.primary_key)
    if kinds is not None:
        query = query.where(table.c.kind.in_(kinds))
    if texts is not None and len(texts) <= _MOST_SEARCHED:
        query = query.where(sa.or_(sa.false(), *(_holds(table, text) for text in texts)))
    return tx.execute(query).all()


def _holds(table: sa.Table, text: str) -> sa.ColumnElement[bool]:
    return table.c.body.contains(_as_stored(text), autoescape=True)


def _as_stored(text: str) -> str:
    """How a text begins in a body."""
    return json.dumps(text[:100], ensure_ascii=False)[1:-1]
