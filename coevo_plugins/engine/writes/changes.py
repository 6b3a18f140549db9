"""Validating what plugins asked for, and writing it together with its events."""

import hashlib
from collections.abc import Iterable

from pydantic import JsonValue

from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes import profiles, ratings
from coevo_plugins.engine.writes.profiles import Refused
from coevo_plugins.records.changes import (
    AddInsight,
    AddProfile,
    Change,
    Event,
    MergeProfiles,
    RecordControl,
    RecordPractice,
    RetireProfile,
    Reward,
    SetPersona,
    SetSpecialties,
    UpdateInsight,
    VoidScores,
)
from coevo_plugins.records.insight import PERSON, Insight
from coevo_plugins.store import credits, history, learned, switches
from coevo_plugins.store.database import Transaction


class Overruled(Refused):
    """A refusal that isn't the plugin's fault: a person's decision or real feedback takes priority."""


def ban(insight: Insight) -> learned.Entry:
    """Kept when a person retires an insight, so that the same one isn't learned again."""
    key = hashlib.sha256(repr((insight.kind, insight.text, insight.answer)).encode()).hexdigest()[:24]
    return learned.Entry(plugin=PERSON, scope=insight.scope, key=key, value=True)


def commit_step(tx: Transaction, step: Step, changes: Iterable[tuple[str, Change]] = ()) -> list[Event]:
    for plugin, change in changes:
        try:
            kind, data = _apply(tx, step, plugin, change)
            step.staged.note(kind, change.reason, plugin, **data)
        except Refused as refusal:
            if isinstance(refusal, Overruled):
                step.staged.note("insight_rejected" if isinstance(change, AddInsight) else "note", str(refusal), plugin)
            else:
                step.staged.note("refused", f"{type(change).__name__} was refused: {refusal}", plugin)
    for entry in step.staged.entries:
        if isinstance(entry, learned.Increment):
            old = learned.get(tx, learned.Entry, entry.plugin, entry.scope, entry.key)
            value = entry.amount + (old.value if old and isinstance(old.value, int | float) else 0)
            entry = learned.Entry(plugin=entry.plugin, scope=entry.scope, key=entry.key, value=value)
        learned.put(tx, entry)
    return [history.add_event(tx, event) for event in step.staged.events]


def admit(tx: Transaction, insight: Insight) -> Insight:
    """Retire what it replaces. One scope's feedback must not retire what all scopes share."""
    olds = [old for id in insight.replaces if (old := learned.get(tx, Insight, id)) and old.scope == insight.scope]
    olds = [old for old in olds if old.in_use and not old.pinned]
    for old in olds:
        learned.put(tx, old.model_copy(update={"status": "retired", "former": old.status}))
    return insight.model_copy(update={"replaces": tuple(old.id for old in olds)})


def _apply(tx: Transaction, step: Step, plugin: str, change: Change) -> tuple[str, dict[str, JsonValue]]:
    sources = tuple(dict.fromkeys(step.provenance.episodes))
    if isinstance(change, AddProfile | SetPersona) and change.persona and step.scope is not None:
        raise Refused("a persona is shown in every scope, so it can't be written from a scoped episode")
    if isinstance(change, AddProfile | SetPersona) and change.persona and switches.is_on(tx, "review"):
        raise Refused("no persona is written in review mode")
    match change:
        case AddInsight(insight=insight):
            return "insight_added", _add_insight(tx, step, insight)
        case UpdateInsight():
            _update_insight(tx, step, change)
            unused = {"position", "replaces"} - change.model_fields_set
            return "insight_updated", change.model_dump(mode="json", exclude={"reason", "data", *unused})
        case AddProfile():
            profile = profiles.add(tx, change, sources)
            return "profile_forked" if change.parent else "profile_added", {
                "profile": profile.id,
                "parent": change.parent,
            }
        case MergeProfiles():
            profiles.merge(tx, change)
            return "profiles_merged", {"keep": change.keep, "drop": change.drop}
        case RetireProfile():
            profiles.retire(tx, change)
            return "profile_retired", {"profile": change.profile}
        case SetPersona():
            profiles.set_persona(tx, change, sources)
            return "persona_changed", {"profile": change.profile, "persona": change.persona}
        case SetSpecialties():
            profiles.set_specialties(tx, change)
            return "specialties_changed", {"profile": change.profile, "types": list(change.types)}
        case RecordControl():
            episode = history.get_episode(tx, step.episode)
            if step.judge:
                raise Refused("only real feedback counts toward the gain")
            if episode is None or not credits.add_control(tx, episode, change):
                raise Refused("an episode can have only one control")
            return "control_recorded", change.model_dump(exclude={"reason"})
        case VoidScores():
            return "scores_voided", {"judge": change.judge, "scores": ratings.void(tx, step.core.hooks, change.judge)}
        case Reward():
            if change.profile is None:
                credits.reward(tx, profiles.for_role(tx, change.role), change.type or "", change.reward, plugin)
            return "rewarded", change.model_dump(mode="json", exclude={"reason"})
        case RecordPractice():
            raise Refused("only coevo_practice can return it, once a round")
    raise Refused("the engine doesn't support this kind of change")


