"""Writing a candidate's verdicts. Its insights go on trial at once, and its other changes wait to be accepted."""

import copy

from pydantic import JsonValue

from coevo_plugins.engine.services.stages import INSIGHTS
from coevo_plugins.engine.work.provenance import Provenance
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.work.trials import is_record, trial_in
from coevo_plugins.engine.writes import insights, trust
from coevo_plugins.gates import figures
from coevo_plugins.records.candidate import Trial, Verdict
from coevo_plugins.records.changes import AddInsight, AddProfile, Change, SetPersona, UpdateInsight
from coevo_plugins.records.insight import Evidence, Insight, Origin, Status
from coevo_plugins.records.keys import DataKey
from coevo_plugins.store import history, learned
from coevo_plugins.store.database import Transaction

_STATUS: dict[str, Status] = {"continue": "trial", "accept": "proven", "reject": "retired"}

Next = list[tuple[Step, Change]]
"""Changes that follow from a verdict, each with the step in whose name it is made."""


class Screened(Change):
    """A new candidate, with the verdict of its past tasks."""

    trial: Trial


class Decided(Change):
    """A verdict after a live task."""

    record: str
    verdict: Verdict
    afresh: bool = False
    """Whether the scores so far no longer count."""


def begin(tx: Transaction, step: Step, plugin: str, trial: Trial) -> tuple[dict[str, JsonValue], Next]:
    """It is refused whole if any of its changes would be."""
    trial = trial.model_copy(update={"verdict": _as_trusted(tx, step, trial)})
    candidate, verdict = trial.candidate, trial.verdict
    members = [] if verdict.outcome == "reject" else [_member(one, trial) for one in candidate.insights]
    for change in candidate.changes:
        if isinstance(change, AddProfile | SetPersona) and change.persona:
            trust.check_persona(tx, step, change.persona)
        elif isinstance(change, UpdateInsight):
            insights.check_update(tx, step, change)
    # Examples are long, and those that matter are stored as insights of their own.
    kept = tuple(one for one in candidate.changes if not isinstance(one, AddInsight) or one.insight.kind != "example")
    trial = trial.model_copy(
        update={"candidate": candidate.model_copy(update={"changes": kept or candidate.changes[:1]})}
    )
    # A persona or a setting may quote anything that its plugin has read.
    read = step.provenance.sources if len(candidate.insights) < len(candidate.changes) and not members else ()
    read += tuple(id for one in candidate.insights for id in one.origin.read)
    record = Insight(
        id=trial.id,
        kind="note",
        text=candidate.reason,
        scope=step.scope,
        origin=Origin(plugin=plugin, episodes=candidate.sources, read=read, number=step.number),
        data={DataKey.MEMBERS: [one.id for one in members]},
    )
    added: Next = [(step, AddInsight(insight=one, reason=verdict.reason)) for one in members]
    over = Verdict(outcome="reject", reason="a newer try took its place before its trial ended")
    ended: Next = [(step, Decided(record=id, verdict=over, reason=over.reason)) for id in candidate.supersedes]
    return _logged(trial, verdict), ended * (verdict.outcome != "reject") + added + _keep(
        tx, step, record, trial, verdict
    )


