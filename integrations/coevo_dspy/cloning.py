"""Cloning a module tree once, sharing its tools, LMs and callbacks."""

import copy
from collections.abc import Callable
from typing import Any

import dspy

_PREDICTOR_STATE = ("demos", "config", "fields", "traces", "train")
_mixed: dict[tuple[type, type], type] = {}


def plain_class(module: Any) -> type:
    """The user's own class, under any mixins of ours."""
    kind: type = getattr(type(module), "_coevo_plain", type(module))
    return kind


def mixed(mixin: Any, base: Any) -> Any:
    """A subclass that passes for its base, in `isinstance`, in traces and in saved state."""
    if (mixin, base) in _mixed:
        return _mixed[mixin, base]
    namespace = {
        "__module__": base.__module__,
        "__doc__": base.__doc__,
        "_coevo_plain": getattr(base, "_coevo_plain", base),
    }
    return _mixed.setdefault((mixin, base), type(base)(base.__name__, (mixin, base), namespace))


def clone(program: Any, visit: Callable[[str, Any], None]) -> Any:
    """A plain copy of the tree. `visit` gets each copied predictor with its path."""
    copies: dict[int, Any] = {}

    def walk(value: Any, path: str) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if isinstance(value, dspy.Module):
            # A wrapper further down is an agent of its own, with its own store.
            return value if value is not program and "_coevo" in vars(value) else module(value, path)
        if type(value) in (list, tuple, dict) and value:
            copies[id(value)] = value  # in case it holds itself
            old = dict(value if isinstance(value, dict) else enumerate(value))
            new = {key: walk(item, f"{path}[{key}]") for key, item in old.items()}
            # One without modules stays shared, since it may be a tool's state.
            if any(new[key] is not old[key] for key in old):
                copies[id(value)] = new if isinstance(value, dict) else type(value)(new.values())
            return copies[id(value)]
        return value

    def module(original: Any, path: str) -> Any:
        copied: Any = object.__new__(plain_class(original))
        copies[id(original)] = copied
        own = vars(copied)
        for name, value in vars(original).items():
            if not name.startswith("_coevo"):
                own[name] = walk(value, f"{path}.{name}".lstrip("."))
        if own.get("history") is None or isinstance(own["history"], list):
            own["history"] = []
        own["callbacks"] = list(own.get("callbacks") or [])
        if isinstance(copied, dspy.Predict):
            own.update({name: copy.copy(own[name]) for name in _PREDICTOR_STATE if name in own})
            visit(path, copied)
        return copied

    return walk(program, "")
