"""What the page's forms do. Each calls the same method of `Evolution` as its command."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.records.answers import normalise, text_or_object
from coevo_plugins.records.errors import FeedbackError, SetupError
from coevo_plugins.records.insight import Insight

Form = Mapping[str, str]

DONE = {
    "approve": "Approved. It is in use from the next task.",
    "keep": "Kept.",
    "reject": "Rejected. It won't be proposed again. History can undo that.",
    "retire": "Retired. History can undo that.",
    "edit": "Saved. It is in use from the next task.",
    "add": "The rule is in force from the next task.",
    "move": "Moved.",
    "feedback": "Saved. The application learns from it as it runs.",
    "withdraw": "The feedback is withdrawn, with what it taught.",
    "undo": "Undone.",
    "rollback": "Rolled back. The newest entry below can undo that.",
    "checkpoint": "The checkpoint is saved.",
}


class Conflict(SetupError):
    """Someone else has changed the insight since its form was shown."""

    def __init__(self, old: Insight, now: Insight | None) -> None:
        super().__init__(f"Someone else has {'changed' if now else 'retired'} this meanwhile, so nothing was saved.")
        self.old, self.now = old, now


def perform(evolution: Evolution, form: Form) -> tuple[str, str | None]:
    """Returns the key of what to say, and the id of the element to go back to."""
    if (action := _ACTIONS.get(name := form.get("action", ""))) is None:
        raise SetupError("The form asks for nothing that this page does. Reload it.")
    try:
        action(evolution, form)
    except SetupError:
        if name in ("approve", "edit", "move"):
            _current(evolution, form)  # the likeliest cause, and one that the page can help with
        raise
    return name, f"rule-{form['focus']}" if form.get("focus", "").isalnum() else None


def _current(evolution: Evolution, form: Form, waiting: bool = False) -> Insight:
    if (old := evolution.insight(form.get("id", ""))) is None:
        raise SetupError("That is no longer in the store. It may have been erased.")
    if waiting and old.in_use:
        raise SetupError("Someone else has approved this meanwhile, so nothing was changed.")
    if old.in_use or old.status == "pending":
        return old
    later = evolution.insights("lesson") if old.kind == "lesson" else []
    # An edited rule keeps the time at which it was first given.
    raise Conflict(old, next((one for one in later if one.created == old.created or old.id in one.replaces), None))


def _edit(evolution: Evolution, form: Form) -> None:
    old, text = _current(evolution, form), form.get("text", "")
    if old.kind == "example":
        evolution.edit_insight(old.id, answer=text_or_object(text.strip()))
    elif old.status == "pending" and text.strip() == (old.text if old.kind == "lesson" else old.answer):
        evolution.approve_insight(old.id)
    else:
        evolution.edit_insight(old.id, text)


def _add(evolution: Evolution, form: Form) -> None:
    reach: dict[str, Any] = {name: form.get(name, "").strip() or None for name in ("type", "scope", "replaces")}
    evolution.add_insight(form.get("text", ""), agents=form.get("agent") or (), **reach)


def _feedback(evolution: Evolution, form: Form) -> None:
    given: dict[str, Any] = {name: form.get(name, "").strip() or None for name in _SAID}
    given |= {"score": {"1": 1.0, "0": 0.0}.get(form.get("score", "")), "expected": text_or_object(given["expected"])}
    if calls := _corrected_calls(form):
        try:
            given["expected_calls"] = json.loads(calls)
        except ValueError as error:
            raise FeedbackError(f"The tool calls can't be read: {error}. Keep the quotes and brackets.") from None
    if all(value is None for name, value in given.items() if name != "seat"):
        raise FeedbackError("Nothing was filled in. Rate the answer, correct it, or write a comment or a rule.")
    if given["replaces"] and not given["rule"]:
        raise FeedbackError("Write the new rule too. To take a rule out, retire it under Rules.")
    episode = evolution.episode(form.get("id", ""))
    only_answer = given["score"] == 0 and given["expected"] is not None and not calls
    if episode and only_answer and normalise(given["expected"]) == normalise(episode.answer):
        raise FeedbackError("It is marked wrong, but the right answer is the one that was given. Change one of them.")
    evolution.feedback_sync(form.get("id", ""), by="staff", share="share" in form, **given)


def _corrected_calls(form: Form) -> str | None:
    """The box starts with the calls that were made, and left as it is, it says nothing."""
    calls = form.get("calls", "").strip()
    with suppress(ValueError):
        if json.loads(calls) == json.loads(form.get("calls_shown", "")):
            return None
    return calls or None


def _event(form: Form) -> int:
    if not (number := form.get("event", "")).isdecimal() or len(number) > 9:
        raise SetupError("The form names no event. Reload the page.")
    return int(number)


def _rollback(evolution: Evolution, form: Form) -> None:
    evolution.rollback(form.get("checkpoint") or _event(form), just_before="checkpoint" not in form)


_SAID = ("expected", "comment", "rule", "replaces", "seat", "speaker")
_ACTIONS: dict[str, Callable[[Evolution, Form], object]] = {
    "approve": lambda evolution, form: evolution.approve_insight(_current(evolution, form, waiting=True).id),
    "keep": lambda evolution, form: evolution.approve_insight(_current(evolution, form).id),
    "reject": lambda evolution, form: evolution.retire_insight(_current(evolution, form, waiting=True).id),
    "retire": lambda evolution, form: evolution.retire_insight(_current(evolution, form).id),
    "edit": _edit,
    "add": _add,
    "move": lambda evolution, form: evolution.move_rule(form.get("id", ""), above=form.get("above", "")),
    "feedback": _feedback,
    "withdraw": lambda evolution, form: evolution.withdraw_feedback_sync(form.get("id", "")),
    "undo": lambda evolution, form: evolution.undo(_event(form)),
    "rollback": _rollback,
    "checkpoint": lambda evolution, form: evolution.checkpoint(form.get("name", "").strip()),
}
