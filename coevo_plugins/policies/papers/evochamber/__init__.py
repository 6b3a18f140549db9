"""The `evochamber` policy: EVOCHAMBER (arXiv 2605.11136), with one plugin for each of the paper's mechanisms.

No gain has been shown on a real model.

The paper's own prompts are not used. As in the paper, `z` is a task type and `q` is a profile's skill on it.
"""

from coevo_plugins import Budget, Policy
from coevo_plugins.policies.common.discovery import TypeDiscovery
from coevo_plugins.policies.common.wording import Wording
from coevo_plugins.policies.examples.pins import Pins
from coevo_plugins.policies.examples.retrieval import Retrieval
from coevo_plugins.policies.papers.evochamber.codream import CoDream
from coevo_plugins.policies.papers.evochamber.duplicates import Duplicates
from coevo_plugins.policies.papers.evochamber.experience import Experience
from coevo_plugins.policies.papers.evochamber.fork import Fork
from coevo_plugins.policies.papers.evochamber.genesis import Genesis
from coevo_plugins.policies.papers.evochamber.leadlearn import LeadLearn
from coevo_plugins.policies.papers.evochamber.merge import Merge
from coevo_plugins.policies.papers.evochamber.prune import Prune
from coevo_plugins.policies.papers.evochamber.routing import Routing
from coevo_plugins.policies.papers.evochamber.selector import Selector
from coevo_plugins.policies.papers.evochamber.skill import SharedCredit
from coevo_plugins.policies.papers.evochamber.specialize import Specialize
from coevo_plugins.policies.papers.evochamber.verification import Verification
from coevo_plugins.policies.teams.structures import Structures

POLICY = Policy(
    name="evochamber",
    plugins=(
        TypeDiscovery(),
        Selector(),
        LeadLearn(),
        Structures(),
        Retrieval(lessons=5, examples=0),
        Pins(),
        SharedCredit(),
        Experience(),
        CoDream(),
        Wording(),
        Verification(),
        Duplicates(),
        Routing(),
        Fork(),
        Merge(),
        Prune(),
        Genesis(),
        Specialize(),
    ),
    profiles=20,
    evolve_every=10,
    budget=Budget(extra_calls=None),
    requires_repeatable=True,
    requires_model=True,
)
