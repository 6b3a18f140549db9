"""Totals for the status and the report, which never read every episode's body."""

import sqlalchemy as sa

from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import controls, episodes


def tasks(tx: Transaction) -> tuple[int, int]:
    """How many were served, and how many have feedback."""
    counts = dict(tx.execute(sa.select(episodes.c.rated, sa.func.count()).group_by(episodes.c.rated)).all())
    return sum(counts.values()), counts.get(True, 0)


def scores(tx: Transaction, limit: int | None = None) -> list[tuple[int, float, str | None]]:
    """The latest (episode number, score, variant), oldest first."""
    query = sa.select(episodes.c.number, episodes.c.score, episodes.c.variant).where(episodes.c.score.is_not(None))
    return [
        (number, score, variant)
        for number, score, variant in tx.execute(query.order_by(episodes.c.number.desc()).limit(limit))
    ][::-1]


def control_scores(tx: Transaction) -> list[tuple[int, float]]:
    return [(row.episode, row.control) for row in tx.execute(controls.select().order_by(controls.c.episode))]
