"""The `frugal` policy: `adaptive`, with recall and a cascade, so that an agent costs less the longer it runs."""

from coevo_plugins import Policy
from coevo_plugins.policies.frugal.cascade import Cascade
from coevo_plugins.policies.frugal.recall import Recall

POLICY = Policy(
    name="frugal",
    extends="adaptive",
    plugins=(Recall(), Cascade()),
    settings={"proof": {"share": 0.02}},  # each control is a model call
)
