"""Lets `Evolution` and `coevo run --agent` take AutoGen objects as they are."""

from typing import Any

from autogen_agentchat.base import ChatAgent, Team

from coevo_autogen.adapter import AutoGenAdapter
from coevo_autogen.wrappers import Evolving
from coevo_plugins import hookimpl


@hookimpl
def coevo_adapt(agent: Any, name: str | None) -> AutoGenAdapter | None:
    if isinstance(agent, Evolving):
        agent = agent.unwrapped
    return AutoGenAdapter(agent, name=name) if isinstance(agent, ChatAgent | Team) else None
