"""Seats' instructions and tools, and controls that come from rehearsal. No stored record is rewritten."""

import sqlalchemy as sa
from alembic import op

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
