"""The settings of the `tacomas` plugin, which both the plugin and its rounds read."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import Field, JsonValue, field_validator

from coevo_plugins import Plugin, Task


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
    checker: Callable[[Task, JsonValue], Any] | None = None
    """Your own check of an answer, such as tests or a schema.

    `(task, answer)` returns a bool or a score from 0 to 1.
    """
    max_calls: int = Field(default=60, ge=1)
    """The most model calls for one task: nodes, judge and controller together."""
    rounds: int = Field(default=10, ge=1)
    threshold: float = Field(default=0.9, ge=0, le=1)
    """It stops once an answer scores this high."""
    fast_loop: bool = True
    """Let the judge rewrite each node's instructions and memory between rounds."""
    slow_loop: bool = True
    """Let a controller model add and remove nodes and edges, every `slow_every` rounds."""
    slow_every: int = Field(default=2, ge=1)
    node_changes: int = Field(default=2, ge=0)
    edge_changes: int = Field(default=8, ge=0)
    min_nodes: int = Field(default=2, ge=2)
    max_nodes: int = Field(default=20, ge=5)

    @field_validator("checker")
    @classmethod
    def _takes_two(cls, checker: Callable[..., Any] | None) -> Callable[..., Any] | None:
        try:
            if checker is not None:
                inspect.signature(checker).bind("task", "answer")
        except TypeError:
            raise ValueError("it must take (task, answer)") from None
        return checker
