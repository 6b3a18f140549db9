"""What is on trial, and showing it on a random share of tasks."""

import random
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.candidate import Candidate, Draw, Trial, Verdict
from coevo_plugins.records.changes import AddInsight, AddProfile, Change, SetPersona, SetState, UpdateInsight
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.rulebook import in_force
from coevo_plugins.records.task import Task
from coevo_plugins.store.learned import UNSCOPED_ONLY, Entry

SWITCHED_OFF = "(trials)"
"""Stands for a plugin's name in the state entries that say which trials a scope's own ratings have rejected."""


def is_record(insight: Insight) -> bool:
    """Whether it is the note in which the engine keeps a trial, so that rollback and forgetting reach that too."""
    return insight.kind == "note" and DataKey.TRIAL in insight.data


def trial_in(insight: Insight) -> Trial:
    """The trial in a record. Any other insight is a trial of itself alone."""
    if is_record(insight):
        return Trial.model_validate(insight.data[DataKey.TRIAL], extra="ignore")
    alone = Candidate(changes=(AddInsight(insight=insight, reason="on trial"),), reason=insight.text)
    verdict = Verdict(outcome="continue", reason="it is on trial")
    return Trial(id=insight.id, number=insight.origin.number, candidate=alone, verdict=verdict)


def draws_of(record: Insight) -> tuple[Draw, ...]:
    rows = record.evidence.trial
    return tuple(Draw(episode=number, chance=chance, shown=on, score=score) for number, chance, on, score in rows)


def trial_now(record: Insight, knowledge: Knowledge) -> Trial:
    """A trial is over once none of its insights is left on it, as when a person has retired or taken them all."""
    trial, members = trial_in(record), _members(record, knowledge)
    over = record.ids(DataKey.MEMBERS) and not any(one.status in ("trial", "pending") for one in members)
    if trial.verdict.outcome != "continue" or not over:
        return trial
    outcome = "accept" if any(one.in_use for one in members) else "reject"
    ended = trial.verdict.model_copy(update={"outcome": outcome, "reason": "it was settled before its trial ended"})
    return trial.model_copy(update={"verdict": ended})


def _members(record: Insight, knowledge: Knowledge) -> list[Insight]:
    return [one for one in map(knowledge.insight, record.ids(DataKey.MEMBERS)) if one]


def applied(briefing: Briefing, changes: Sequence[Change], profile: Profile, task: Task) -> Briefing:
    """The briefing as it would be once the changes were made. Past tasks and live ones both test this."""
    added = [one.insight for one in changes if isinstance(one, AddInsight)]
    added = [one for one in added if one.held_by(profile) and one.named_type in (None, task.type)]
    added = [one for one in added if one.is_open_to(task.scope)]
    updates = [one for one in changes if isinstance(one, UpdateInsight)]
    gone = {id for one in added for id in (*one.replaces, *one.rivals)}
    gone |= {one.insight for one in updates if one.status == "retired"} - {one.id for one in briefing.rules}
    places = {one.insight: {"position": one.position} for one in updates if one.position is not None}

    def after(kind: str, before: Sequence[Insight]) -> list[Insight]:
        kept = [one.model_copy(update=places[one.id]) if one.id in places else one for one in before]
        return [one for one in (*kept, *added) if one.kind == kind and one.id not in gone]

    lessons, examples = after("lesson", briefing.lessons), after("example", briefing.examples)
    new = briefing.model_copy(
        update={"lessons": briefing.lessons if lessons == briefing.lessons else in_force(lessons)}
    )
    if any(one.check for one in examples):  # they stand in for the retrieved ones, as a whole set or not at all
        bare = [one for one in examples if not one.check]
        examples = new.worked_examples_among(examples) + bare * (examples == briefing.examples) or bare
    personas = [one.persona for one in changes if isinstance(one, SetPersona) and one.profile == profile.id]
    personas += [one.persona for one in changes if isinstance(one, AddProfile) and one.agent == profile.agent]
    said = {one.text for one in lessons}
    comments = [one for one in after("comment", briefing.comments) if one.answer not in said]
    return new.model_copy(
        update={"examples": examples, "comments": comments, "persona": (personas or [new.persona])[-1]}
    )


