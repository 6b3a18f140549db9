"""A stand-in for the embedder, which takes seconds to load."""

import zlib

import numpy as np
from numpy.typing import NDArray


def bag_of_words(texts: list[str]) -> list[NDArray[np.float64]]:
    """An embedder for tests that loads no model. Texts are similar if they share words.

    Args:
        texts: The texts to embed.

    Returns:
        One vector for each text, the same in every process.
    """
    return [np.sum([_direction(word) for word in text.split() or [""]], axis=0) for text in texts]


def _direction(word: str) -> NDArray[np.float64]:
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=32)
