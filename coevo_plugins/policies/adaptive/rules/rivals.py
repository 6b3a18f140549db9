"""Compares a new rule with the older ones that are like it.

It may repeat one, add to it or reverse it. Embeddings can't tell which, so similarity only nominates.
"""

import re
from collections.abc import Sequence

from pydantic import BaseModel, Field

from coevo_plugins import AddInsight, Change, Context, DataKey, Episode, Insight, Plugin, UpdateInsight, hookimpl
from coevo_plugins.policies.adaptive.rules import book
from coevo_plugins.policies.common.quoting import numbered, quote

_COMPARED = "compared"
_NOMINATED = 5
_NEGATION = re.compile(r"\b(never|not|no|don.?t|doesn.?t)\b")
_POLARITY = re.compile(rf"{_NEGATION.pattern}|\b(always|do|does)\b")
_QUANTITY = re.compile(r"\d+(?:[.,]\d+)*|[<>=+#%$\u20ac\u00a3\u00a5]")
_LIKE_EXAMPLES, _EXAMPLES_READ = 0.5, 50


class _Ruling(BaseModel):
    repeats: int | None = None
    replaces: list[int] | bool = False
    is_rule: bool = True


class _SecondOpinion(BaseModel):
    replaces: bool


class Rivals(Plugin):
    """A staff rule is in force before it is compared, so no model call holds it up. A model never rewords one.

    A rule that a model wrote is A/B tested against a similar old one instead.
    """

    name = book.COMPARER
    similarity: float = Field(default=0.85, ge=0, le=1)
    """The cosine similarity at which a model's rule is tested against an older one."""
    staff_similarity: float = Field(default=0.3, ge=0, le=1)
    """The cosine similarity at which a model is asked whether a staff rule repeats or reverses an older one."""

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, insight: Insight) -> Insight | str | None:
        if insight.kind != "lesson" or insight.author == "staff":
            return None
        near = await ctx.search(insight.text, kind="lesson", holders=book.whole_pool(ctx), types=[None, insight.type])
        if any(book.wording_of(old.text) == book.wording_of(insight.text) for old, _ in near):
            return "it is already known"
        olds = [old for old, cosine in near if cosine >= self.similarity]
        if any(old.author != "plugin" for old in olds):
            return "a person has already given a lesson like it"
        rivals = dict.fromkeys([*insight.rivals, *(old.id for old in olds if old.scope == insight.scope)])
        return insight.model_copy(update={"data": insight.data | {DataKey.RIVALS: [*rivals]}}) if rivals else None

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Change]:
        rules = book.rules_for(ctx, book.whole_pool(ctx), episode.task)
        fresh = [
            one
            for one in rules
            if one.author == "staff" and one.scope == episode.task.scope and one.origin.plugin == book.KEEPER
        ]
        fresh = [one for one in fresh if not one.data.get(_COMPARED) and not one.pinned]
        if not fresh or episode.judge:
            return []
        new = next((one for one in fresh if episode.id in one.origin.episodes), fresh[0])
        olds = await self._nominate(ctx, new, rules)
        compared = UpdateInsight(insight=new.id, data={_COMPARED: True}, reason="it was compared with the older rules")
        if reversed_ := [old for old in olds if _is_negated(old.text, new.text)]:
            return [compared, *await _replacing(ctx, episode, new, reversed_)]
        if not olds:
            return [compared]
        if not ctx.has_model:
            ctx.note("without a model, a comment that repeats or reverses a rule in other words stands beside it")
            return [compared]
        await ctx.wait_for_budget()
        prompt = ctx.prompt("rivals", old=numbered([old.task for old in olds], "Old rule "), new=quote(new.task))
        ruling = await ctx.ask_json(prompt, _Ruling) or _Ruling()
        return [compared, *await _following(ctx, episode, new, olds, ruling)]

    async def _nominate(self, ctx: Context, new: Insight, rules: Sequence[Insight]) -> list[Insight]:
        readers = [profile for profile in ctx.profiles if new.held_by(profile)]
        olds = [one for one in rules if one.created < new.created and any(map(one.held_by, readers))]
        if not olds:
            return []
        vectors = await ctx.embed([one.text for one in (new, *olds)])
        near = sorted(zip(vectors[1:] @ vectors[0], olds, strict=True), key=lambda pair: -pair[0])
        return [
            old
            for cosine, old in near[:_NOMINATED]
            if cosine >= self.staff_similarity or _is_negated(old.text, new.text)
        ]