class _Running(NamedTuple):
    record: Insight
    trial: Trial
    changes: list[Change]
    """With its insights as they are stored now."""
    shown: bool


class Trials:
    """One step's view of the trials in its scope. While learning they are all shown, so that tests can be compared."""

    def __init__(self, knowledge: Knowledge, scope: str | None, seed: str | None) -> None:
        self._knowledge, self._scope, self._seed = knowledge, scope, seed
        self.shown: set[str] = set()
        """The ids of the records of those that have been shown."""
        self.left_out: Collection[str] = ()
        """The ids of those that the candidate which is being screened would supersede."""

    def without(self, briefing: Briefing) -> Briefing:
        """The briefing without what only `drawn` may show, or what this scope has switched off."""

        def stays(one: Insight) -> bool:
            return one.is_order or (one.status != "trial" and not self._is_off(one.candidate or one.id))

        kept = {name: list(filter(stays, getattr(briefing, name))) for name in ("lessons", "comments", "examples")}
        return briefing.model_copy(update=kept)

    def drawn(self, briefing: Briefing, profile: Profile, task: Task) -> Briefing:
        """The briefing with the trials that won their draw, and with the chance that each had."""
        chances: dict[str, float] = {}
        for one in (one for one in self._running if one.record.id not in self.left_out):
            candidate = one.trial.candidate
            seated = not {profile.id, profile.agent}.isdisjoint(candidate.seats) and candidate.type in (None, task.type)
            changes = [change for change in one.changes if seated or isinstance(change, AddInsight)]
            tried = applied(briefing, changes, profile, task)
            if tried != briefing or any(isinstance(change, SetState) for change in changes):
                new = {lesson.id for lesson in tried.lessons} - {lesson.id for lesson in briefing.lessons}
                chances |= dict.fromkeys((one.record.id, *sorted(new)), one.trial.verdict.chance)
                briefing = tried if one.shown else briefing
                self.shown |= {one.record.id} if one.shown else set()
        # What is proven is always shown, and its scores are watched for a fall.
        watched = {one.candidate or one.id for one in briefing.insights if one.status == "proven" and not one.is_order}
        self.shown |= watched
        return briefing.model_copy(update={"trials": briefing.trials | dict.fromkeys(sorted(watched), 1.0) | chances})

    def entry(self, plugin: str, key: str) -> Entry | None:
        """The value that a trial gives a key of its plugin's state, on a task that it is shown on."""
        for one in self._running if self._seed else ():
            for change in one.changes if one.shown and one.record.origin.plugin == plugin else ():
                if isinstance(change, SetState) and change.key == key:
                    return Entry(plugin=plugin, scope=one.record.scope, key=key, value=change.value)
        return None

    @cached_property
    def _running(self) -> list[_Running]:
        found = self._knowledge.insights(status=["trial"], scope=[None, self._scope or UNSCOPED_ONLY])
        records, running = {one.id: one for one in found if is_record(one)}, []
        for record in (one for one in found if one.candidate not in records and not self._is_off(one.id)):
            trial, members = trial_now(record, self._knowledge), _members(record, self._knowledge)
            if trial.verdict.outcome != "continue" or any(one.status == "pending" for one in members):
                continue
            changes = [
                one for one in trial.candidate.changes if not (is_record(record) and isinstance(one, AddInsight))
            ]
            changes = [] if trial.made else changes
            changes += [AddInsight(insight=one, reason="on trial") for one in members if one.status == "trial"]
            # By its words, because ids differ from run to run.
            coin = random.Random(f"{self._seed}/{record.text}/{trial.number}").random() if self._seed else 0
            running.append(_Running(record, trial, changes, coin < trial.verdict.chance))
        return running

    def _is_off(self, id: str) -> bool:
        entry = self._scope and self._knowledge.entry(SWITCHED_OFF, self._scope, id)
        return bool(entry and entry.value)
