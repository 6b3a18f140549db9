"""Lets `Evolution` and `coevo run --agent` take a LangChain agent as it is."""

from typing import Any

from langgraph.graph.state import CompiledStateGraph

from coevo_langchain.adapter import GraphAdapter
from coevo_langchain.agents import is_agent
from coevo_langchain.graph import EvolvingGraph, agent_adapter
from coevo_plugins import hookimpl


@hookimpl
def coevo_adapt(agent: Any, name: str | None) -> GraphAdapter | None:
    agent = agent.unwrapped if isinstance(agent, EvolvingGraph) else agent
    return agent_adapter(agent, name) if isinstance(agent, CompiledStateGraph) and is_agent(agent) else None
