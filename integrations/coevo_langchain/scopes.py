"""Keeping one scope's turns of a thread from another scope.

The scope is saved with the thread itself, so this holds in every process, and after the store has forgotten it.
"""

import logging
from collections.abc import Sequence

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import CheckpointTuple

from coevo_plugins import SetupError

SCOPE = "coevo_scope"
"""The key in a config, in a checkpoint's metadata, and in a reply's `response_metadata`."""

_REFUSAL = (
    "This thread holds the conversation of another scope than this run's, which is {}. Give each scope threads of its "
    "own, and the same scope to every run of a thread, also when it is resumed."
)


def check_thread(saved: CheckpointTuple | None, scope: str | None) -> None:
    """A thread that began with no scope may go on in one, as when a guest signs in."""
    if saved and (owner := saved.metadata.get(SCOPE)) is not None and str(owner) != scope:
        raise SetupError(_REFUSAL.format(repr(scope)))


def own_turns(messages: Sequence[BaseMessage], scope: str | None) -> list[BaseMessage]:
    """Without the turns that were answered in another scope. For a thread that no wrapper could check beforehand."""
    turns: list[list[BaseMessage]] = [[]]
    for message in messages:
        if message.type == "human" and any(one.type == "ai" for one in turns[-1]):
            turns.append([])
        turns[-1].append(message)
    foreign = [any(one.response_metadata.get(SCOPE, scope) != scope for one in turn) for turn in turns]
    if foreign[-1]:
        raise SetupError(_REFUSAL.format(repr(scope)))
    if any(foreign):
        logging.getLogger("coevo_plugins").warning("A thread holds another scope's turns, and they are left out.")
    return [one for turn, other in zip(turns, foreign, strict=True) if not other for one in turn]
