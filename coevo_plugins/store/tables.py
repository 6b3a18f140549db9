"""The current schema. A change here needs a migration, and a test holds the two together."""

import sqlalchemy as sa

FORMAT = "0003"
VERSION_TABLE = "coevo_format"

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # SQLite numbers only rows of this exact type

metadata = sa.MetaData()

counters = sa.Table(
    "coevo_counters",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("value", sa.BigInteger, nullable=False),
)

_THIS_REVISION = sa.text("COALESCE((SELECT value FROM coevo_counters WHERE name = 'revision'), 0)")

# Everything learned, as JSON. A process catches up by reading the rows past the last revision it saw.
# An insight's facets repeat what searches filter by, so that opening a store parses no insight.
learned = sa.Table(
    "coevo_learned",
    metadata,
    sa.Column("position", _SERIAL, primary_key=True),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("key", sa.String, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False, index=True),
    sa.Column("facets", sa.Text),
    sa.Column("body", sa.Text, nullable=False),
    sa.UniqueConstraint("kind", "key", name="coevo_learned_kind_key"),
    sqlite_autoincrement=True,
)

# `cites` is false where the earlier version names no source episode, so that forgetting need not unpack it.
journal = sa.Table(
    "coevo_journal",
    metadata,
    sa.Column("position", _SERIAL, primary_key=True),
    sa.Column("item", sa.BigInteger, nullable=False, index=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("before", sa.LargeBinary),
    sa.Column("cites", sa.Boolean, nullable=False, server_default=sa.true()),
)

checkpoints = sa.Table(
    "coevo_checkpoints",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("created", sa.Float, nullable=False),
)

sources = sa.Table(
    "coevo_sources",
    metadata,
    sa.Column("episode", sa.String, primary_key=True),
    sa.Column("insight", sa.String, primary_key=True, index=True),
)

vectors = sa.Table(
    "coevo_vectors",
    metadata,
    sa.Column("embedder", sa.String, primary_key=True),
    sa.Column("insight", sa.String, primary_key=True),
    sa.Column("vector", sa.LargeBinary, nullable=False),
)

# Spelt out, since a partial index is used only by a query that has its very words.
FAILED = sa.text("COALESCE(score, judged) < 0.6")

# `score` and `rated` are for real feedback alone. A judge's score, or a practice task's, is in `judged`.
episodes = sa.Table(
    "coevo_episodes",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.String, nullable=False, unique=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("key", sa.String, index=True),
    sa.Column("thread", sa.String, nullable=False, index=True),
    sa.Column("type", sa.String, index=True),
    sa.Column("scope", sa.String, index=True),
    sa.Column("variant", sa.String, index=True),
    sa.Column("score", sa.Float),
    sa.Column("judge", sa.String),
    sa.Column("judged", sa.Float),
    sa.Column("practice", sa.Boolean, nullable=False),
    sa.Column("rated", sa.Boolean, nullable=False),
    sa.Column("learned", sa.Boolean, nullable=False),
    sa.Column("needs", sa.String, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("setups", sa.Text),
    sa.Index("ix_coevo_episodes_failed", "number", sqlite_where=FAILED, postgresql_where=FAILED),
)

# Seats' instructions and tools, under a hash of their body. An episode's `setups` lists one for each attempt.
setups = sa.Table(
    "coevo_setups",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)

feedback = sa.Table(
    "coevo_feedback",
    metadata,
    sa.Column("episode", sa.String, primary_key=True),
    sa.Column("source", sa.String, primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    sa.Column("created", sa.Float, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("added", sa.BigInteger, nullable=False, default=_THIS_REVISION, server_default="0"),
)

# A credit is ended and not deleted, so that the ledger of any revision can be brought back.
# Retention folds a skill's old credits into one row for episode 0, with their count and their total score.
credits = sa.Table(
    "coevo_credits",
    metadata,
    sa.Column("position", _SERIAL, primary_key=True),
    sa.Column("episode", sa.Integer, nullable=False, index=True),
    sa.Column("profile", sa.String, nullable=False, index=True),
    sa.Column("type", sa.String, nullable=False),
    sa.Column("score", sa.Float, nullable=False),
    sa.Column("count", sa.Integer, nullable=False),
    sa.Column("judge", sa.String),
    sa.Column("added", sa.BigInteger, nullable=False),
    sa.Column("ended", sa.BigInteger),
    sa.Column("rater", sa.Integer, nullable=False, server_default="0"),
)

controls = sa.Table(
    "coevo_controls",
    metadata,
    sa.Column("episode", sa.Integer, primary_key=True),
    sa.Column("evolved", sa.Float, nullable=False),
    sa.Column("control", sa.Float),
    sa.Column("chance", sa.Float, nullable=False),
    sa.Column("rehearsed", sa.Boolean, nullable=False, server_default=sa.false()),
)

# What each task cost, learning included, under a policy that has prices or recall. The `usual_` columns are for the
# run of the pool's most expensive agent, and are null where it didn't run.
costs = sa.Table(
    "coevo_costs",
    metadata,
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

# A job has a `rating` if it is to learn from earlier feedback than its episode now has, as after a rollback.
# `done` lists the parts of it that have been committed, if it was interrupted.
jobs = sa.Table(
    "coevo_jobs",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("stage", sa.String, nullable=False, index=True),
    sa.Column("plugin", sa.String, nullable=False),
    sa.Column("episode", sa.String, nullable=False, index=True),
    sa.Column("needs", sa.String, nullable=False, index=True),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("parked", sa.Boolean, nullable=False),
    sa.Column("not_before", sa.Float, nullable=False),
    sa.Column("lease", sa.String, index=True),
    sa.Column("added", sa.BigInteger, nullable=False, default=_THIS_REVISION, server_default="0"),
    sa.Column("rating", sa.Text),
    sa.Column("done", sa.Text),
)

# The jobs that have left the queue, so that the queue of any revision can be brought back.
past_jobs = sa.Table(
    "coevo_past_jobs",
    metadata,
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

# What has been forgotten, and when: episodes' ids, and short hashes of scopes and turns.
tombstones = sa.Table(
    "coevo_tombstones",
    metadata,
    sa.Column("mark", sa.String, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False, index=True),
)

events = sa.Table(
    "coevo_events",
    metadata,
    sa.Column("number", _SERIAL, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("kind", sa.String, nullable=False, index=True),
    sa.Column("episode", sa.String, index=True),
    sa.Column("body", sa.Text, nullable=False),
    sqlite_autoincrement=True,
)
