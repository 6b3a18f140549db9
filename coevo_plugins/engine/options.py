"""Errors for misspelt options that suggest the right name."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec

from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.records.errors import SetupError

P = ParamSpec("P")


def reject_unknown(owner: str, given: Iterable[str], known: Collection[str], error: type[Exception]) -> None:
    """Raise `error` for the first name that is not known, and suggest the closest one that is."""
    for name in given:
        if name not in known:
            raise error(f"{owner} has no option {name!r}. {suggest(name, known)}")


def check_wrapper_options(engine: type, given: Iterable[str], own: Collection[str] = ()) -> None:
    """A wrapper takes the engine's options, and `own` besides."""
    known = {"evolution", *own, *inspect.signature(engine).parameters} - {"agents"}
    reject_unknown("coevolve", given, known, SetupError)


def suggests_options(init: Callable[P, None]) -> Callable[P, None]:
    """Make a constructor's `TypeError` for an unknown keyword suggest the right one. Its signature is unchanged."""
    known = list(inspect.signature(init).parameters)[1:]

    @functools.wraps(init)
    def checked(*args: P.args, **kwargs: P.kwargs) -> None:
        reject_unknown(type(args[0]).__name__, kwargs, known, TypeError)
        init(*args, **kwargs)

    return checked
