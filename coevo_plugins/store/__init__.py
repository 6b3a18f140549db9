"""The database, which is the source of truth for everything that was served and learned."""
