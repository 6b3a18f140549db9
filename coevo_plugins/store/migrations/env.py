"""Alembic's entry point. `Database` hands it a connection that is already in a transaction."""

from alembic import context

from coevo_plugins.store.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
