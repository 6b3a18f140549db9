"""Bringing what one store has learned into another, which keeps its own history and rules."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from coevo_plugins.engine.oversight import undo
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.writes import profiles
from coevo_plugins.engine.writes.insights import is_banned
from coevo_plugins.engine.writes.room import check_room
from coevo_plugins.records.changes import AddProfile, Event
from coevo_plugins.records.describing import evidence_of
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import PERSON, Evidence, Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.profile import Profile, Skill, agent_of, is_first
from coevo_plugins.records.rulebook import in_order
from coevo_plugins.records.status import Promotion
from coevo_plugins.records.task import is_cluster
from coevo_plugins.store import embeddings, history, learned, tombstones
from coevo_plugins.store.database import Transaction


class _Preview(Exception):
    """Ends the transaction unwritten. So a preview is the promotion itself, and can't differ from it."""


def promote(source: Core, target: Core, preview: bool) -> Promotion:
    names = [Path(one.database.name).resolve() for one in (source, target)]
    if source is target or (names[0] == names[1] and source.database.name != ":memory:"):
        raise SetupError("The source and the target are the same store.")
    try:
        with source.database.snapshot() as theirs, target.database.write() as tx:
            done = _Promoter(theirs, tx).run(Path(source.database.name).name)
            if preview or not done.changes:
                raise _Preview
    except _Preview:
        return done.model_copy(update={"undo": None, "event": None})
    return done


