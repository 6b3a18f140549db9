"""Lets `Evolution` and `coevo run --agent` take a LangChain agent as it is."""

from typing import Any

from langgraph.graph.state import CompiledStateGraph

from coevo_langchain.adapter import GraphAdapter
from coevo_langchain.agents import is_agent
from coevo_langchain.graph import EvolvingGraph, agent_adapter, graph_adapter
from coevo_plugins import hookimpl


@hookimpl
def coevo_adapt(agent: Any, name: str | None) -> GraphAdapter | None:
    if isinstance(agent, EvolvingGraph) and (own := agent._adapters[0]).native:
        return own
    agent = agent.unwrapped if isinstance(agent, EvolvingGraph) else agent
    if not isinstance(agent, CompiledStateGraph):
        return None
    return agent_adapter(agent, name) if is_agent(agent) else graph_adapter(agent, (), None)
