"""A sentence-transformers model in this process."""

import atexit
import re
import threading
import time
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coevo_plugins import forks
from coevo_plugins.models.hub import from_cache_first
from coevo_plugins.records.base import explain
from coevo_plugins.records.errors import ModelError

LOAD_SECONDS = 90  # after which tasks are served without it, while it keeps loading
_RETRY_SECONDS, _EXIT_SECONDS = 60, 20
_CHUNKS = 16
_CHARS_A_TOKEN = 8  # at most, nearly always
_SPARE_TOKENS = 16  # for the special ones and the prompt


class LocalEmbedder:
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
            atexit.register(self._join, _EXIT_SECONDS)
        elif self._model is not None or self._loader.is_alive() or time.monotonic() < self._retry:
            return
        self._loader = threading.Thread(target=self._load, name="coevo-embedder", daemon=True)
        self._loader.start()

    def __call__(self, texts: list[str]) -> NDArray[np.float32]:
        if self._model is None:
            self._await_model()
        chunks = [self._chunks(text) for text in texts]
        rows = self._model.encode(
            [self.prompt + chunk for own in chunks for chunk in own], normalize_embeddings=True, show_progress_bar=False
        )
        ends = np.cumsum([len(own) for own in chunks])[:-1]
        return np.array([own.mean(axis=0) for own in np.split(rows, ends)], dtype=np.float32)

    @property
    def prompt(self) -> str:
        """Tasks are compared with other tasks, so every text is a query. E5 needs that said, and doesn't declare it."""
        is_e5 = re.search(r"\be5-(small|base|large)(-v\d)?$", self._name.rstrip("/"))
        return str(self._model.prompts.get("query") or ("query: " if is_e5 else ""))

    def _chunks(self, text: str) -> list[str]:
        window = min(self._model.max_seq_length or 256, 8192) - _SPARE_TOKENS
        if len(text.encode()) <= window:
            return [text]
        # Of a very long text, only the parts that can be used are tokenized.
        size = _CHARS_A_TOKEN * window
        parts = _spread([text[at : at + size] for at in range(0, len(text), size)])
        chunks = []
        for part in parts:
            tokens = self._model.tokenizer(part, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            starts = [0, *(start for start, _ in tokens["offset_mapping"][window::window]), len(part)]
            chunks += [part[start:end] for start, end in pairwise(starts)]
        return _spread(chunks)

    def _await_model(self) -> None:
        """A failing download is slow, so only the first try is waited for."""
        self.start()
        self._join(max(0, self._patience - time.monotonic()))
        if self._model is None:
            raise ModelError(self._failure)

    def _join(self, seconds: float) -> None:
        if self._loader:
            self._loader.join(seconds)

    def _load(self) -> None:
        try:
            with forks.delayed():
                from sentence_transformers import SentenceTransformer

                self._model = from_cache_first(lambda **options: SentenceTransformer(self._name, **options))
        except Exception as error:
            self._failure = f"Can't load the embedder {self._name}: {explain(error)}"
            self._retry, self._patience = time.monotonic() + _RETRY_SECONDS, 0.0


def _spread(parts: list[str]) -> list[str]:
    return [parts[at] for at in np.linspace(0, len(parts) - 1, min(len(parts), _CHUNKS), dtype=int)]
