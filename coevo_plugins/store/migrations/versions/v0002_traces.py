"""Seats' instructions and tools, controls that come from rehearsal, and costs."""

import sqlalchemy as sa
from alembic import op

from coevo_plugins.store import upgrades
from coevo_plugins.store.database import Transaction

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "coevo_setups",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.add_column("coevo_episodes", sa.Column("setups", sa.Text))
    op.add_column("coevo_controls", sa.Column("rehearsed", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_table(
        "coevo_costs",
        sa.Column("episode", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("pool", sa.String, nullable=False),
        sa.Column("recalled", sa.Boolean, nullable=False),
        sa.Column("calls", sa.Integer, nullable=False),
        sa.Column("tokens", sa.Integer, nullable=False),
        sa.Column("money", sa.Float),
        sa.Column("usual_calls", sa.Integer),
        sa.Column("usual_tokens", sa.Integer),
        sa.Column("usual_money", sa.Float),
    )
    upgrades.to_0002(Transaction(op.get_bind()))
