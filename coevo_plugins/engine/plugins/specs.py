"""The table of hooks. `coevo_plugins.hookspecs` fills it, from above the engine, since hooks take its `Context`."""

from collections.abc import Callable
from typing import Any, TypeVar

import pluggy

F = TypeVar("F", bound=Callable[..., Any])

SPECS: dict[str, Callable[..., Any]] = {}
RETURNS: dict[str, tuple[Any, str]] = {}
"""By hook: the type that a result is checked against, and that type in words for the error."""


def hookspec(*returns: Any, firstresult: bool = False) -> Callable[[F], F]:
    def declare(spec: F) -> F:
        SPECS[spec.__name__] = spec
        RETURNS.update({spec.__name__: returns} if returns else {})
        return pluggy.HookspecMarker("coevo")(spec, firstresult=firstresult)

    return declare
