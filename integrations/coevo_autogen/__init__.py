"""Make an AutoGen agent or team get better while in use."""

from importlib.util import find_spec

if find_spec("autogen_agentchat") is None:
    raise ImportError(
        "coevo_autogen needs Microsoft's AutoGen (autogen-agentchat), which is not the package called autogen or ag2. "
        "Install coevo-plugins with its [autogen] extra."
    )

from coevo_autogen.client import briefed
from coevo_autogen.wrappers import EvolvingAgent, EvolvingTeam, coevolve, episode_id

__all__ = ["EvolvingAgent", "EvolvingTeam", "briefed", "coevolve", "episode_id"]
