"""Compares a new rule with the older ones that are like it, and acts on a repeat or a reversal."""

from collections.abc import Sequence

from pydantic import Field, JsonValue

from coevo_plugins import AddInsight, Change, Context, DataKey, Episode, Insight, Plugin, UpdateInsight, hookimpl
from coevo_plugins.policies.adaptive.rules import book, rulings

# Keys of a staff rule's `data`: whether it has been compared, the ids of the operator's rules that it has been
# compared with, and a first ruling that waits for the budget to allow a second.
_COMPARED, _CHECKED, _RULING = "compared", "checked", "ruling"
_LIKE_EXAMPLES, _EXAMPLES_READ = 0.5, 50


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
    async def coevo_vet_insight(self, ctx: Context, episode: Episode, insight: Insight) -> Insight | str | None:
        if insight.kind != "lesson" or insight.author == "staff":
            return None
        near = await ctx.search(insight.text, kind="lesson", holders=book.whole_pool(ctx), types=[None, insight.type])
        if any(book.wording_of(old.text) == book.wording_of(insight.text) for old, _ in near):
            return "it is already known"
        olds = [old for old, cosine in near if cosine >= self.similarity]
        if any(old.author != "plugin" for old in olds):
            return "a person has already given a lesson like it"
        fixed = [one for one in book.rules_for(ctx, book.whole_pool(ctx), episode.task) if one.protected]
        if against := await rulings.contradicted(ctx, insight, fixed, self.staff_similarity):
            return f"it contradicts the operator's rule {against[0].id}"
        rivals = dict.fromkeys([*insight.rivals, *(old.id for old in olds if old.scope == insight.scope)])
        return insight.model_copy(update={"data": insight.data | {DataKey.RIVALS: [*rivals]}}) if rivals else None

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Change]:
        if episode.judge:
            return []
        rules = book.rules_for(ctx, book.whole_pool(ctx), episode.task)
        staff = [one for one in rules if one.author == "staff" and not one.pinned]
        # A customer's feedback is no occasion to retire a staff rule, but a conflict with the operator's can't wait.
        fresh = [one for one in staff if _is_fresh(one) and not episode.from_customer]
        if not (due := [one for one in staff if one in fresh or _unchecked(one, rules)]):
            return []
        new = next((one for one in due if episode.id in one.origin.episodes), due[0])
        if new.scope is None and episode.id not in new.origin.episodes:
            rules = [one for one in rules if one.scope is None]
        readers = [profile for profile in ctx.profiles if new.held_by(profile)]
        older = [one for one in rules if new in fresh and one.created < new.created and not one.protected]
        olds = [one for one in (*older, *_unchecked(new, rules)) if any(map(one.held_by, readers))]
        olds = await rulings.nominate(ctx, new, olds, self.staff_similarity)
        checked: JsonValue = [one.id for one in rules if one.protected and one.scope in (None, new.scope)]
        done = {_COMPARED: new in fresh or not _is_fresh(new), _CHECKED: checked, _RULING: None}
        compared = UpdateInsight(insight=new.id, data=done, reason="it was compared with the other rules")
        if reversed_ := [old for old in olds if rulings.is_negated(old.text, new.text)]:
            return [compared, *await _replacing(ctx, episode, new, reversed_)]
        if not olds:
            return [compared]
        if not ctx.has_model:
            ctx.note("without a model, a comment that repeats or reverses a rule in other words stands beside it")
            return [compared]
        await ctx.wait_for_budget()
        ruling = _saved(new, olds) or await rulings.ask(ctx, new, olds)
        doubts = [old for old in (ruling.repeats, *ruling.replaces) if old and old.author != "plugin"]
        if not await ctx.can_afford(len(doubts)) and not any(old.protected for old in ruling.replaces):
            saved: JsonValue = [ruling.repeats.id if ruling.repeats else None, *(old.id for old in ruling.replaces)]
            reason = "it may repeat or reverse a rule, and the budget has no room yet to make sure"
            return (
                [] if new.data.get(_RULING) else [UpdateInsight(insight=new.id, data={_RULING: saved}, reason=reason)]
            )
        return [compared, *await _following(ctx, episode, new, ruling)]


def _is_fresh(rule: Insight) -> bool:
    return rule.origin.plugin == book.KEEPER and not rule.data.get(_COMPARED)


def _unchecked(rule: Insight, rules: Sequence[Insight]) -> list[Insight]:
    """The operator's rules that a staff rule has yet to be compared with, as when they were added after it."""
    done = rule.data.get(_CHECKED)
    fixed = [one for one in rules if one.protected and one.scope in (None, rule.scope)]
    return [one for one in fixed if not isinstance(done, list) or one.id not in done]


def _saved(new: Insight, olds: Sequence[Insight]) -> rulings.Ruling | None:
    if not isinstance(ids := new.data.get(_RULING), list):
        return None
    return rulings.Ruling(
        next((one for one in olds if one.id == ids[0]), None), [one for one in olds if one.id in ids[1:]]
    )


async def _following(ctx: Context, episode: Episode, new: Insight, ruling: rulings.Ruling) -> list[Change]:
    async def confirmed(old: Insight) -> bool:
        # Without a second opinion no rule goes, but one that may contradict the operator's waits for a person.
        return await rulings.confirm(ctx, old, new) if await ctx.can_afford(1) else old.protected

    if (same := ruling.repeats) and not episode.from_customer and await confirmed(same):
        widens = new.scope is None and same.scope is not None
        return await _replacing(ctx, episode, new, [same]) if widens else _folded_into(ctx, same, new)
    if gone := [old for old in ruling.replaces if old.author == "plugin" or await confirmed(old)]:
        return await _replacing(ctx, episode, new, gone)
    # Only a remark on one task can be thrown out: a weak model must not cost staff a rule.
    if not ruling.is_rule and new.input and not episode.from_customer:
        return [UpdateInsight(insight=new.id, status="retired", reason="a model found that the comment is no rule")]
    return []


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
    """If one of them is the operator's, the engine holds the new rule for approval instead."""
    # An old rule that other scopes or seats still follow is only left out wherever the new one is shown.
    readers = [profile for profile in ctx.profiles if not new.held_by(profile)]
    gone = [
        old
        for old in olds
        if old.scope == new.scope and (old.type or not new.type) and not any(map(old.held_by, readers))
    ]
    outdated = await _examples_of(ctx, episode, new, gone) if episode.id in new.origin.episodes else []
    outdated = [one for one in outdated if not one.protected]
    return [
        UpdateInsight(
            insight=new.id,
            position=min(one.position for one in (new, *gone) if not one.protected),
            replaces=tuple(one.id for one in (*gone, *outdated)),
            data={DataKey.RIVALS: [*new.rivals, *(old.id for old in olds if old not in gone)]},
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
