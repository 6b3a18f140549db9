"""Lets `Evolution` and `coevo run --agent` take DSPy modules as they are."""

from typing import Any

import dspy

from coevo_dspy.adapter import DSPyAdapter
from coevo_plugins import hookimpl


@hookimpl
def coevo_adapt(agent: Any, name: str | None) -> DSPyAdapter | None:
    return DSPyAdapter(agent, name=name) if isinstance(agent, dspy.Module) else None
