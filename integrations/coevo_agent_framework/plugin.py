"""Lets `Evolution` and `coevo run --agent` take an agent or a workflow as it is."""

from typing import Any

from agent_framework import Agent, Workflow

from coevo_agent_framework.adapter import AgentAdapter, agent_adapter, workflow_adapter
from coevo_agent_framework.wrappers import EvolvingAgent, EvolvingWorkflow
from coevo_plugins import hookimpl


@hookimpl
def coevo_adapt(agent: Any, name: str | None) -> AgentAdapter | None:
    agent = agent.unwrapped if isinstance(agent, EvolvingAgent | EvolvingWorkflow) else agent
    if isinstance(agent, Workflow):
        return workflow_adapter(agent, name)
    return agent_adapter(agent, name) if isinstance(agent, Agent) else None