def _add_insight(tx: Transaction, step: Step, insight: Insight) -> dict[str, JsonValue]:
    if learned.get(tx, Insight, insight.id):
        raise Refused(f"the insight {insight.id} already exists")
    if not insight.text.strip():
        raise Refused("it has no text")
    if (mark := learned.get(tx, learned.Entry, PERSON, step.scope, ban(insight).key)) and mark.value:
        raise Overruled("a person has retired the same insight")
    olds = [old for id in insight.replaces if (old := learned.get(tx, Insight, id)) and old.scope == step.scope]
    if any(old.pinned for old in olds):
        raise Overruled("it would replace an insight that a person has pinned")
    if step.judge and any(not old.origin.judge for old in olds):
        raise Overruled("it comes from a judge, and would replace an insight from real feedback")
    holders = [_holder(tx, name) for name in insight.holders]
    insight = insight.model_copy(
        update={"holders": tuple(dict.fromkeys(holders)), "scope": step.scope, "pinned": False}
    )
    if insight.kind != "note" and switches.is_on(tx, "review"):
        insight = insight.model_copy(update={"status": "pending", "former": insight.status})
    else:
        insight = admit(tx, insight)
    learned.put(tx, insight)
    shown = insight.model_dump(mode="json", include={"holders", "replaces"})
    return {"insight": insight.id, "of": insight.kind, "teacher": insight.origin.profile, **shown}


def _update_insight(tx: Transaction, step: Step, change: UpdateInsight) -> None:
    insight = learned.get(tx, Insight, change.insight)
    if insight is None or insight.status == "withdrawn":
        raise Refused(f"there is no insight {change.insight!r}")
    if change.status and step.judge and not insight.origin.judge:
        raise Overruled(f"a judge's score can't change the status of {insight.id}, which came from real feedback")
    if change.replaces and step.judge:
        raise Overruled("a judge's score can't make one insight replace another")
    if change.data and insight.scope != step.scope:
        raise Refused(f"{insight.id} is seen outside this episode's scope, so its data can't be written from here")
    if change.status and (insight.pinned or insight.status == "pending"):
        raise Refused(f"{insight.id} is {'pinned' if insight.pinned else 'waiting for approval'}")
    holders = tuple(dict.fromkeys((*insight.holders, *(_holder(tx, name) for name in change.add_holders))))
    evidence = insight.evidence
    if change.status:
        afresh = {"trial": (), "since": history.last_number(tx)} if change.status == "trial" else {}
        evidence = evidence.model_copy(update={"verdict": change.reason, **afresh})
    changed = {
        "status": change.status or insight.status,
        "holders": holders,
        "evidence": evidence,
        "position": insight.position if change.position is None else change.position,
        "data": insight.data | change.data,
    }
    if change.replaces and insight.in_use:
        changed["replaces"] = (
            *insight.replaces,
            *admit(tx, insight.model_copy(update={"replaces": change.replaces})).replaces,
        )
    learned.put(tx, insight.model_copy(update=changed))


def _holder(tx: Transaction, name: str) -> str:
    if profile := learned.survivor(tx, name):
        return profile.id
    if learned.get(tx, learned.Agent, name):
        return name
    raise Refused(f"{name!r} is neither a profile nor an agent")
