"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # SQLite numbers only rows of this exact type


def upgrade() -> None:
    counters = op.create_table(
        "coevo_counters",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(counters, [{"name": "revision", "value": 0}])
    op.create_table(
        "coevo_learned",
        sa.Column("position", _SERIAL, primary_key=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
        sa.Column("facets", sa.Text),
        sa.Column("body", sa.Text, nullable=False),
        sa.UniqueConstraint("kind", "key", name="coevo_learned_kind_key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "coevo_journal",
        sa.Column("position", _SERIAL, primary_key=True),
        sa.Column("item", sa.BigInteger, nullable=False, index=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("before", sa.LargeBinary),
    )
    op.create_table(
        "coevo_checkpoints",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("created", sa.Float, nullable=False),
    )
    op.create_table(
        "coevo_sources",
        sa.Column("episode", sa.String, primary_key=True),
        sa.Column("insight", sa.String, primary_key=True),
    )
    op.create_table(
        "coevo_vectors",
        sa.Column("embedder", sa.String, primary_key=True),
        sa.Column("insight", sa.String, primary_key=True),
        sa.Column("vector", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "coevo_episodes",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.String, nullable=False, unique=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("key", sa.String, index=True),
        sa.Column("thread", sa.String, nullable=False, index=True),
        sa.Column("type", sa.String, index=True),
        sa.Column("scope", sa.String),
        sa.Column("variant", sa.String, index=True),
        sa.Column("score", sa.Float),
        sa.Column("judge", sa.String),
        sa.Column("judged", sa.Float),
        sa.Column("practice", sa.Boolean, nullable=False),
        sa.Column("rated", sa.Boolean, nullable=False),
        sa.Column("learned", sa.Boolean, nullable=False),
        sa.Column("needs", sa.String, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "coevo_feedback",
        sa.Column("episode", sa.String, primary_key=True),
        sa.Column("source", sa.String, primary_key=True),
        sa.Column("revision", sa.Integer, primary_key=True),
        sa.Column("created", sa.Float, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "coevo_credits",
        sa.Column("position", _SERIAL, primary_key=True),
        sa.Column("episode", sa.Integer, nullable=False, index=True),
        sa.Column("profile", sa.String, nullable=False, index=True),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("score", sa.Float, nullable=False),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("judge", sa.String),
        sa.Column("added", sa.BigInteger, nullable=False),
        sa.Column("ended", sa.BigInteger),
    )
    op.create_table(
        "coevo_controls",
        sa.Column("episode", sa.Integer, primary_key=True),
        sa.Column("evolved", sa.Float, nullable=False),
        sa.Column("control", sa.Float, nullable=False),
        sa.Column("chance", sa.Float, nullable=False),
    )
    op.create_table(
        "coevo_jobs",
        sa.Column("id", _SERIAL, primary_key=True),
        sa.Column("stage", sa.String, nullable=False, index=True),
        sa.Column("plugin", sa.String, nullable=False),
        sa.Column("episode", sa.String, nullable=False, index=True),
        sa.Column("needs", sa.String, nullable=False, index=True),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("parked", sa.Boolean, nullable=False),
        sa.Column("not_before", sa.Float, nullable=False),
        sa.Column("lease", sa.String, index=True),
    )
    op.create_table(
        "coevo_events",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.String, nullable=False, index=True),
        sa.Column("episode", sa.String, index=True),
        sa.Column("body", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
