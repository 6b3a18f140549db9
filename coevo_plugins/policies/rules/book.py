"""Reading a seat's rulebook."""

from collections import Counter
from collections.abc import Collection, Sequence
from hashlib import sha256

from pydantic import JsonValue

from coevo_plugins import (
    Context,
    DataKey,
    Episode,
    Insight,
    Profile,
    Task,
    ToolCall,
    UpdateInsight,
    answer_key,
    in_force,
)

_REPEATS, _COMMENTS_READ = 3, 200

DECIDED = "decided"
"""A key of a model-written rule's `data`: the id of an episode whose right answer, the writer says, follows from it."""


def rules_for(ctx: Context, holders: Collection[Profile | str], task: Task) -> list[Insight]:
    """The rules that apply to a task, in their order. Only a type that the user named limits where a rule applies."""
    return in_force(
        [one for one in ctx.insights(kind="lesson", holders=holders) if one.named_type in (None, task.type)]
    )


def repeated_comments(ctx: Context, holders: Collection[Profile | str], task: Task) -> dict[str, Insight]:
    """What staff have said of several different tasks, by its words, with one of those comments.

    Near-duplicates count as one, in their commonest wording, or else the latest.
    """
    given: dict[str, dict[str, Insight]] = {}
    for one in ctx.insights(kind="comment", holders=holders, limit=_COMMENTS_READ):
        if one.scope == task.scope and one.named_type in (None, task.type):
            given.setdefault(code_of(one), {}).setdefault(one.text, one)
    found: dict[str, Insight] = {}
    for comments in (list(tasks.values()) for tasks in given.values() if len(tasks) >= _REPEATS):
        # Later ones that only reword it must not make another rule, so only an exact repeat adds one.
        wordings = Counter(one.answer for one in reversed(comments[:_REPEATS])).most_common(1)
        wordings += [pair for pair in Counter(one.answer for one in comments).items() if pair[1] >= _REPEATS]
        found |= {words: next(one for one in comments if one.answer == words) for words, _ in wordings}
    return found


def code_of(comment: Insight) -> str:
    """Equal for comments that say nearly the same."""
    return str(comment.data.get(DataKey.WORDING) or "a" + sha256(comment.answer.encode()).hexdigest()[:15])


def has_its_rule(ctx: Context, episode: Episode) -> bool:
    """Whether staff have said what the rule is, so that no model need work it out."""
    said = (episode.staff_comment or "").strip()
    return bool(rules_given(episode) or (said and said in repeated_comments(ctx, ctx.profiles, episode.task)))


def named_type(task: Task) -> str | None:
    return None if task.discovered else task.type


def wording_of(text: str) -> str:
    """Equal only for texts that differ in case or spacing. Any other sign may reverse a rule."""
    return " ".join(text.casefold().split())


def digest(rules: Sequence[Insight]) -> str:
    """A hash of the rules' words, in any order. It begins with a letter, so that it can't pass for a phone number."""
    return "a" + sha256(repr(sorted(one.text for one in rules)).encode()).hexdigest()[:15]


def rules_given(episode: Episode) -> tuple[str, ...]:
    return episode.feedback.rules if episode.feedback else ()


def deciding(rules: Sequence[Insight], episode: Episode) -> Insight | None:
    """The rule that an episode's right answer is known to follow from, because staff or the writer said so."""
    said = (*rules_given(episode), (episode.staff_comment or "").strip())
    return next((one for one in rules if one.text in said or one.data.get(DECIDED) == episode.id), None)


def reordered(rules: Sequence[Insight], numbers: Sequence[int]) -> list[Insight]:
    """In the order that a model gave, by their numbers from 1. Any that it left out come last."""
    places = dict.fromkeys([*(at for at in numbers if 1 <= at <= len(rules)), *range(1, len(rules) + 1)])
    return [rules[at - 1] for at in places]


def placed(wanted: Sequence[Insight], scope: str | None) -> list[Insight]:
    """The rules with positions that give this order, as far as rank allows. The operator's and other scopes' stay."""
    movable = {one.id: at for at, one in enumerate(wanted, 1) if one.scope == scope and not one.protected}
    return in_force([one.model_copy(update={"position": movable.get(one.id, one.position)}) for one in wanted])


def changes_to(old: Sequence[Insight], new: Sequence[Insight]) -> list[Insight | UpdateInsight]:
    """What it takes to add the new rules, and to move the others."""
    places, reason = {one.id: one.position for one in old}, "it was tested in this place"
    moved = [one for one in new if places.get(one.id, one.position) != one.position]
    added = [one for one in new if one.id not in places]
    return [*added, *(UpdateInsight(insight=one.id, position=one.position, reason=reason) for one in moved)]


def action_of(calls: Sequence[ToolCall], answer: JsonValue) -> str | None:
    """What was decided, without the task's particulars: the tools that were called, or else a short answer."""
    return " ".join(call.name for call in calls) or answer_key(answer)
