"""The `tacomas` policy: TacoMAS (arXiv 2605.09539). `tacomas-paper.toml` has the paper's own constants.

A graph of agents works on one task over several rounds, and is revised between them. The changes are discarded when the
task ends.
"""

from coevo_plugins import Budget, Policy
from coevo_plugins.policies.papers.basics import basics
from coevo_plugins.policies.papers.tacomas.structure import TacoMAS
from coevo_plugins.policies.teams.credit import MemberCredit

POLICY = Policy(
    name="tacomas",
    plugins=(*basics(lessons=0), TacoMAS(below=None, staffed=False), MemberCredit()),
    budget=Budget(extra_calls=11),
    requires_model=True,
)
