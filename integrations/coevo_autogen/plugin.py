"""Lets `Evolution` and `coevo run --agent` take AutoGen objects as they are."""

from typing import Any

from autogen_agentchat.base import ChatAgent, Team

from coevo_autogen.adapter import AutoGenAdapter
from coevo_autogen.wrappers import Evolving
from coevo_plugins import hookimpl


@hookimpl
def coevo_adapt(agent: Any, name: str | None) -> AutoGenAdapter | None:
    answer = None
    if isinstance(agent, Evolving):
        agent, answer = agent.unwrapped, agent._conversation.adapters[0].answer
    return AutoGenAdapter(agent, name=name, answer=answer) if isinstance(agent, ChatAgent | Team) else None
