"""Reading the scores from which the gain is measured."""

import sqlalchemy as sa

from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import controls, episodes


def pairs(tx: Transaction, rehearsed: bool = False) -> list[tuple[float, float]]:
    """For each replayed task, the answer's score minus its control's, and its probability of being replayed."""
    return [
        (row.evolved - row.control, row.chance)
        for row in tx.execute(controls.select().where(controls.c.rehearsed == rehearsed))
    ]


def scores(tx: Transaction, variant: str) -> list[float]:
    query = sa.select(episodes.c.score).where(episodes.c.variant == variant, episodes.c.score.is_not(None))
    return list(tx.execute(query).scalars())


def scored_share(tx: Transaction) -> float:
    """Tasks whose feedback has yet to be scored count neither way."""
    queued = episodes.c.rated & ~episodes.c.learned & episodes.c.score.is_(None)
    served, scored = tx.execute(
        sa.select(sa.func.count(), sa.func.count(episodes.c.score)).where(~queued, ~episodes.c.practice)
    ).one()
    return float(scored / served) if served else 0.0
