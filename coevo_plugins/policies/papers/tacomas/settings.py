"""The settings of the `tacomas` plugin, which both the plugin and its rounds read."""

from pydantic import Field

from coevo_plugins import Plugin


class Settings(Plugin):
    below: float | None = Field(default=0.5, ge=0, le=1)
    """It handles a task if no profile's mean score on the type reaches this, and the budget has room. None means that
    it handles every task.
    """
    after: int = Field(default=10, ge=1)
    """How many rated tasks a type needs before it can count as hard."""
    staffed: bool = True
    """If true, the best profiles on the type fill the paper's five roles. If false, each agent is one node, provided
    that their descriptions differ.
    """
    remember: bool = False
    """Start from the graph that last worked for the task's type."""
    max_calls: int = Field(default=24, ge=1)
    """The most model calls for one task: nodes, judge and controller together."""
    rounds: int = Field(default=10, ge=1)
    patience: int = Field(default=2, ge=1)
    """It stops after this many rounds in a row that don't beat the best answer."""
    as_published: bool = False
    """Start with the whole graph of five roles. Otherwise the sink first answers alone, a searcher needs tools,
    and there is no planner where the verifier checks each answer.
    """
    threshold: float = Field(default=0.9, ge=0, le=1)
    """It stops once an answer scores this high."""
    fast_loop: bool = True
    """Let the judge rewrite each node's instructions and memory between rounds."""
    judge_every: int = Field(default=2, ge=1)
    """The judge looks at the nodes once in this many rounds. The verifier's reason is passed on in every one."""
    slow_loop: bool = True
    """Let a controller model add and remove nodes and edges, every `slow_every` rounds."""
    slow_every: int = Field(default=2, ge=1)
    node_changes: int = Field(default=2, ge=0)
    edge_changes: int = Field(default=8, ge=0)
    min_nodes: int = Field(default=2, ge=2)
    max_nodes: int = Field(default=20, ge=5)
