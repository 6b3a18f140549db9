"""Rules apart from comments, a queue that can be rolled back, tombstones, and who gave each score."""

import sqlalchemy as sa
from alembic import op

from coevo_plugins.store import upgrades
from coevo_plugins.store.database import Transaction

revision = "0003"
down_revision = "0002"

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_NOW = "SELECT value FROM coevo_counters WHERE name = 'revision'"
# Queued feedback had no revision. It counts as part of the first checkpoint that was made after it.
_FIRST_CHECKPOINT = """
    SELECT MIN(c.revision) FROM coevo_checkpoints c
    WHERE c.created >= (SELECT MAX(f.created) FROM coevo_feedback f WHERE f.episode = coevo_jobs.episode)
"""


def upgrade() -> None:
    op.add_column("coevo_journal", sa.Column("cites", sa.Boolean, nullable=False, server_default=sa.true()))
    op.add_column("coevo_credits", sa.Column("rater", sa.Integer, nullable=False, server_default="0"))
    for table in ("coevo_feedback", "coevo_jobs"):
        op.add_column(table, sa.Column("added", sa.BigInteger, nullable=False, server_default="0"))
    for column in ("rating", "done"):
        op.add_column("coevo_jobs", sa.Column(column, sa.Text))
    op.execute(f"UPDATE coevo_jobs SET added = COALESCE(({_FIRST_CHECKPOINT}), ({_NOW}), 0)")
    with op.batch_alter_table("coevo_controls") as controls:
        controls.alter_column("control", existing_type=sa.Float, nullable=True)
    op.create_index("ix_coevo_sources_insight", "coevo_sources", ["insight"])
    op.create_index("ix_coevo_episodes_scope", "coevo_episodes", ["scope"])
    failed = sa.text("COALESCE(score, judged) < 0.6")
    op.create_index(
        "ix_coevo_episodes_failed", "coevo_episodes", ["number"], sqlite_where=failed, postgresql_where=failed
    )
    op.create_table(
        "coevo_past_jobs",
        sa.Column("position", _SERIAL, primary_key=True),
        sa.Column("id", sa.BigInteger, nullable=False),
        sa.Column("stage", sa.String, nullable=False),
        sa.Column("plugin", sa.String, nullable=False),
        sa.Column("episode", sa.String, nullable=False, index=True),
        sa.Column("needs", sa.String, nullable=False),
        sa.Column("parked", sa.Boolean, nullable=False),
        sa.Column("added", sa.BigInteger, nullable=False),
        sa.Column("ended", sa.BigInteger, nullable=False),
        sa.Column("rating", sa.Text),
        sa.Column("done", sa.Text),
    )
    op.create_table(
        "coevo_tombstones",
        sa.Column("mark", sa.String, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
    )
    upgrades.to_0003(Transaction(op.get_bind()))
