"""Telling an edited agent from quite another one, without keeping its prompt."""

import re
import zlib
from collections.abc import Collection

import numpy as np

from coevo_plugins.records.adapter import Seat
from coevo_plugins.records.base import Record
from coevo_plugins.records.errors import SetupError

_GRAM, _HASHES = 5, 256
_OPENING = 40  # characters; prompts that begin alike for this long come from one template
_ALIKE = 0.4
_GROWTH = 4  # a much longer prompt holds most of a short one by chance


class Likeness(Record):
    """A prompt's MinHash, at one byte for each hash, from which no text can be recovered; and the agent's shape."""

    sketch: str
    size: int
    opening: int
    tools: tuple[str, ...]
    signature: tuple[str, ...]

    @classmethod
    def of(cls, seat: Seat) -> "Likeness":
        text = " ".join(seat.description.casefold().split())
        grams = {_hash(text[at : at + _GRAM]) for at in range(max(1, len(text) - _GRAM + 1))}
        mixed = np.array(list(grams), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
        factors = (np.uint64(_hash(f"a{at}") << 32 | _hash(f"{at}b") | 1) for at in range(_HASHES))
        return cls(
            sketch=bytes(int((mixed * factor).min()) >> 24 & 0xFF for factor in factors).hex(),
            size=len(grams),
            opening=_hash(text[:_OPENING]) & 0xFFFF,
            tools=tuple(sorted(seat.tool_names)),
            signature=tuple(sorted(set(re.findall(r"\w+", seat.signature)))),
        )

    def check(self, other: "Likeness | None", name: str) -> None:
        """Raise `SetupError` if the other, which came first, seems to be another agent."""
        if other is None or self == other:
            return
        differences = {
            "prompt": self.opening != other.opening and self._overlap(other) < _ALIKE,
            "tools": _share(self.tools, other.tools) < 0.5,
            "signature": _share(self.signature, other.signature) <= 0.5,
        }
        if unlike := " and ".join(part for part, differs in differences.items() if differs):
            raise SetupError(
                f"This agent has no name, so it is called {name!r}, as another in this store is. They differ in their "
                f"{unlike}, and would get each other's rules and examples. Give each a name, or a store of its own. "
                f"If it is the same agent, give it the name {name!r}, and it keeps what it has learned."
            )

    def _overlap(self, other: "Likeness") -> float:
        """The share of the shorter prompt that the longer one has too."""
        same = sum(a == b for a, b in zip(bytes.fromhex(self.sketch), bytes.fromhex(other.sketch), strict=True))
        shorter, longer = sorted((self.size, other.size))
        return same / (_HASHES + same) * (shorter + longer) / max(shorter, longer / _GROWTH)


def is_described(seat: Seat) -> bool:
    """False for a seat that only holds a name, as a middleware's does until it has seen its agent."""
    return bool(seat.unnamed or seat.description or seat.tool_names)


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _share(first: Collection[str], second: Collection[str]) -> float:
    return len({*first} & {*second}) / min(len(first), len(second)) if first and second else 1.0
