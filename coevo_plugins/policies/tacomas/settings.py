"""The settings of the `tacomas` plugin, which both the plugin and its rounds read."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import Field, JsonValue, field_validator

from coevo_plugins import Plugin, Task


class Settings(Plugin):
    below: float | None = Field(default=0.5, ge=0, le=1)
    """It takes a task if no profile's mean on the type reaches this, and the budget has room. None takes them all."""
    after: int = Field(default=10, ge=1)
    """Rated tasks of a type before it counts as hard."""
    staffed: bool = True
    """The best profiles on the type fill the paper's roles, in place of a node for each agent."""
    remember: bool = False
    """Start from the graph that last worked for the type."""
    checker: Callable[[Task, JsonValue], Any] | None = None
    """Your own judge of an answer, such as tests or a schema: `(task, answer)` gives a bool, or a score from 0 to 1."""
    max_calls: int = Field(default=60, ge=1)
    rounds: int = Field(default=10, ge=1)
    threshold: float = Field(default=0.9, ge=0, le=1)
    blind_rounds: int = Field(default=2, ge=1)
    """It stops after this many rounds in a row whose answer the judge couldn't score."""
    fast_loop: bool = True
    slow_loop: bool = True
    slow_every: int = Field(default=2, ge=1)
    node_changes: int = Field(default=2, ge=0)
    edge_changes: int = Field(default=8, ge=0)
    min_nodes: int = Field(default=2, ge=2)
    max_nodes: int = Field(default=20, ge=5)
    worked: float = Field(default=0.8, ge=0, le=1)

    @field_validator("checker")
    @classmethod
    def _takes_two(cls, checker: Callable[..., Any] | None) -> Callable[..., Any] | None:
        try:
            if checker is not None:
                inspect.signature(checker).bind("task", "answer")
        except TypeError:
            raise ValueError("it must take (task, answer)") from None
        return checker