class _Promoter:
    def __init__(self, source: Transaction, target: Transaction) -> None:
        self._source, self._tx = source, target
        self._agents = [{one.name for one in learned.every(tx, learned.Agent)} for tx in (source, target)]
        self._ids: dict[str, str] = {}
        """The target's profile for each of the source's."""

    def run(self, name: str) -> Promotion:
        source, tx = self._source, self._tx
        checkpoint, changed = undo.checkpoint_before(tx, "promote"), self._profiles()
        theirs, own = ({one.id: one for one in learned.every(each, Insight)} for each in (source, tx))
        live = [one for one in own.values() if one.in_use and one.kind != "note"]
        erased = tombstones.among(source, {id for one in live for id in (one.id, *one.origin.episodes)})
        dropped = [
            one
            for one in live
            if (
                not theirs[one.id].in_use
                if one.id in theirs
                else not erased.keys().isdisjoint((one.id, *one.origin.episodes))
            )
        ]
        retired = [one for one in dropped if DataKey.PROMOTED in one.data and not one.pinned]
        for one in retired:
            learned.put(tx, one.model_copy(update={"status": "withdrawn"}))
        gone = {one.id for one in retired}
        added, clashes = self._news(list(theirs.values()), own, [one for one in live if one.id not in gone])
        moved = [_placed(one, theirs[one.id]) for one in live if one.id not in gone and _was_moved(one, theirs)]
        for one in moved:
            learned.put(tx, one)
        rules = learned.lessons(tx)
        for one in added:
            if one.is_order:
                check_room(one, rules, SetupError)
                rules.append(one)
            learned.put(tx, one)
        embeddings.copy(source, tx, [one.id for one in added])
        data: dict[str, JsonValue] = {"added": len(added), "retired": len(retired), "undo": checkpoint}
        reason = f"a person promoted what {name.partition('?')[0]} had learned"
        event = history.add_event(tx, Event(kind="promoted", reason=reason, plugin=PERSON, data=data))
        return Promotion(
            added=added,
            moved=in_order(moved),
            retired=retired,
            kept=list({one.id: one for one in (*dropped, *clashes) if one.id not in gone}.values()),
            profiles=changed,
            skills=self._skills(),
            strangers=sorted(self._agents[0] - self._agents[1]),
            undo=checkpoint,
            event=event.number,
        )

    def _news(
        self, theirs: Sequence[Insight], own: dict[str, Insight], live: Sequence[Insight]
    ) -> tuple[list[Insight], list[Insight]]:
        """What the target lacks, and its own examples that have another answer for the same task."""
        settled = [one for one in theirs if one.status in ("active", "proven") and one.kind != "note"]
        fresh = [one for one in settled if one.id not in own or own[one.id].status == "withdrawn"]
        marks = {one.id: [one.id, *one.origin.episodes, tombstones.of_scope(one.scope or "")] for one in fresh}
        forgotten = tombstones.among(self._tx, {mark for some in marks.values() for mark in some})
        ours = {id for id, one in own.items() if DataKey.PROMOTED not in one.data}
        known, added, clashes = {_subject(one): one for one in live}, [], []
        for one in (self._moved(one, ours) for one in fresh if forgotten.keys().isdisjoint(marks[one.id])):
            if (same := known.get(_subject(one))) is None and not is_banned(self._tx, one):
                added.append(one)
            elif same and same.answer != one.answer:
                clashes.append(same)
        return added, clashes

    def _moved(self, one: Insight, ours: set[str]) -> Insight:
        """Without what holds only in the source: its episodes' numbers, its discovered types, and its trials."""
        holders = (self._ids.get(name) or (name if is_first(name) else agent_of(name) or name) for name in one.holders)
        # A rule for every agent was never tried on those that only the target has.
        others = None if one.except_for is None else (*one.except_for, *sorted(self._agents[1] - self._agents[0]))
        verdict = "; ".join(filter(None, ("promoted from another store", evidence_of(one))))
        rivals: JsonValue = [id for id in one.rivals if id not in ours]
        own = {
            "type": one.named_type,
            "holders": tuple(dict.fromkeys(holders)),
            "except_for": others,
            "origin": one.origin.model_copy(update={"number": 0}),
            "evidence": Evidence(vetting=one.evidence.vetting, verdict=verdict),
            "data": one.data | {DataKey.PROMOTED: _place(one)} | ({DataKey.RIVALS: rivals} if one.rivals else {}),
        }
        return one.model_copy(update=own | {"replaces": (), "candidate": None, "former": None})

    def _profiles(self) -> list[Profile]:
        """Each store numbers its own forks, so they are matched by their personas."""
        tx, changed = self._tx, []
        own = [one for one in learned.every(tx, Profile) if one.active]
        for one in (one for one in learned.every(self._source, Profile) if one.active and one.agent in self._agents[1]):
            alike = [each for each in own if (each.agent, each.persona) == (one.agent, one.persona)]
            match = next((each for each in own if each.id == one.id and (is_first(one.id) or each in alike)), None)
            match = match or (alike[0] if alike and one.persona else None)
            if one.persona and not (match and match.persona) and not tombstones.among(tx, one.episodes):
                match = match or profiles.add(tx, AddProfile(agent=one.agent, reason="it was promoted"), ())
                learned.put(tx, match := match.model_copy(update={"persona": one.persona, "episodes": one.episodes}))
                changed.append(match)
            if match:
                self._ids[one.id] = match.id
        return changed

    def _skills(self) -> list[Skill]:
        started = []
        for one in (one for one in learned.every(self._source, Skill) if one.profile in self._ids and one.count):
            own = learned.get(self._tx, Skill, id := self._ids[one.profile], one.type)
            if not is_cluster(one.type) and (own is None or (not own.count and own.prior is None)):
                learned.put(self._tx, skill := Skill(profile=id, type=one.type, prior=one.seen_from(None).mean))
                started.append(skill)
        return started


def _place(rule: Insight) -> JsonValue:
    """What decides where a rule stands. A copy notes its original's, so that the target's own moves aren't undone."""
    return [rule.position, rule.data.get(DataKey.GIVEN), rule.origin.plugin]


def _was_moved(copy: Insight, theirs: Mapping[str, Insight]) -> bool:
    is_copy = copy.kind == "lesson" and DataKey.PROMOTED in copy.data and copy.id in theirs
    return is_copy and copy.data[DataKey.PROMOTED] != _place(theirs[copy.id])


def _placed(copy: Insight, original: Insight) -> Insight:
    data = copy.data | {DataKey.PROMOTED: _place(original), DataKey.GIVEN: original.data.get(DataKey.GIVEN)}
    origin = copy.origin.model_copy(update={"plugin": original.origin.plugin})
    return copy.model_copy(update={"position": original.position, "origin": origin, "data": data})


def _subject(one: Insight) -> object:
    """Equal for two insights of which one is enough."""
    words = one.answer if one.kind == "comment" else one.check
    holders = frozenset(agent_of(name) or name for name in one.holders)
    return one.kind, one.task, words, one.scope, one.named_type, one.signature, one.is_route, holders