def decide(tx: Transaction, step: Step, change: Decided) -> tuple[dict[str, JsonValue], Next]:
    record, verdict = learned.get(tx, Insight, change.record), change.verdict
    if record is None or record.status not in ("trial", *["proven"] * change.afresh):
        raise trust.Overruled(f"the trial {change.record} has ended meanwhile")
    trial = trial_in(record)
    ids = record.ids(DataKey.MEMBERS) if is_record(record) else [record.id]
    members = [one for id in ids if (one := learned.get(tx, Insight, id)) and one.in_use]
    # What a person has edited or pinned is theirs now, and so is a comment that has become a rule.
    for one in (one for one in members if not one.protected and not one.is_order):
        one = _with_verdict(tx, one, verdict, change.afresh)
        if verdict.outcome == "accept":
            beaten = [old.id for id in one.rivals if (old := learned.get(tx, Insight, id)) and old.author == "plugin"]
            one = insights.admit(tx, one.model_copy(update={"replaces": (*one.replaces, *beaten)}))
        learned.put(tx, one)
        if verdict.outcome == "reject" and (trial.made or not is_record(record)):  # until then it has replaced nothing
            learned.bring_back(tx, one.replaces)
    if not is_record(record):
        return _logged(trial, verdict), []
    trial = trial.model_copy(update={"pairs": ()}) if change.afresh else trial
    return _logged(trial, verdict), _keep(tx, step, record, trial, verdict, change.afresh)


def _as_trusted(tx: Transaction, step: Step, trial: Trial) -> Verdict:
    """The gate's verdict, within the limits on who may teach. It raises if one of the insights may not be stored."""
    verdict, candidate = trial.verdict, trial.candidate
    if verdict.outcome == "reject":
        return verdict
    if trust.is_disputed(step, trial):
        reason = f"past tasks don't bear it out for all scopes: {figures(trial.pairs)}"
        return verdict.model_copy(update={"outcome": "reject", "reason": reason})
    members = [insights.allowed(tx, step, _member(one, trial)) for one in candidate.insights]
    # Or its other changes would be made while a person has yet to decide on this one.
    held = len(candidate.changes) > 1 and any(
        trust.reason_to_wait(tx, step, one, insights.opposed(tx, one)) for one in members
    )
    return verdict.model_copy(update={"outcome": "continue"}) if held else verdict


def _member(insight: Insight, trial: Trial) -> Insight:
    status, held = _STATUS[trial.verdict.outcome], insight.status == "pending"
    own: dict[str, object] = {"status": status}
    if held:  # staff's own words need no more than a person's approval
        own = {"former": "active" if insight.author == "staff" else status}
    evidence = Evidence(
        vetting=figures(trial.pairs), verdict=insight.evidence.verdict if held else trial.verdict.reason
    )
    return insight.model_copy(update=own | {"candidate": trial.id, "evidence": evidence})


def _with_verdict(tx: Transaction, insight: Insight, verdict: Verdict, afresh: bool) -> Insight:
    again = {"trial": (), "trial_scopes": {}, "since": history.last_number(tx)} if afresh else {}
    evidence = insight.evidence.model_copy(update={"verdict": verdict.reason, **again})
    return insight.model_copy(update={"status": _STATUS[verdict.outcome], "former": None, "evidence": evidence})


def _keep(tx: Transaction, step: Step, record: Insight, trial: Trial, verdict: Verdict, afresh: bool = False) -> Next:
    """Store the record, and return the changes that are now to be made."""
    due = verdict.outcome == "accept" and not trial.made
    trial = trial.model_copy(update={"verdict": verdict, "made": trial.made or due})
    data = record.data | {DataKey.TRIAL: trial.model_dump(mode="json")}
    learned.put(tx, _with_verdict(tx, record, verdict, afresh).model_copy(update={"data": data}))
    # They were allowed when they were proposed. Whose task happened to end the trial is neither here nor there.
    proposer = copy.copy(step)
    proposer.stage, proposer.scope, proposer.feedback, proposer.judge = INSIGHTS, record.scope, None, None
    proposer.provenance = Provenance([*record.origin.episodes, *record.origin.read])
    return [(proposer, one) for one in trial.candidate.changes if due and not isinstance(one, AddInsight)]


def _logged(trial: Trial, verdict: Verdict) -> dict[str, JsonValue]:
    said: JsonValue = [one.text[:400] for one in trial.candidate.insights if one.kind == "lesson"]
    about = {"insight": trial.id, "candidate": trial.candidate.reason, "rules": said}
    return about | verdict.model_dump(mode="json")
