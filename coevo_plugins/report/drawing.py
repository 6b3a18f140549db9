"""Where things go in the report's charts. The template draws them, as SVG, so the page needs no script."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

WIDTH, HEIGHT = 860, 220
_POINTS = 40


def curve(scores: Sequence[tuple[int, float]], first: int, last: int, top: float = 1) -> list[dict[str, float]]:
    """Means of runs of scores, so that the page is no larger for a long history."""
    bins = max(1, min(_POINTS, int(0.7 * len(scores) ** 0.5)))
    runs = (scores[len(scores) * at // bins : len(scores) * (at + 1) // bins] for at in range(bins))
    means = [(fmean(number for number, _ in run), fmean(score for _, score in run), len(run)) for run in runs if run]
    return [
        {
            "x": round(WIDTH * (number - first) / (last - first), 1),
            "y": round(HEIGHT * (1 - mean / top), 1),
            "mean": mean,
            "count": count,
        }
        for number, mean, count in means
    ]


def graph(shape: Mapping[str, Any], scores: Mapping[str, float]) -> dict[str, Any]:
    """A TacoMAS graph, in columns by distance from the sink."""
    depth, frontier = {shape["sink"]: 0}, [shape["sink"]]
    for name in frontier:
        for source, reader in shape["edges"]:
            if reader == name and source not in depth:
                depth[source] = depth[name] + 1
                frontier.append(source)
    deepest = max(depth.values())
    columns = [[name for name in depth if depth[name] == deepest - at] for at in range(deepest + 1)]
    height = 54 * max(map(len, columns))
    at = {
        name: (60 + 150 * x, round(height * (y + 0.5) / len(column)))
        for x, column in enumerate(columns)
        for y, name in enumerate(column)
    }

    def line(source: str, reader: str) -> tuple[int, ...]:
        (x1, y1), (x2, y2) = at[source], at[reader]
        if x1 == x2:
            return x1, y1 + (17 if y2 > y1 else -17), x2, y2 - (17 if y2 > y1 else -17)
        return (x1 + 55, y1, x2 - 55, y2) if x2 > x1 else (x1 - 55, y1 + 8, x2 + 55, y2 + 8)

    return {
        "width": 120 + 150 * deepest,
        "height": height,
        "nodes": [{"name": n, "x": x, "y": y, "score": scores.get(n), **shape["nodes"][n]} for n, (x, y) in at.items()],
        "edges": [line(*edge) for edge in shape["edges"] if all(name in at for name in edge)],
    }
