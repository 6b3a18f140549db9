"""Rules apart from comments, and scopes that fail closed."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
