"""Turning text into unit vectors."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import numpy as np
from cachetools import LRUCache
from numpy.typing import ArrayLike, NDArray

from coevo_plugins import forks
from coevo_plugins.memory.calibration import UNRELATED, common_direction
from coevo_plugins.models.endpoint import OpenAIEmbedder
from coevo_plugins.models.local_embedder import LocalEmbedder
from coevo_plugins.records.base import explain
from coevo_plugins.records.errors import ModelError, SetupError

T = TypeVar("T")
Vectors = NDArray[np.float32]
Encoder = Callable[[list[str]], ArrayLike]

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_CACHED_TEXTS = 2048
_SHORT_CHARS = 500

log = logging.getLogger("coevo_plugins")
_in_memory = ContextVar("coevo_in_memory", default=False)


class NotInMemory(Exception):
    pass


def from_memory(work: Callable[[], T]) -> T:
    """Run a search, but raise `NotInMemory` where it would wait for the embedder or the store."""
    token = _in_memory.set(True)
    try:
        return work()
    finally:
        _in_memory.reset(token)


def about_to_wait() -> None:
    if _in_memory.get():
        raise NotInMemory


class Embedder:
    """An encoder with a name, which tags its vectors in the store, and a cache of recent texts."""

    def __init__(self, name: str, encode: Encoder, *, calibrate: bool = False) -> None:
        self.name = name
        """It changes at the first call if the model turns out to need a prompt or a correction."""
        self.ready = False
        """Whether it has ever replied. The first call may have to load a model."""
        self._encode = encode
        self._calibrate = calibrate
        self._common: Vectors | None = None
        self._recent = LRUCache[str, Vectors](_CACHED_TEXTS)
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()  # tokenizers refuse to be shared between threads
        self._cache_lock = threading.Lock()  # never held while the model runs

    def forget(self) -> None:
        with self._lock, self._cache_lock:
            self._recent.clear()

    def preload(self) -> None:
        """Start loading a model in the background, so that the first task finds it ready."""
        if isinstance(self._encode, LocalEmbedder):
            self._encode.start()

    def embed(self, texts: Sequence[str]) -> Vectors:
        if len(known := self._cached(texts)) < len(set(texts)) or self._calibrate:
            about_to_wait()
            known = self._computed(texts)
        return np.array([known[text] for text in texts], dtype=np.float32)

    def _cached(self, texts: Sequence[str]) -> dict[str, Vectors]:
        with forks.delayed(), self._cache_lock:
            return {text: self._recent[text] for text in texts if text in self._recent}

    def _computed(self, texts: Sequence[str]) -> dict[str, Vectors]:
        with forks.delayed(), self._lock:
            if self._calibrate:
                self._common, self._calibrate = common_direction(self._rows(UNRELATED)), False
                self.name += " (calibrated)" * (self._common is not None or bool(getattr(self._encode, "prompt", "")))
            known = self._cached(texts)  # another thread may have embedded some meanwhile
            if missing := [text for text in dict.fromkeys(texts) if text not in known]:
                known.update(zip(missing, self._each_if_need_be(missing), strict=True))
                with self._cache_lock:
                    self._recent.update({text: row for text, row in known.items() if row.any()})
                self.ready = True
            return known

    def _each_if_need_be(self, texts: list[str]) -> Sequence[Vectors]:
        """A text that the model refuses, as a hosted one does a long one, must not fail the others."""
        try:
            return list(self._rows(texts))
        except Exception:
            if len(shortest := min((*texts, *self._recent), key=len)) > _SHORT_CHARS:
                shortest = UNRELATED[0]
            if texts == [shortest] or max(map(len, texts)) <= _SHORT_CHARS:
                raise
        blank = np.zeros_like(self._rows([shortest])[0])  # this raises if the model is down
        return [next(self._shortened(text), blank) for text in texts]

    def _shortened(self, text: str) -> Iterator[Vectors]:
        """The vector of as much of the text's start and end as the model takes, if it takes any."""
        size = len(text)
        while True:
            try:
                yield self._rows([text if size == len(text) else f"{text[: size // 2]} {text[-size // 2 :]}"])[0]
                return
            except Exception as error:
                if (size := size // 4) < _SHORT_CHARS // 4:
                    log.warning("The embedder %s refused a text, which can't be found: %s", self.name, explain(error))
                    return

    def _rows(self, texts: list[str]) -> Vectors:
        rows = np.asarray(self._encode([text.encode("utf-8", "replace").decode() for text in texts]), dtype=np.float32)
        if rows.ndim != 2 or len(rows) != len(texts) or not np.isfinite(rows).all():
            raise ModelError(f"The embedder {self.name} must return one row of finite numbers for each text.")
        return unit(rows) if self._common is None else unit(unit(rows) - self._common)


def unit(rows: Vectors) -> Vectors:
    scaled: Vectors = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    return scaled


def resolve_embedder(given: str | Encoder | None) -> Embedder:
    if isinstance(given, str) and given.startswith("openai:"):
        given = OpenAIEmbedder(given.removeprefix("openai:"))
    if given is None or isinstance(given, str):
        return _named(given or DEFAULT_MODEL)
    if hasattr(given, "encode"):
        raise SetupError("embedder= takes the name or folder of a sentence-transformers model, not a loaded one.")
    name = getattr(given, "name", None) or getattr(given, "__name__", "<lambda>")
    if not callable(given) or name == "<lambda>":
        raise SetupError(
            "embedder= takes a sentence-transformers model name, or a named function from texts to vectors. "
            "The name (or a `name` attribute) tells the store when to embed again."
        )
    return Embedder(str(name), given, calibrate=isinstance(given, OpenAIEmbedder))


@cache
def _named(name: str) -> Embedder:
    return Embedder(name, LocalEmbedder(name), calibrate=name != DEFAULT_MODEL)
