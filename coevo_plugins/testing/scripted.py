"""A model whose replies are fixed in advance."""

import json
from collections.abc import Mapping
from typing import Any

from coevo_plugins import Reply, Usage


class ScriptedModel:
    """A model for tests, with replies that are fixed in advance.

    A reply is text, JSON data, an exception to raise, or a function from the messages to one of those.

    Args:
        rules: Replies by keyword. The first keyword that is in the last message decides the reply.
        default: The reply when no keyword matches.

    Attributes:
        calls: The messages of each call so far.
    """

    def __init__(self, rules: Mapping[str, Any] | None = None, *, default: Any = "") -> None:
        self.rules = dict(rules or {})
        self.default = default
        self.calls: list[list[dict[str, str]]] = []

    def __call__(self, messages: list[dict[str, str]]) -> Reply:
        self.calls.append(messages)
        reply = next((reply for cue, reply in self.rules.items() if cue in messages[-1]["content"]), self.default)
        reply = reply(messages) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Reply):
            return reply
        text = reply if isinstance(reply, str) else json.dumps(reply)
        read = sum(len(message["content"].split()) for message in messages)
        return Reply(text=text, usage=Usage(calls=1, prompt_tokens=read, completion_tokens=len(text.split())))
