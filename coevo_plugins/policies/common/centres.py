"""The centroid of each task type's embeddings, kept in a plugin's state.

Only the sum of the first tasks' vectors is stored, with their count as the last element.
"""

import numpy as np
from numpy.typing import NDArray

from coevo_plugins import Context


def count(ctx: Context, key: str) -> int:
    return 0 if (row := ctx.state.array(key)) is None else int(row[-1])


def add(ctx: Context, key: str, vector: NDArray[np.float32]) -> None:
    row = ctx.state.array(key)
    ctx.state.set(key, (np.append(vector, 1.0) + (0 if row is None else row)).round(4).tolist(), shared=True)


def cosines(ctx: Context, keys: list[str], unit: NDArray[np.floating]) -> dict[str, float]:
    if not keys:
        return {}
    sums = np.array([ctx.state.array(key) for key in keys])[:, :-1]
    return dict(zip(keys, (sums @ unit / np.maximum(np.linalg.norm(sums, axis=1), 1e-12)).tolist(), strict=True))
