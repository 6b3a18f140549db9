"""Proposing an order for rules that overlap. A small model's opinion is unreliable, so firmer evidence overrules it."""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from coevo_plugins import Context, Episode, Insight
from coevo_plugins.policies.common import series
from coevo_plugins.policies.common.quoting import numbered, quote
from coevo_plugins.policies.rules import book, worked

CLAIMS_TO_WIN = re.compile(
    r"\b(whatever|regardless|no matter|irrespective|without exception|in all cases|overrides?|takes precedence)\b", re.I
)
_CLASHES_SHOWN, _CLASHES_NEEDED = 4, 2


class _Order(BaseModel):
    order: list[int]


async def propose(
    ctx: Context, rules: list[Insight], solved: Sequence[worked.Case], past: Sequence[Episode], scope: str | None
) -> list[Insight]:
    """`past` has the tasks to take as evidence of clashes, the newest first."""
    decided = book.tasks_decided(ctx, rules)
    missed = [one for one in past if one.id in decided and one.score != 1]
    clashes = "".join(_clash(ctx, rules, decided[one.id], one) for one in missed[:_CLASHES_SHOWN])
    prompt = ctx.prompt("rule_order", rules=numbered([rule.text for rule in rules]), clashes=clashes)
    reply = await ctx.ask_json(prompt, _Order)
    order = sorted(
        book.reordered(rules, reply.order if reply else ()), key=lambda one: not CLAIMS_TO_WIN.search(one.text)
    )
    wins = _wins(ctx, solved, [(one, decided[one.id]) for one in missed])
    for (winner, loser), count in reversed(wins.most_common()):
        ids = [one.id for one in order]
        if count >= _CLASHES_NEEDED and count > wins[loser, winner] and ids.index(loser) < ids.index(winner):
            order.insert(ids.index(loser), order.pop(ids.index(winner)))
    return book.within_reach(rules, order, scope)


def _clash(ctx: Context, rules: list[Insight], winner: Insight, episode: Episode) -> str:
    source = "The right answer suggests" if winner.author == "plugin" else "Staff said"
    task = quote(episode.task.query, 400)
    return ctx.prompt("rule_order_clash", source=source, number=rules.index(winner) + 1, task=task) + "\n"


def _wins(
    ctx: Context, solved: Sequence[worked.Case], missed: Sequence[tuple[Episode, Insight]]
) -> Counter[tuple[str, str]]:
    """By (winner, loser), how often a seat with worked examples followed the loser where staff wanted the winner."""
    asks_for = {rule.id: book.action_of(example.tool_calls, example.output) for example, rule in solved if rule}
    return Counter(
        (winner.id, loser)
        for episode, winner in missed
        for attempt in episode.attempts
        if series.had_worked_examples(ctx, attempt)
        for loser, action in asks_for.items()
        if loser != winner.id and action is not None and action == book.action_of(attempt.tool_calls, attempt.answer)
    )
