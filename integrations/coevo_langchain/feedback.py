"""Feedback on LangChain's results. As in LangChain, the plain name is synchronous."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any, Unpack

from langchain_core.messages import BaseMessage, HumanMessage

from coevo_plugins import Evolution
from coevo_plugins.kit import FeedbackArguments, WithdrawalArguments, feedback_method, find_episode

_DEPTH = 5  # a message in a list, in a node's update, in a part of a stream


class TakesFeedback:
    evolution: Evolution

    @feedback_method
    def feedback(self, result: Any = None, **given: Unpack[FeedbackArguments]) -> None:
        """Say how an answer turned out.

        Args:
            result: What was returned or streamed, one of its replies, or an episode's id. Leave it out to use `key`.
            **given: `score`, `expected`, `expected_calls`, `comment`, `rule`, `replaces`, `seat`, `by`, `share`,
                `key` and `scope`, as for `Evolution.feedback`.

        Raises:
            FeedbackError: The episode can't be found, or the feedback is empty or invalid.
        """
        self.evolution.feedback_sync(self._episode_of(result), **given)

    @feedback_method
    async def afeedback(self, result: Any = None, **given: Unpack[FeedbackArguments]) -> None:
        """The same as `feedback`, for asynchronous code."""
        await self.evolution.feedback(self._episode_of(result), **given)

    def withdraw_feedback(self, result: Any = None, **given: Unpack[WithdrawalArguments]) -> None:
        """Take back the feedback on an answer, with what it taught. It takes `key`, `scope` and `by`."""
        self.evolution.withdraw_feedback_sync(self._episode_of(result), **given)

    async def awithdraw_feedback(self, result: Any = None, **given: Unpack[WithdrawalArguments]) -> None:
        """The same as `withdraw_feedback`, for asynchronous code."""
        await self.evolution.withdraw_feedback(self._episode_of(result), **given)

    def _episode_of(self, result: Any) -> str | None:
        return result if result is None or isinstance(result, str) else episode_id(result)


def episode_id(result: Any) -> str:
    """Return the id of the episode that produced a result. Keep it to give feedback later.

    Args:
        result: What `invoke` returned, an item of a stream, or a reply in one of those.

    Raises:
        FeedbackError: It did not come from a wrapper, or is a copy of something that did.
    """
    return find_episode(*parts_of(result))


def parts_of(item: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """An item and what it holds, the latest first, without the messages of earlier turns."""
    yield item
    if isinstance(item, Mapping):
        parts = list(item.values())
    elif isinstance(item, list | tuple):
        parts = list(takewhile(lambda one: not isinstance(one, HumanMessage), reversed(item)))
    else:
        parts = [] if isinstance(item, BaseMessage) else [getattr(item, name, None) for name in ("value", "messages")]
    for part in parts if depth else ():
        if part is not None and not isinstance(part, str):
            yield from parts_of(part, depth - 1)
