"""Keeping a staff rule true to the comments behind it, when one of them is sent again, revised or forgotten."""

from collections.abc import Iterable

from coevo_plugins.records.base import new_id
from coevo_plugins.records.feedback import Feedback
from coevo_plugins.records.insight import Evidence, Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.store import learned
from coevo_plugins.store.database import Transaction


def comment_in(insight: Insight) -> str | None:
    """The staff comment that a rule is, or that a note records as a repeat."""
    if insight.kind == "note" and DataKey.REPEATS in insight.data:
        return str(insight.data.get("comment"))
    return insight.text if insight.kind == "lesson" and insight.author == "staff" else None


def is_unchanged(old: Feedback | None, new: Feedback) -> bool:
    """Whether revised feedback says the same to the same seats. Its rule then keeps its place and its age."""
    parts = ("comment", "by", "share", "seat")
    return old is not None and new.score != 1 and all(getattr(old, part) == getattr(new, part) for part in parts)


def is_given(tx: Transaction, rule: Insight) -> bool:
    """Whether a rule's own feedback has taught it before, as a rule that may have been reversed since."""
    taught = (one for id in rule.origin.episodes[-1:] for one in learned.derived_from(tx, id))
    return any(one.status != "withdrawn" and comment_in(one) == rule.text for one in taught)


def hand_over(tx: Transaction, gone: Iterable[Insight]) -> list[Insight]:
    """For each rule that goes with its first comment, the next comment that gave it takes its place, in each scope."""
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
    own = {"id": new_id(), "text": comment_in(note), "input": None, "scope": note.scope, "evidence": Evidence()}
    return old.model_copy(update=own | {"origin": note.origin.model_copy(update={"plugin": old.origin.plugin})})
