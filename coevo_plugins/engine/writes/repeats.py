"""Keeping a rule that staff gave more than once, when one of those times is withdrawn or forgotten."""

from collections.abc import Iterable

from coevo_plugins.records.base import new_id
from coevo_plugins.records.insight import Evidence, Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.store import learned
from coevo_plugins.store.database import Transaction


def words_in(insight: Insight) -> str | None:
    """What a person said, if this is a comment, a staff rule, or a note that records a rule's repeat."""
    if insight.kind == "note" and DataKey.REPEATS in insight.data:
        return str(insight.data.get("comment"))
    return insight.answer if insight.kind == "comment" else insight.text if insight.author == "staff" else None


def is_given(tx: Transaction, insight: Insight) -> bool:
    """Whether the same feedback has given this rule or comment before. A person may have retired it since."""
    taught = (one for id in insight.origin.episodes[-1:] for one in learned.derived_from(tx, id))
    alike = (one for one in taught if (one.kind == "comment") == (insight.kind == "comment"))
    return any(one.status != "withdrawn" and words_in(one) == words_in(insight) for one in alike)


def note_of(rule: Insight, again: Insight) -> Insight:
    """A record of its own, so that it goes if that feedback is withdrawn or forgotten, and the rule stays."""
    own = {"kind": "note", "text": f"Staff gave the rule {rule.id} again.", "except_for": None}
    return again.model_copy(update=own | {"data": {DataKey.REPEATS: rule.id, "comment": again.text}})


def hand_over(tx: Transaction, gone: Iterable[Insight]) -> list[Insight]:
    """For each rule that goes with the feedback that first gave it, the next repeat takes its place, in each scope."""
    heirs: list[Insight] = []
    for old in (one for one in gone if one.author == "staff" and (one.in_use or one.status == "pending")):
        notes = [
            one for one in learned.every(tx, Insight, mentioning=old.id) if one.data.get(DataKey.REPEATS) == old.id
        ]
        by_scope: dict[str | None, Insight] = {}
        for note in sorted((one for one in notes if one.in_use), key=lambda one: one.created):
            if heir := by_scope.get(note.scope):
                learned.put(tx, note.model_copy(update={"data": note.data | {DataKey.REPEATS: heir.id}}))
            else:
                by_scope[note.scope] = _heir(old, note)
                learned.put(tx, note.model_copy(update={"status": "retired"}))
        heirs += by_scope.values()
    return heirs


def _heir(old: Insight, note: Insight) -> Insight:
    own = {"id": new_id(), "text": words_in(note), "input": None, "scope": note.scope, "evidence": Evidence()}
    return old.model_copy(update=own | {"origin": note.origin.model_copy(update={"plugin": old.origin.plugin})})
