"""What each task cost, and what that saved."""

import json
from typing import Any

import sqlalchemy as sa

from coevo_plugins.records.base import Usage
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.policy import Policy
from coevo_plugins.records.run import Run
from coevo_plugins.records.savings import Savings
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import costs, episodes

_UNITS = ("calls", "tokens", "money")
_ADD = costs.insert()


def add(tx: Transaction, episode: Episode, policy: Policy) -> None:
    """Tokens that no priced agent used, such as learning's, are priced as the most expensive agent's."""
    top = _most_expensive(episode, policy)

    def money(usage: Usage, *runs: Run) -> float | None:
        if (at_top := policy.cost(top[0], usage)) is None:
            return None
        priced = (one for run in runs for one in run.attempts if one.agent in policy.prices)
        return at_top + sum(
            (policy.cost(one.agent, one.usage) or 0) - (policy.cost(top[0], one.usage) or 0) for one in priced
        )

    row: dict[str, Any] = {"episode": episode.number, "pool": json.dumps(sorted(episode.pool))}
    row |= zip(_UNITS, (episode.usage.calls, episode.usage.tokens, money(episode.usage, *episode.runs)), strict=True)
    full = (run for run in episode.runs if episode.structure == "native" or any(a.agent in top for a in run.attempts))
    if not episode.recalled and (run := next(full, None)):
        row |= {"usual_calls": run.usage.calls, "usual_tokens": run.usage.tokens, "usual_money": money(run.usage, run)}
    tx.execute(_ADD, row | {"recalled": episode.recalled})


def add_learning(tx: Transaction, episode: Episode, usage: Usage, policy: Policy) -> None:
    money = policy.cost(_most_expensive(episode, policy)[0], usage) or 0
    more = {unit: costs.c[unit] + n for unit, n in zip(_UNITS, (usage.calls, usage.tokens, money), strict=True)}
    tx.execute(costs.update().where(costs.c.episode == episode.number).values(more))


def savings(tx: Transaction) -> Savings | None:
    sums = (total for unit in _UNITS for total in (sa.func.sum(costs.c[unit]), sa.func.avg(costs.c[f"usual_{unit}"])))
    recent = costs.c.episode > tx.horizon
    if not (pools := tx.execute(sa.select(sa.func.count(), *sums).where(recent).group_by(costs.c.pool)).all()):
        return None
    usual, saved = dict.fromkeys(_UNITS, 0.0), dict.fromkeys(_UNITS, 0.0)
    for count, *totals in pools:
        for unit, spent, mean in zip(_UNITS, totals[::2], totals[1::2], strict=True):
            if mean is not None:
                usual[unit] += count * float(mean)
                saved[unit] += count * float(mean) - float(spent or 0)
    shortcuts = (
        sa.select(
            costs.c.recalled,
            sa.func.count(),
            sa.func.count(sa.case((episodes.c.score < 1, 1))),
            sa.func.count(episodes.c.score),
        )
        .join(episodes, episodes.c.number == costs.c.episode)
        .where(costs.c.usual_calls.is_(None), recent)
        .group_by(costs.c.recalled)
    )
    found = {True: (0, 0, 0), False: (0, 0, 0)} | {recalled: rest for recalled, *rest in tx.execute(shortcuts)}
    unit = "money" if usual["money"] else "calls"
    return Savings(
        tasks=sum(pool[0] for pool in pools),
        recalled=found[True][0],
        cheaper=found[False][0],
        calls=saved["calls"],
        tokens=saved["tokens"],
        money=saved["money"] if usual["money"] else None,
        share=saved[unit] / usual[unit] if usual[unit] else None,
        recall_errors=(found[True][1], found[True][2]),
        cheaper_errors=(found[False][1], found[False][2]),
    )


def by_task(tx: Transaction, unit: str) -> list[tuple[int, float]]:
    """Each task's (episode number, cost) in "calls", "tokens" or "money"."""
    query = sa.select(costs.c.episode, costs.c[unit]).where(costs.c[unit].is_not(None)).order_by(costs.c.episode)
    return [(number, cost) for number, cost in tx.execute(query.where(costs.c.episode > tx.horizon))]


def _most_expensive(episode: Episode, policy: Policy) -> list[str]:
    prices = {agent: policy.cost(agent) or 0 for agent in episode.pool}
    return [agent for agent, price in prices.items() if price == max(prices.values())]
