"""Totals for the status and the report, which never read every episode's body."""

from typing import NamedTuple

import sqlalchemy as sa

from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import controls, episodes


class Tasks(NamedTuple):
    served: int
    rated: int
    judged: int
    practiced: int


def tasks(tx: Transaction) -> Tasks:
    live = ~episodes.c.practice
    kinds = (live, episodes.c.rated, live & episodes.c.judged.is_not(None), episodes.c.practice)
    counts = sa.select(*(sa.func.count(sa.case((kind, 1))) for kind in kinds))
    return Tasks._make(tx.execute(counts.where(episodes.c.number > tx.horizon)).one())


def has_scopes(tx: Transaction) -> bool:
    return tx.execute(sa.select(sa.func.max(episodes.c.scope))).scalar() is not None


def judged_scores(tx: Transaction) -> list[tuple[int, float]]:
    query = sa.select(episodes.c.number, episodes.c.judged).where(episodes.c.judged.is_not(None), ~episodes.c.practice)
    query = query.where(episodes.c.number > tx.horizon).order_by(episodes.c.number)
    return [(number, score) for number, score in tx.execute(query)]


def scores(tx: Transaction, limit: int | None = None) -> list[tuple[int, float, str | None]]:
    """The latest (episode number, score, variant), oldest first."""
    query = sa.select(episodes.c.number, episodes.c.score, episodes.c.variant).where(episodes.c.score.is_not(None))
    query = query.where(episodes.c.number > tx.horizon).order_by(episodes.c.number.desc()).limit(limit)
    return [(number, score, variant) for number, score, variant in tx.execute(query)][::-1]


def control_scores(tx: Transaction) -> list[tuple[int, float]]:
    scored = controls.select().where(
        ~controls.c.rehearsed, controls.c.control.is_not(None), controls.c.episode > tx.horizon
    )
    return [(row.episode, row.control) for row in tx.execute(scored.order_by(controls.c.episode))]
