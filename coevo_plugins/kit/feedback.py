"""A wrapper's `feedback` method, and the episode ids that lead from a result back to its episode."""

import inspect
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from coevo_plugins import Evolution, FeedbackError, Insight

F = TypeVar("F", bound=Callable[..., Any])

_episodes: dict[int, str] = {}


class FeedbackArguments(TypedDict, total=False):
    """The keyword arguments of `Evolution.feedback`. Every wrapper's `feedback` takes the ones listed here.

    Attributes:
        key: The key that the task was tagged with, in place of a result.
        scope: Accept the feedback only if the episode is in this scope.
        score: How good the answer was, from 0 to 1.
        expected: The right answer.
        comment: A remark on this answer.
        rule: A standing order, shown word for word from now on.
        replaces: The id or the text of the rule that `rule` takes the place of.
        seat: The team member or predictor that the feedback is about.
        expected_calls: Every tool call that should have been made.
        speaker: The member who should have taken the task.
        by: Who gives it: "staff" or "customer". With None, a comment waits for approval, and the rest is staff's.
        share: Staff only. Teach every scope, and not just the task's own.
    """

    key: str | int | None
    scope: str | int | None
    score: float | bool | None
    expected: Any
    comment: str | None
    rule: str | None
    replaces: str | Insight | None
    seat: str | None
    expected_calls: Sequence[Any] | None
    speaker: str | None
    by: Literal["staff", "customer"] | None
    share: bool


class WithdrawalArguments(TypedDict, total=False):
    """The keyword arguments of `Evolution.withdraw_feedback`."""

    key: str | int | None
    scope: str | int | None
    by: Literal["staff", "customer"] | None


def feedback_method(method: F) -> F:
    """Decorate a method that ends in `**given: Unpack[FeedbackArguments]`, so that `help` shows each argument."""
    signature, named = inspect.signature(method), inspect.Parameter.KEYWORD_ONLY
    usual = inspect.signature(Evolution.feedback).parameters
    each = [
        inspect.Parameter(name, named, default=usual[name].default, annotation=kind)
        for name, kind in FeedbackArguments.__annotations__.items()
    ]
    vars(method)["__signature__"] = signature.replace(parameters=[*list(signature.parameters.values())[:-1], *each])
    return method


class Wrapper:
    """A base class that gives a wrapper `feedback` and `withdraw_feedback`. The subclass sets `evolution`."""

    evolution: Evolution

    @feedback_method
    async def feedback(self, result: Any = None, **given: Unpack[FeedbackArguments]) -> None:
        """Say how an answer turned out.

        Args:
            result: What the wrapper returned or streamed, or an episode's id. Leave it out to use `key`.
            **given: `score`, `expected`, `expected_calls`, `speaker`, `comment`, `rule`, `replaces`, `seat`, `by`,
                `share`, `key` and `scope`, as for `Evolution.feedback`.

        Raises:
            FeedbackError: The episode can't be found, or the feedback is empty or invalid.
        """
        await self.evolution.feedback(self._episode_of(result), **given)

    @feedback_method
    def feedback_sync(self, result: Any = None, **given: Unpack[FeedbackArguments]) -> None:
        """The same as `feedback`, for synchronous code."""
        self.evolution.feedback_sync(self._episode_of(result), **given)

    async def withdraw_feedback(self, result: Any = None, **given: Unpack[WithdrawalArguments]) -> None:
        """Take back the feedback on an answer, with what it taught. It takes `key`, `scope` and `by`."""
        await self.evolution.withdraw_feedback(self._episode_of(result), **given)

    def withdraw_feedback_sync(self, result: Any = None, **given: Unpack[WithdrawalArguments]) -> None:
        """The same as `withdraw_feedback`, for synchronous code."""
        self.evolution.withdraw_feedback_sync(self._episode_of(result), **given)

    def _episode_of(self, result: Any) -> str | None:
        """Override this where the id is attached to a part of the result, such as its last message."""
        return result if result is None or isinstance(result, str) else find_episode(result)


def attach_episode(item: Any, episode: str | None, *, as_attribute: bool = False) -> None:
    """Remember which episode produced an object, for `find_episode`.

    By default the object is unchanged, and its first id is kept, so that an agent's message keeps its episode inside
    a larger team. That needs a weak reference: on a `str`, `dict` or `tuple`, this does nothing.

    Args:
        item: A result, a message or an exception.
        episode: The episode's id, or None if there is none.
        as_attribute: Set an attribute on the object instead, which replaces any earlier id and is pickled with it.
            Here None marks the result of a frozen pool, which records no episodes.
    """
    if as_attribute:
        setattr(item, "coevo_episode" if isinstance(item, BaseException) else "_coevo_episode", episode)
    elif episode is not None and id(item) not in _episodes:
        with suppress(TypeError):
            weakref.finalize(item, _episodes.pop, id(item), None).atexit = False
            _episodes[id(item)] = episode


def find_episode(result: Any, *parts: Any) -> str:
    """Return the episode id attached to a result, or else to the first of its parts that has one.

    Raises:
        FeedbackError: None of them has an id.
    """
    for item in (result, *parts):
        own = getattr(item, "__dict__", {})
        for found in (own[name] for name in ("_coevo_episode", "coevo_episode") if name in own):
            if found is None:
                raise FeedbackError("This came from a frozen copy, which learns nothing. Call coevolve on it again.")
            return str(found)
        if id(item) in _episodes:
            return _episodes[id(item)]
    raise FeedbackError(
        f"This {type(result).__name__} carries no episode: it did not come from a wrapped agent, is a copy, or can't "
        "hold an id. Keep episode_id(result) when you get a result, or run inside tagged(key=...) and pass key=."
    )
