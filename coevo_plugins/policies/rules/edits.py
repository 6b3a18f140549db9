"""The edits that a model proposes to a rulebook, and the rulebook that they would give."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, model_validator

from coevo_plugins import DataKey, Episode, Insight, in_force
from coevo_plugins.policies.rules import book

MOST = 4
"""Rules that one edit may add, change or remove. A larger step is harder to test."""


class NewRule(BaseModel):
    rule: str
    task: int | None = None
    """The number of a task whose right answer follows from it."""
    replaces: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"rule": given} if isinstance(given, str) else given


class Edits(BaseModel):
    add: list[NewRule] = []
    remove: list[int] = []
    order: list[int] = []

    @model_validator(mode="before")
    @classmethod
    def _from_one_lesson(cls, given: Any) -> Any:
        """A prompt of the user's own may ask for a single rule."""
        return {"add": [given["lesson"]]} if isinstance(given, dict) and "lesson" in given else given


class Draft(NamedTuple):
    rules: list[Insight]
    """The whole rulebook, in its new order."""
    added: list[Insight]
    removed: list[Insight]


def drafted(edits: Edits, rules: Sequence[Insight], tasks: Sequence[Episode], episode: Episode) -> Draft:
    """A model may change or remove only a model's rules, and only those of this scope."""
    scope = episode.task.scope
    own = {
        at: one for at, one in enumerate(rules, 1) if one.author == "plugin" and one.scope == scope and not one.pinned
    }
    known = {book.wording_of(one.text) for one in rules}
    listed, added, gone = list(rules), [], []
    for new in edits.add[:MOST]:
        data: dict[str, Any] = {book.DECIDED: tasks[new.task - 1].id} if new.task and 0 < new.task <= len(tasks) else {}
        old = own.get(new.replaces or 0)
        rule = Insight(
            text=new.rule.strip(),
            type=book.named_type(episode.task),
            scope=scope,
            data=data | ({DataKey.RIVALS: [old.id]} if old else {}),
        )
        listed.append(rule)  # also one that is dropped, so that the numbers in `order` still fit
        if (wording := book.wording_of(rule.text)) not in known:
            known.add(wording)
            added.append(rule)
            gone += [old] if old else []
    removed = [own[at] for at in dict.fromkeys(edits.remove) if at in own and own[at] not in gone][: MOST - len(added)]
    kept = [one for one in (*rules, *added) if one not in (*gone, *removed)]
    last = max((one.position for one in rules), default=0) + 1
    places = [
        one.id for one in in_force([one.model_copy(update={"position": last}) if one in added else one for one in kept])
    ]
    kept.sort(key=lambda one: places.index(one.id))
    wanted = [one for one in book.reordered(listed, edits.order) if one in kept]
    return Draft(book.within_reach(kept, wanted, scope), added, removed)
