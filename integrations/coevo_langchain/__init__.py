"""Make a LangChain agent or a LangGraph graph get better while in use."""

from importlib.util import find_spec

if find_spec("langchain") is None:
    raise ImportError("coevo_langchain needs LangChain. Install coevo-plugins with its [langchain] extra.")

from coevo_langchain.feedback import episode_id
from coevo_langchain.graph import EvolvingGraph, coevolve
from coevo_langchain.middleware import CoevolveMiddleware
from coevo_langchain.model import briefed

__all__ = ["CoevolveMiddleware", "EvolvingGraph", "briefed", "coevolve", "episode_id"]
