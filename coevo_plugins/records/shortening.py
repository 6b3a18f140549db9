"""Making a long value fit, while keeping its shape."""

import json

from pydantic import JsonValue

GAP = " [...] "
_LEAST = 40  # characters for one item of a list or a dict; with less room, items are dropped


def size_of(value: JsonValue) -> int:
    return len(value) if isinstance(value, str) else len(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def shorten(value: JsonValue, limit: int) -> JsonValue:
    """Cut a JSON value down to about `limit` characters. A value that fits is returned as it is.

    Text loses its middle. A list or a dict stays one: its short items stay whole, and its long ones share the rest of
    the room. If there are too many items for that, those in the middle are dropped.
    """
    if isinstance(value, str):
        half = max(limit - len(GAP), 2) // 2
        return value if len(value) <= max(limit, len(GAP) + 2) else f"{value[:half]}{GAP}{value[-half:]}"
    if not isinstance(value, list | dict) or size_of(value) <= limit:
        return value
    items = list(value.items()) if isinstance(value, dict) else [("", item) for item in value]
    if len(items) > (most := max(limit // _LEAST, 8 if isinstance(value, dict) else 2)):
        items = items[: most - most // 2] + items[-(most // 2) :]
    share = _share([size_of(item) for _, item in items], limit - sum(len(name[:_LEAST]) + 4 for name, _ in items))
    cut = [(str(shorten(name, max(share, 2 * _LEAST))), shorten(item, share)) for name, item in items]
    return dict(cut) if isinstance(value, dict) else [item for _, item in cut]


def _share(sizes: list[int], room: int) -> int:
    """The largest size that every item can be held to, so that together they fit."""
    for at, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - at)):
            return max(share, _LEAST // 2)
        room -= size
    return max(sizes, default=0)
