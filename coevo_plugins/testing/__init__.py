"""Tools for testing plugins and adapters. Scripted and simulated models test logic; they don't show real learning."""

from coevo_plugins.testing.comparison import compare
from coevo_plugins.testing.conformance import ADAPTER_CHECKS, AdapterHarness, check_adapter
from coevo_plugins.testing.embedder import bag_of_words
from coevo_plugins.testing.scripted import ScriptedModel
from coevo_plugins.testing.simulated import SimulatedAgent

__all__ = [
    "ADAPTER_CHECKS",
    "AdapterHarness",
    "ScriptedModel",
    "SimulatedAgent",
    "bag_of_words",
    "check_adapter",
    "compare",
]
