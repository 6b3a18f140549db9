"""A stand-in for the embedder, which takes seconds to load."""

import zlib

import numpy as np
from numpy.typing import NDArray


def bag_of_words(texts: list[str]) -> list[NDArray[np.float64]]:
    """Texts are as alike as their words."""
    return [np.sum([_direction(word) for word in text.split() or [""]], axis=0) for text in texts]


def _direction(word: str) -> NDArray[np.float64]:
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=32)
