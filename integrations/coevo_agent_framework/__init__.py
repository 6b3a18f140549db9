"""Make an agent or a workflow of Microsoft Agent Framework get better while in use."""

from importlib.util import find_spec

if find_spec("agent_framework") is None:
    raise ImportError(
        "coevo_agent_framework needs Microsoft Agent Framework. Install coevo-plugins with its [agent-framework] extra."
    )

from coevo_agent_framework.wrappers import EvolvingAgent, EvolvingPool, EvolvingWorkflow, coevolve, episode_id

__all__ = ["EvolvingAgent", "EvolvingPool", "EvolvingWorkflow", "coevolve", "episode_id"]
