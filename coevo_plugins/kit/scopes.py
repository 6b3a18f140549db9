"""Keeping a task's tags with it, and keeping one scope's model away from another scope's tasks."""

import threading
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Generator
from contextlib import aclosing, closing
from typing import Any, Generic, TypeVar, overload

from cachetools import FIFOCache

from coevo_plugins import Call, tagged
from coevo_plugins.records.task import current_tags

T = TypeVar("T")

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
    tags = current_tags()

    async def finish(call: Awaitable[T]) -> T:
        with tagged(**tags):
            return await call

    async def read(stream: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        async with aclosing(stream):
            while True:
                try:
                    item = await finish(anext(stream))
                except StopAsyncIteration:
                    return
                yield item

    def read_sync(stream: Generator[T, None, None]) -> Generator[T, None, None]:
        with closing(stream):
            while True:
                with tagged(**tags):
                    try:
                        item = next(stream)
                    except StopIteration:
                        return
                yield item

    if isinstance(work, Generator):
        return read_sync(work)
    return read(work) if isinstance(work, AsyncGenerator) else finish(work)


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
