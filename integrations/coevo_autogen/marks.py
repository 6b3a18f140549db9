"""Which episode a message belongs to, kept beside the message so that it stays as AutoGen made it."""

import weakref
from typing import Any

from autogen_agentchat.base import Response, TaskResult

from coevo_plugins import FeedbackError

_episodes: dict[int, str] = {}


def mark(item: object, episode: str | None) -> None:
    """The first mark stands, so an agent's message keeps its episode inside a larger team."""
    if episode is not None and id(item) not in _episodes:
        _episodes[id(item)] = episode
        weakref.finalize(item, _episodes.pop, id(item), None).atexit = False


def episode_id(result: Any) -> str:
    """The episode of a `TaskResult`, a `Response` or a streamed message. Keep it to give feedback later."""
    inside: list[Any] = []
    if isinstance(result, Response):
        inside = [result.chat_message]
    elif isinstance(result, TaskResult):
        inside = list(reversed(result.messages))
    for item in (result, *inside):
        if id(item) in _episodes:
            return _episodes[id(item)]
    raise FeedbackError(
        f"This {type(result).__name__} did not come from a wrapped agent or team, or is a copy of one that did. "
        "Keep episode_id(result) when you first get a result, or tag the task with a key."
    )
