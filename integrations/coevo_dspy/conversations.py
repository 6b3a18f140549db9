"""Conversations in a `dspy.History`: notes for later turns, and keeping one scope's turns from another."""

import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from cachetools import LRUCache
from pydantic import BaseModel

from coevo_dspy import fields
from coevo_dspy.signatures import plain_inputs
from coevo_plugins import SetupError
from coevo_plugins.kit import MessageForm

Turn = dict[str, Any]

NOTE = "coevo_note"
"""The key of a note in a turn that has no text field to hold it."""

_CHECKS = re.compile(r"^You: <check>.*</check>\n", re.M)
_VALUES_KEPT = 10_000

_written: LRUCache[int, tuple[object, set[str | None]]] = LRUCache(_VALUES_KEPT)
_lock = threading.Lock()


def form_of(signature: Any) -> MessageForm[Turn]:
    """A turn is known by what was asked, which is the same while it is current and once it is in the history."""
    names = plain_inputs(signature)

    def with_note(turn: Turn, note: str) -> Turn:
        note = _CHECKS.sub("You: ", note)  # a model would copy them into its answer's field
        name = next((name for name in names if isinstance(turn.get(name), str)), None)
        return turn | ({NOTE: note} if name is None else {name: f"{note}\n\n{turn[name]}"})

    return MessageForm(
        read=lambda turn: fields.task_text({name: turn[name] for name in names if name in turn}),
        make_user=lambda note: {NOTE: note},
        prefix_user=with_note,
    )


def remember(values: Iterable[Any], scope: str | None) -> None:
    """Note the scope of what a predictor was given or wrote.

    It goes by the very objects, since two people may well say the same thing.
    """
    with _lock:
        for value in values:
            if (isinstance(value, str) and len(value) > 1) or (value and isinstance(value, list | dict | BaseModel)):
                _written.setdefault(id(value), (value, set()))[1].add(scope)


def check_scope(history: Any, names: Iterable[str], scope: str | None) -> None:
    """Refuse a history in which one of these fields came from a task of another scope."""
    turns: list[Mapping[str, Any]] = getattr(history, "messages", [])
    with _lock:
        found = [_written.get(id(turn[name])) for name in names for turn in turns if name in turn]
        if any(one[1].isdisjoint({None, scope}) for one in found if one):
            raise SetupError(
                "This dspy.History holds turns from a task in another scope, which this task must not see. Keep a "
                "History for each conversation, and run all its turns under the same tagged(scope=...)."
            )
