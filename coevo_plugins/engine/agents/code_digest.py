"""Noticing that a plain function has been given another prompt or model."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

_SETTINGS = 64


def code_digest(function: Any) -> str:
    """The same after a restart, unless the function or the text that it reads has changed."""
    return hashlib.sha256(repr(list(_constants(function))).encode()).hexdigest()[:12]


def _constants(value: Any, depth: int = 3) -> Iterator[object]:
    """The text in a function's code, and in the variables that it reads. Its prompt and its model's name are there."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, CodeType):
        yield value.co_names
        for one in value.co_consts:
            yield from [one] if isinstance(one, int | float) else _constants(one, depth)
    elif depth:
        for part in _parts(value):
            yield from _constants(part, depth - 1)


def _parts(value: Any) -> Iterable[Any]:
    """Lists and large dicts are left out, since they are often a log or a cache."""
    if isinstance(value, FunctionType):
        read = [value.__globals__.get(name) for name in value.__code__.co_names]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                read.append(cell.cell_contents)
        read += [vars(one).get(name) for one in read if hasattr(one, "__dict__") for name in value.__code__.co_names]
        return [value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).values(), *read]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, tuple):
        return value
    if isinstance(value, dict):
        return list(value.values()) if len(value) <= _SETTINGS else ()
    if callable(value) and not isinstance(value, type):
        return [type(value).__call__, *getattr(value, "__dict__", {}).values()]
    return ()
