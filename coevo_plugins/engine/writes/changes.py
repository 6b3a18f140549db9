"""Validating what plugins asked for, and writing it together with its events."""

from collections import deque
from collections.abc import Iterable

from pydantic import JsonValue

from coevo_plugins.engine.work.shared_state import has_text
from coevo_plugins.engine.work.staged import StagedWrites
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes import candidates, insights, profiles, ratings, trust
from coevo_plugins.engine.writes.candidates import Decided, Screened
from coevo_plugins.engine.writes.prepared import Prepared
from coevo_plugins.engine.writes.profiles import Refused
from coevo_plugins.engine.writes.trust import Overruled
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
    SetState,
    UpdateInsight,
    VoidScores,
)
from coevo_plugins.store import credits, history, learned
from coevo_plugins.store.database import Transaction


def commit(tx: Transaction, writes: Prepared) -> list[Event]:
    step = writes.step
    outcomes = StagedWrites(step.staged.episode, step.staged.stage, step.staged.provenance)
    queue = deque((step, plugin, change) for plugin, change in writes.changes)
    while queue:
        maker, plugin, change = queue.popleft()
        try:
            if isinstance(change, Screened):
                kind, (data, more) = "verdict", candidates.begin(tx, maker, plugin, change.trial)
            elif isinstance(change, Decided):
                kind, (data, more) = "verdict", candidates.decide(tx, maker, change)
            else:
                (kind, data), more = _apply(tx, maker, plugin, change), []
            outcomes.note(kind, str(data.pop("reason", change.reason)), plugin, **data)
            queue.extendleft((own, plugin, one) for own, one in reversed(more))
        except Overruled as refusal:
            outcomes.note(
                "insight_rejected" if isinstance(change, AddInsight | Screened) else "note", str(refusal), plugin
            )
        except Refused as refusal:
            what = f"A candidate of {plugin!r}" if isinstance(change, Screened) else type(change).__name__
            outcomes.note("refused", f"{what} was refused: {refusal}", plugin)
    set_state(tx, writes.entries)
    watched = bool(step.core.hooks.impls("coevo_on_event"))
    return [history.add_event(tx, event, numbered=watched) for event in (*writes.events, *outcomes.events)]


def set_state(tx: Transaction, entries: Iterable[learned.Entry]) -> None:
    for entry in entries:
        if isinstance(entry, learned.Increment):
            old = learned.get(tx, learned.Entry, entry.plugin, entry.scope, entry.key)
            value = entry.amount + (old.value if old and isinstance(old.value, int | float) else 0)
            entry = learned.Entry(plugin=entry.plugin, scope=entry.scope, key=entry.key, value=value)
        learned.put(tx, entry)


def _apply(tx: Transaction, step: Step, plugin: str, change: Change) -> tuple[str, dict[str, JsonValue]]:
    sources = tuple(dict.fromkeys(step.provenance.episodes))
    if isinstance(change, AddProfile | SetPersona) and change.persona:
        trust.check_persona(tx, step, change.persona)
    match change:
        case AddInsight(insight=insight):
            return "insight_added", insights.add(tx, step, insight)
        case UpdateInsight():
            insights.update(tx, step, change)
            unused = {name for name in ("position", "replaces") if getattr(change, name) in (None, ())}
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
        case SetState():
            text = (step.episode, *sources) if has_text(change.value) else ()
            learned.put(
                tx, learned.Entry(plugin=plugin, scope=step.scope, key=change.key, value=change.value, episodes=text)
            )
            return "state_set", {"key": change.key}
        case VoidScores():
            return "scores_voided", {"judge": change.judge, "scores": ratings.void(tx, step.core.hooks, change.judge)}
        case Reward():
            if change.profile is None:
                credits.reward(tx, profiles.for_role(tx, change.role), change.type or "", change.reward, plugin)
            return "rewarded", change.model_dump(mode="json", exclude={"reason"})
        case RecordPractice():
            raise Refused("only coevo_practice can return it, once a round")
    raise Refused("the engine doesn't support this kind of change")
