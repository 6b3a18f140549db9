"""The candidates that were tested, and their verdicts, for a person to read."""

import json

from pydantic import JsonValue

from coevo_plugins.engine.work.trials import trial_now
from coevo_plugins.gates import figures
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.candidate import Draw
from coevo_plugins.records.changes import AddInsight, AddProfile, Change, SetPersona, SetState, UpdateInsight
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.shortening import shorten
from coevo_plugins.records.status import Tested

_CHARS = 600


def tested(knowledge: Knowledge, limit: int | None) -> list[Tested]:
    """Oldest first, without those whose feedback was withdrawn."""
    records = knowledge.insights(limit, trial=[True], in_use=[True, False], status=["trial", "proven", "retired"])
    return [_tested(record, knowledge) for record in records]


def _tested(record: Insight, knowledge: Knowledge) -> Tested:
    trial, rows = trial_now(record, knowledge), record.evidence.trial
    members = [one for one in map(knowledge.insight, record.ids(DataKey.MEMBERS)) if one]
    # A rejected candidate's insights were never stored, and its record keeps no more than one of its examples.
    proposed = [] if record.ids(DataKey.MEMBERS) else [one for one in trial.candidate.insights if one.kind != "example"]
    others = [one for one in trial.candidate.changes if not isinstance(one, AddInsight)]
    draws = [Draw(episode=at, chance=chance, shown=shown, score=score) for at, chance, shown, score in rows]
    return Tested(
        id=trial.id,
        number=trial.number,
        plugin=record.origin.plugin,
        title=trial.candidate.reason,
        seats=trial.candidate.seats,
        type=trial.candidate.type,
        scope=record.scope,
        changes=[
            *(f"add the {_name(one)} {one.id} ({one.status}): {_quoted(one.task)}" for one in members),
            *(f"add the {_name(one)}: {_quoted(one.task)}" for one in proposed),
            *(_described(one, knowledge) for one in others),
        ],
        insights=[*(one.id for one in members), *(one.insight for one in others if isinstance(one, UpdateInsight))],
        pairs=trial.pairs,
        scores=figures([*trial.pairs, *draws]) if draws and trial.verdict.outcome == "continue" else "",
        verdict=trial.verdict,
    )


def _described(change: Change, knowledge: Knowledge) -> str:
    match change:
        case UpdateInsight() if old := knowledge.insight(change.insight):
            place = "" if change.position is None else f"position {change.position:g}"
            new = " and ".join(filter(None, (change.status, place))) or change.reason
            return f"change the {_name(old)} {old.id} to {new}: {_quoted(old.task)}"
        case SetPersona():
            return f"give {change.profile} the persona {_quoted(change.persona)}"
        case AddProfile():
            return f"add a profile of {change.parent or change.agent}, with the persona {_quoted(change.persona)}"
        case SetState():
            return f"set {change.key} to {_quoted(change.value)}"
    return f"{type(change).__name__}: {change.reason}"


def _name(insight: Insight) -> str:
    return "rule" if insight.kind == "lesson" else "worked example" if insight.check else insight.kind


def _quoted(value: JsonValue) -> str:
    return json.dumps(shorten(value, _CHARS), ensure_ascii=False)
