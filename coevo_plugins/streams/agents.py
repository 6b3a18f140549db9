"""The agents of a run: bare models, or the user's own objects."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

from coevo_plugins.models.endpoint import OpenAIModel
from coevo_plugins.models.local import LocalModel
from coevo_plugins.records.adapter import Call, Outcome, Reply, Seat
from coevo_plugins.records.base import explain
from coevo_plugins.records.episode import Attempt
from coevo_plugins.records.errors import SetupError

Chat = Callable[[list[dict[str, str]]], Reply]


def load_model(name: str, base_url: str | None, max_tokens: int) -> Chat:
    if name.startswith("local:"):
        return LocalModel(name.removeprefix("local:"), max_tokens=max_tokens)
    # Hosted reasoning models refuse a temperature.
    return OpenAIModel(name, base_url=base_url, max_tokens=max_tokens, temperature=0 if base_url else None)


class ModelAgent:
    """A model that answers in one call."""

    native = False
    repeatable = True

    def __init__(self, name: str, answering: Chat, reflecting: Chat) -> None:
        self.seats = [Seat(name=name.replace("#", "-"))]
        self.truncated = 0
        self._answering = answering
        self._reflecting = reflecting

    def run(self, call: Call) -> Outcome:
        name = self.seats[0].name
        while True:
            try:
                reply = self._answering(call.briefings[name].messages(call.task))
                break
            except Exception as error:
                if not call.lighten(name, error):
                    raise
        self.truncated += reply.truncated and not call.replay
        return Outcome(reply.text, [Attempt(agent=name, answer=reply.text, usage=reply.usage)], reply.usage, reply)

    def model(self, episode: str, seat: str) -> Chat:
        return self._reflecting


def import_object(spec: str, flag: str = "--agent") -> Any:
    """`module:attr`, with the current folder on the path."""
    module, _, attribute = spec.partition(":")
    if not module or not attribute:
        raise SetupError(f"{flag} takes module:attr, such as myapp:team, not {spec!r}.")
    sys.path.insert(0, os.getcwd())
    try:
        found = importlib.import_module(module.removesuffix(".py").replace("/", "."))
    except Exception as error:
        raise SetupError(f"Can't import {module!r} for {flag}: {explain(error)}") from error
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        raise SetupError(f"The module {module!r} has no {attribute!r}.") from None
