"""The `tacomas` policy: TacoMAS (arXiv 2605.09539). It has been shown to help only in simulation.

A graph of agents works on one task over several rounds, and is revised between them. The changes are discarded when the
task ends.
"""

from coevo_plugins import Budget, Policy
from coevo_plugins.policies.common.discovery import TypeDiscovery
from coevo_plugins.policies.examples.pins import Pins
from coevo_plugins.policies.papers.evochamber.skill import SharedCredit
from coevo_plugins.policies.papers.tacomas.structure import TacoMAS

POLICY = Policy(
    name="tacomas",
    plugins=(TypeDiscovery(), TacoMAS(below=None, staffed=False), Pins(), SharedCredit()),
    budget=Budget(extra_calls=None),
    requires_repeatable=True,
    requires_model=True,
)
