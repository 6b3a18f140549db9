"""For testing plugins. A scripted model proves plumbing and a simulation proves logic; neither shows learning."""

from coevo_plugins.testing.comparison import compare
from coevo_plugins.testing.embedder import bag_of_words
from coevo_plugins.testing.scripted import ScriptedModel
from coevo_plugins.testing.simulated import SimulatedAgent

__all__ = ["ScriptedModel", "SimulatedAgent", "bag_of_words", "compare"]
