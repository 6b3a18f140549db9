"""Turning text into unit vectors."""

import atexit
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import ArrayLike, NDArray

from coevo_plugins import forks
from coevo_plugins.models.hub import from_cache_first
from coevo_plugins.records.base import explain
from coevo_plugins.records.errors import ModelError, SetupError

Vectors = NDArray[np.float32]
Encoder = Callable[[list[str]], ArrayLike]

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_CACHED_TEXTS = 2048
_CHUNKS = 16
_RETRY_SECONDS, _EXIT_SECONDS = 60, 20
LOAD_SECONDS = 90  # after which tasks are served without it, while it keeps loading


class Embedder:
    """An encoder with a name, which tags its vectors in the store, and a cache of recent texts."""

    def __init__(self, name: str, encode: Encoder) -> None:
        self.name = name
        self.ready = False
        """Whether it has ever replied. The first call may have to load a model."""
        self._encode = encode
        self._recent = LRUCache[str, Vectors](_CACHED_TEXTS)
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()  # tokenizers refuse to be shared between threads

    def forget(self) -> None:
        with self._lock:
            self._recent.clear()

    def preload(self) -> None:
        """Start loading a model in the background, so that the first task finds it ready."""
        if isinstance(self._encode, _SentenceTransformer):
            self._encode.start()

    def embed(self, texts: Sequence[str]) -> Vectors:
        with forks.delayed(), self._lock:
            known = {text: self._recent[text] for text in texts if text in self._recent}
            if missing := [text for text in dict.fromkeys(texts) if text not in known]:
                clean = [text.encode("utf-8", "replace").decode() for text in missing]
                rows = np.asarray(self._encode(clean), dtype=np.float32)
                if rows.ndim != 2 or len(rows) != len(missing) or not np.isfinite(rows).all():
                    raise ModelError(f"The embedder {self.name} must return one row of finite numbers for each text.")
                known.update(zip(missing, unit(rows), strict=True))
                self._recent.update(known)
                self.ready = True
            return np.array([known[text] for text in texts], dtype=np.float32)


def unit(rows: Vectors) -> Vectors:
    scaled: Vectors = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    return scaled


def resolve_embedder(given: str | Encoder | None) -> Embedder:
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
    return Embedder(str(name), given)


@cache
def _named(name: str) -> Embedder:
    return Embedder(name, _SentenceTransformer(name))


class _SentenceTransformer:
    """Loads in a thread, and pools a long text over chunks, since the model reads only its start."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._model: Any = None
        self._loader: threading.Thread | None = None
        self._failure = f"The embedder {name} is still loading."
        self._retry = self._patience = 0.0

    def start(self) -> None:
        if self._loader is None:
            self._patience = time.monotonic() + LOAD_SECONDS
            # Python may crash if it exits while a thread is importing torch.
            atexit.register(lambda: self._loader and self._loader.join(_EXIT_SECONDS))
        elif self._model is not None or self._loader.is_alive() or time.monotonic() < self._retry:
            return
        self._loader = threading.Thread(target=self._load, name="coevo-embedder", daemon=True)
        self._loader.start()

    def __call__(self, texts: list[str]) -> Vectors:
        if self._model is None:
            self._await_model()
        chunks = [self._chunks(text) for text in texts]
        rows = self._model.encode(
            [c for own in chunks for c in own], normalize_embeddings=True, show_progress_bar=False
        )
        ends = np.cumsum([len(own) for own in chunks])[:-1]
        return np.array([own.mean(axis=0) for own in np.split(rows, ends)], dtype=np.float32)

    def _chunks(self, text: str) -> list[str]:
        size = 3 * min(self._model.max_seq_length or 256, 8192)  # a token is seldom under three characters
        chunks = [text[start : start + size] for start in range(0, len(text), size)] or [""]
        return [chunks[i] for i in np.linspace(0, len(chunks) - 1, min(len(chunks), _CHUNKS), dtype=int)]

    def _await_model(self) -> None:
        """A failing download is slow, so only the first try is waited for."""
        self.start()
        assert self._loader is not None
        self._loader.join(max(0, self._patience - time.monotonic()))
        if self._model is None:
            raise ModelError(self._failure)

    def _load(self) -> None:
        try:
            with forks.delayed():
                from sentence_transformers import SentenceTransformer

                self._model = from_cache_first(lambda **options: SentenceTransformer(self._name, **options))
        except Exception as error:
            self._failure = f"Can't load the embedder {self._name}: {explain(error)}"
            self._retry, self._patience = time.monotonic() + _RETRY_SECONDS, 0.0