async def _following(
    ctx: Context, episode: Episode, new: Insight, olds: list[Insight], ruling: _Ruling
) -> list[Change]:
    by_number = dict(enumerate(olds, 1))
    numbers = [1] * ruling.replaces if isinstance(ruling.replaces, bool) else ruling.replaces
    claimed = [by_number[at] for at in dict.fromkeys(numbers) if at in by_number]
    if (same := by_number.get(ruling.repeats or 0)) and same not in claimed:
        # Staff's words take the place of a model's. And a changed figure or sign is no repeat, however alike it reads.
        if same.author == "plugin" or not _same_terms(same.text, new.text):
            claimed.append(same)
        elif not claimed and await _confirmed(ctx, same, new):
            return _folded_into(ctx, same, new)
    if gone := [old for old in claimed if old.author == "plugin" or await _confirmed(ctx, old, new)]:
        return await _replacing(ctx, episode, new, gone)
    # Only a remark on one task can be thrown out: a weak model must not cost staff a rule.
    if not ruling.is_rule and new.input:
        return [UpdateInsight(insight=new.id, status="retired", reason="a model found that the comment is no rule")]
    return []


async def _confirmed(ctx: Context, old: Insight, new: Insight) -> bool:
    """Asks again about just the two, before a person's rule goes. With no budget left, the first ruling stands."""
    if not await ctx.can_afford(1):
        return True
    opinion = await ctx.ask_json(ctx.prompt("rivals_pair", old=quote(old.task), new=quote(new.task)), _SecondOpinion)
    return opinion is not None and opinion.replaces


def _folded_into(ctx: Context, old: Insight, new: Insight) -> list[Change]:
    reason = f"staff gave the rule {old.id} again, in other words"
    holders = new.holders if old.scope == new.scope else ()
    note = book.repeat(old, new.text, new.origin.episodes[-1:])
    return [
        UpdateInsight(insight=new.id, status="retired", reason=reason),
        UpdateInsight(insight=old.id, add_holders=holders, reason=reason),
        AddInsight(insight=note, reason=reason),
        *(
            UpdateInsight(insight=one.id, data={DataKey.REPEATS: old.id}, reason=reason)
            for one in book.repeats_of(ctx).get(new.id, ())
        ),
    ]


async def _replacing(ctx: Context, episode: Episode, new: Insight, olds: list[Insight]) -> list[Change]:
    if fixed := next((old for old in olds if old.author == "operator" or old.pinned), None):
        reason = f"it contradicts the operator's rule {fixed.id}"
        return [UpdateInsight(insight=new.id, status="pending", reason=reason)]
    # An old rule that other scopes or seats still follow is only left out wherever the new one is shown.
    readers = [profile for profile in ctx.profiles if not new.held_by(profile)]
    gone = [
        old
        for old in olds
        if old.scope == new.scope and (old.type or not new.type) and not any(map(old.held_by, readers))
    ]
    outdated = await _examples_of(ctx, episode, new, gone) if episode.id in new.origin.episodes else []
    return [
        UpdateInsight(
            insight=new.id,
            position=min(one.position for one in (new, *gone)),
            replaces=tuple(one.id for one in (*gone, *outdated)),
            data={DataKey.RIVALS: [old.id for old in olds if old not in gone]},
            reason=f"it overrules {', '.join(old.id for old in olds)}",
        )
    ]


async def _examples_of(ctx: Context, episode: Episode, new: Insight, reversed_: list[Insight]) -> list[Insight]:
    """The examples that would go on teaching a reversed rule: its own, and those like this task with the old answer."""
    if not reversed_:
        return []
    decided = book.tasks_decided(ctx, reversed_)
    near = await ctx.search(episode.task.topic, kind="example", holders=book.whole_pool(ctx), limit=_EXAMPLES_READ)
    near = [(one, cosine) for one, cosine in near if one.origin.number < new.origin.number]
    shown = {id for attempt in episode.attempts for id in attempt.insights}
    own = [one for one, _ in near if not decided.keys().isdisjoint(one.origin.episodes)]
    old = {book.action_of(one.tool_calls, one.output) for one in own}
    old |= {book.action_of(one.tool_calls, one.answer) for one in episode.attempts if one.final or one.tool_calls}
    alike = [one for one, cosine in near if cosine >= _LIKE_EXAMPLES or one.id in shown]
    return [
        *own,
        *(one for one in alike if one not in own and book.action_of(one.tool_calls, one.output) in old - {None}),
    ]


def _is_negated(old: str, new: str) -> bool:
    """Whether two rules differ only in "always" against "never", or the like."""
    (rest, negations), (other, others) = (
        (_POLARITY.sub("", text).split(), len(_NEGATION.findall(text))) for text in map(book.wording_of, (old, new))
    )
    return rest == other and {negations, others} == {0, 1}


def _same_terms(old: str, new: str) -> bool:
    """False if both give figures or signs, and not the same ones."""
    first, second = (set(_QUANTITY.findall(text.replace(",", ""))) for text in (old, new))
    return first <= second or second <= first
