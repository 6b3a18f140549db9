"""Keeping a task's tags with it, and keeping one scope's model away from another scope's tasks."""

import threading
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Generic, TypeVar, overload

from cachetools import FIFOCache

from coevo_plugins import Call, tagged
from coevo_plugins.records.task import current_tags

T = TypeVar("T")
Enter = Callable[[], AbstractContextManager[object]]

_EPISODES_KEPT = 10_000


@overload
def keep_tags(work: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]: ...
@overload
def keep_tags(work: Generator[T, None, None]) -> Generator[T, None, None]: ...
@overload
def keep_tags(work: Awaitable[T]) -> Coroutine[Any, Any, T]: ...
def keep_tags(work: AsyncGenerator[T, None] | Generator[T, None, None] | Awaitable[T]) -> Any:
    """Return a stream or a call that runs under the current tags, even if it is read or awaited outside `tagged`.

    That happens to a web framework's streamed response, and under `asyncio.gather`.
    """
    context = partial(tagged, **current_tags())

    async def finish(call: Awaitable[T]) -> T:
        with context():
            return await call

    if isinstance(work, Generator):
        return relay(context, lambda: work)
    return relay_async(context, lambda: work) if isinstance(work, AsyncGenerator) else finish(work)


def relay(context: Enter, start: Callable[[], Iterable[T]]) -> Generator[T, None, None]:
    """Start and read a stream inside `context()`, which doesn't hold in the code that reads what is yielded."""
    with context():
        items = iter(start())
    try:
        while True:
            with context():
                try:
                    item = next(items)
                except StopIteration:
                    return
            yield item
    finally:
        if isinstance(items, Generator):
            items.close()


async def relay_async(context: Enter, start: Callable[[], AsyncIterable[T]]) -> AsyncGenerator[T, None]:
    """The same as `relay`, for an asynchronous stream."""
    with context():
        items = aiter(start())
    try:
        while True:
            with context():
                try:
                    item = await anext(items)
                except StopAsyncIteration:
                    return
            yield item
    finally:
        if close := getattr(items, "aclose", None) or getattr(items, "close", None):
            await close()


class ModelsByScope(Generic[T]):
    """Remembers which model served each recent episode, for frameworks that choose the model for each request.

    A model may hold one customer's API key. So learning may use it for another scope only if it has served an
    unscoped task, or more than one scope.
    """

    def __init__(self) -> None:
        self._served: FIFOCache[str, tuple[str | None, object, T]] = FIFOCache(_EPISODES_KEPT)
        self._lock = threading.Lock()

    def remember(self, call: Call, model: object, settings: T) -> None:
        """Note that `model` serves a call. `settings` is what `find` returns for it. Replays are ignored."""
        if not call.replay:
            with self._lock:
                self._served[call.episode] = (call.task.scope, model, settings)

    def find(self, episode: str = "", scope: str | None = None) -> T | None:
        """Return the settings that served an episode, or else the latest that `scope` may use, or else None."""
        with self._lock:
            if episode in self._served:
                return self._served[episode][2]
            scope_of: dict[int, str | None] = {}
            for own, model, settings in (self._served[key] for key in reversed(list(self._served))):
                if own in (None, scope) or scope_of.setdefault(id(model), own) != own:
                    return settings
            return None
