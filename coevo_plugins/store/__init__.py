"""The database, which is the truth about everything that was served and learned."""
