"""Make a DSPy program get better while in use."""

from importlib.util import find_spec

if find_spec("dspy") is None:
    raise ImportError("coevo_dspy needs DSPy. Install coevo-plugins with its [dspy] extra.")

from coevo_dspy.optimizer import CoEvolve
from coevo_dspy.wrappers import EvolvingProgram, coevolve, episode_id

__all__ = ["CoEvolve", "EvolvingProgram", "coevolve", "episode_id"]
