"""A task's tags, from LangChain's config as well as from `tagged`."""

from contextlib import AbstractContextManager

from langchain_core.runnables import RunnableConfig, ensure_config

from coevo_plugins import tagged


def tagged_by(config: RunnableConfig | None = None) -> AbstractContextManager[None]:
    """With no config, that of the node that is running."""
    given = ensure_config(config)["configurable"]
    return tagged(**{name: given.get(f"coevo_{name}") for name in ("type", "scope", "conversation", "key")})
