"""Reading a seat's rulebook."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import TypeVar

from pydantic import JsonValue

from coevo_plugins import (
    Context,
    DataKey,
    Episode,
    Insight,
    Plugin,
    Task,
    ToolCall,
    UpdateInsight,
    answer_key,
    in_force,
)

P = TypeVar("P", bound=Plugin)

KEEPER = "rulebook"
"""The origin of staff's rules, and of the notes on their repeats."""
COMPARER = "rivals"
NEWEST = 200
"""The most of one kind of insight that a job reads."""
DECIDED = "decided"
"""A key of a model-written rule's `data`: the id of an episode whose right answer, the writer says, follows from it."""


def rules_for(ctx: Context, holders: Collection[str], task: Task) -> list[Insight]:
    """The rules that apply to a task, in their order. Only a type that the user named limits where a rule applies."""
    own = ctx.insights(kind="lesson", holders=holders)
    return in_force([one for one in own if one.named_type in (None, task.type)])


def gave_rule(episode: Episode) -> bool:
    return bool(episode.feedback and episode.feedback.rules)


def named_type(task: Task) -> str | None:
    return None if task.discovered else task.type


def whole_pool(ctx: Context) -> list[str]:
    return [name for profile in ctx.profiles for name in (profile.id, profile.agent)]


def wording_of(text: str) -> str:
    """Equal only for texts that differ in case, spacing or the final stop. Any other symbol may reverse a rule."""
    return re.sub(r"[\s.!\u3002]+$", "", " ".join(unicodedata.normalize("NFC", text).casefold().split()))


def repeats_of(ctx: Context) -> dict[str, list[Insight]]:
    """By rule id, a note for each time that staff gave the rule again, oldest first."""
    found: dict[str, list[Insight]] = {}
    for note in (
        one for plugin in (KEEPER, COMPARER) for one in ctx.insights(kind="note", plugin=plugin, limit=5 * NEWEST)
    ):
        found.setdefault(str(note.data.get(DataKey.REPEATS)), []).append(note)
    return {id: sorted(notes, key=lambda note: note.created) for id, notes in found.items()}


def pending(rule: Insight, reason: str) -> Insight:
    """The rule, to be held for a person's approval."""
    return rule.model_copy(
        update={"status": "pending", "evidence": rule.evidence.model_copy(update={"verdict": reason})}
    )


def tasks_decided(ctx: Context, rules: Sequence[Insight]) -> dict[str, Insight]:
    """By episode id, the rule that its right answer is known to follow from."""
    repeats, found = repeats_of(ctx), dict[str, Insight]()
    for rule in rules:
        said = [one.origin.episodes for one in (rule, *repeats.get(rule.id, ())) if one.origin.episodes]
        own = [str(rule.data[DECIDED])] if DECIDED in rule.data else []
        found |= dict.fromkeys(own if rule.author == "plugin" else [episodes[-1] for episodes in said], rule)
    return found


def reordered(rules: Sequence[Insight], numbers: Sequence[int]) -> list[Insight]:
    """In the order that a model gave, by their numbers from 1. Any that it left out come last."""
    places = dict.fromkeys([*(at for at in numbers if 1 <= at <= len(rules)), *range(1, len(rules) + 1)])
    return [rules[at - 1] for at in places]


def within_reach(rules: Sequence[Insight], wanted: Sequence[Insight], scope: str | None) -> list[Insight]:
    """The order `wanted`, except that the operator's rules and another scope's stay, and a model's follow staff's."""
    movable = sorted((one for one in wanted if _is_movable(one, scope)), key=lambda one: one.author == "plugin")
    ids, queue = {one.id for one in movable}, iter(movable)
    return [next(queue) if one.id in ids else one for one in rules]


def moves(rules: Sequence[Insight], scope: str | None, reason: str) -> list[UpdateInsight]:
    """The changes that fix this scope's rules in the order given, so that a repeat no longer moves one to the top."""
    own = enumerate((one for one in rules if _is_movable(one, scope)), 1)
    return [UpdateInsight(insight=one.id, position=at, reason=reason) for at, one in own if one.position != at]


def _is_movable(rule: Insight, scope: str | None) -> bool:
    return rule.scope == scope and not rule.protected


def action_of(calls: Sequence[ToolCall], answer: JsonValue) -> str | None:
    """What was decided, without the task's particulars: the tools that were called, or else a short answer."""
    return " ".join(call.name for call in calls) or answer_key(answer)


def plugin_of(ctx: Context, kind: type[P]) -> P | None:
    """The policy's own plugin of this class, with the user's settings. None if it has been removed."""
    return next((one for one in ctx.policy.plugins if isinstance(one, kind)), None)
