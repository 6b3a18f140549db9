"""Reading the scores from which the gain is measured."""

from typing import NamedTuple

import sqlalchemy as sa

from coevo_plugins.records.gain import IMPORTED
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.history import PERSON
from coevo_plugins.store.tables import controls, episodes, feedback

_BY_CUSTOMER = sa.exists().where(
    feedback.c.episode == episodes.c.id, feedback.c.source == PERSON, feedback.c.body.contains('"by":"customer"')
)
_OURS = ~episodes.c.practice & episodes.c.variant.is_distinct_from(IMPORTED)
# Customers who have no scope can't be told apart, so they count as one.
_CUSTOMER = sa.case((_BY_CUSTOMER, sa.func.coalesce(episodes.c.scope, ""))).label("customer")


class Served(NamedTuple):
    """A number of live tasks that are alike in the rest of these fields."""

    needs: str
    """It names the agent that answered."""
    variant: str | None
    customer: str | None
    """The scope of the customer who rated it, if one did."""
    score: float | None
    tasks: int


class Pair(NamedTuple):
    """A task that has a control."""

    needs: str
    customer: str | None
    score: float | None
    evolved: float
    control: float | None
    chance: float


def pairs(tx: Transaction, rehearsed: bool = False) -> list[Pair]:
    query = sa.select(episodes.c.needs, _CUSTOMER, episodes.c.score, *controls.c["evolved", "control", "chance"])
    query = query.where(controls.c.episode == episodes.c.number, controls.c.rehearsed == rehearsed)
    return [Pair._make(row) for row in tx.execute(query.where(controls.c.episode > tx.horizon))]


def served(tx: Transaction) -> list[Served]:
    live = sa.select(*episodes.c["needs", "variant"], _CUSTOMER, episodes.c.score).where(_OURS)
    rows = live.where(episodes.c.number > tx.horizon).subquery()
    return [Served._make(row) for row in tx.execute(sa.select(rows, sa.func.count()).group_by(*rows.c))]


def scored_share(tx: Transaction) -> float:
    """Tasks whose feedback has yet to be scored count neither way."""
    queued = episodes.c.rated & ~episodes.c.learned & episodes.c.score.is_(None)
    counts = sa.select(sa.func.count(), sa.func.count(episodes.c.score))
    served, scored = tx.execute(counts.where(~queued, _OURS, episodes.c.number > tx.horizon)).one()
    return float(scored / served) if served else 0.0
