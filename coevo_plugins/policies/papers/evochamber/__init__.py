"""The `evochamber` policy: EVOCHAMBER (arXiv 2605.11136), with one plugin for each of the paper's mechanisms.

Each runs only where it can help. `evochamber-paper.toml` has the paper's own constants.

The paper's own prompts are not used. As in the paper, `z` is a task type and `q` is a profile's skill on it.
"""

from coevo_plugins import Budget, Policy
from coevo_plugins.policies.papers.basics import basics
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
from coevo_plugins.policies.papers.evochamber.skill import Credit
from coevo_plugins.policies.papers.evochamber.specialize import Specialize
from coevo_plugins.policies.papers.evochamber.verification import Verification
from coevo_plugins.policies.teams.structures import Structures

POLICY = Policy(
    name="evochamber",
    plugins=(
        *basics(lessons=5),
        Selector(),
        LeadLearn(),
        Structures(resamples=4),
        Credit(),
        Experience(),
        CoDream(),
        Verification(),
        Duplicates(),
        Routing(),
        Fork(),
        Merge(),
        Prune(),
        Genesis(),
        Specialize(),
    ),
    profiles=3,
    evolve_every=10,
    budget=Budget(extra_calls=5),
    requires_model=True,
)
