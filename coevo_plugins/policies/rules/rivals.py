"""Compares a model's new rule with the older ones, and retires the examples of a rule that staff have replaced."""

from coevo_plugins import Context, Episode, Insight, Plugin, UpdateInsight, hookimpl
from coevo_plugins.policies.rules import book

_ALIKE = 0.85  # the cosine similarity at which two rules are taken to be about the same case
_LIKE_EXAMPLES, _EXAMPLES_READ = 0.5, 50


class Rivals(Plugin):
    """A model's rule is A/B tested against a similar old one, and is rejected if a person has already spoken."""

    name = "rivals"

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, insight: Insight) -> Insight | str | None:
        if insight.kind != "lesson" or insight.author == "staff":
            return None
        near = await ctx.search(insight.text, kind="lesson", holders=book.whole_pool(ctx), types=[None, insight.type])
        if any(book.wording_of(old.text) == book.wording_of(insight.text) for old, _ in near):
            return "it is already known"
        olds = [old for old, cosine in near if cosine >= _ALIKE]
        if any(old.is_order for old in olds):
            return "a person has already given a rule like it"
        rivals = (*insight.replaces, *(old.id for old in olds if old.scope == insight.scope))
        return insight.model_copy(update={"replaces": tuple(dict.fromkeys(rivals))})

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[UpdateInsight]:
        if not book.rules_given(episode):
            return []
        changes = []
        for new in book.rules_for(ctx, book.whole_pool(ctx), episode.task):
            olds = [old for id in new.replaces if (old := ctx.insight(id)) and old.kind == "lesson"]
            if new.author == "staff" and episode.id in new.origin.episodes:
                outdated = await _examples_of(ctx, episode, new, [old for old in olds if old.text != new.text])
                if ids := tuple(one.id for one in outdated if not one.protected):
                    changes.append(
                        UpdateInsight(insight=new.id, replaces=ids, reason="they follow the rule it replaced")
                    )
        return changes


async def _examples_of(ctx: Context, episode: Episode, new: Insight, reversed_: list[Insight]) -> list[Insight]:
    """The examples that would go on teaching a reversed rule: its own, and those like this task with the old answer."""
    if not reversed_:
        return []
    decided = {one.id for one in await ctx.episodes(limit=200) if book.deciding(reversed_, one)}
    near = await ctx.search(episode.task.topic, kind="example", holders=book.whole_pool(ctx), limit=_EXAMPLES_READ)
    near = [(one, cosine) for one, cosine in near if one.origin.number < new.origin.number]
    shown = {id for attempt in episode.attempts for id in attempt.insights}
    own = [one for one, _ in near if not decided.isdisjoint(one.origin.episodes)]
    old = {book.action_of(one.tool_calls, one.output) for one in own}
    old |= {book.action_of(one.tool_calls, one.answer) for one in episode.attempts if one.final or one.tool_calls}
    alike = [one for one, cosine in near if cosine >= _LIKE_EXAMPLES or one.id in shown]
    return [
        *own,
        *(one for one in alike if one not in own and book.action_of(one.tool_calls, one.output) in old - {None}),
    ]
