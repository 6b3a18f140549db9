"""Finding our fields among a file's columns."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from coevo_plugins.records.errors import CoevoError

_STEP = re.compile(r"[.\[\]]*([^.\[\]]+)\]?")


class StreamError(CoevoError):
    """A task or feedback file that can't be read as it is."""


class Entry(NamedTuple):
    """One entry of a file, under the file's own column names."""

    place: str
    line: int
    names: tuple[str, ...]
    values: Sequence[Any]


@dataclass(frozen=True)
class Columns:
    names: Mapping[str, Sequence[str]]
    """Each field's usual column names. Its own name has priority over the others."""
    needed: Sequence[str]
    """A header has at least one of these fields."""
    chosen: Mapping[str, str]
    """The columns that the user has named. `a+b` joins two, and `a.b[0].c` is a path inside one."""
    last_resort: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Names that count only if a field has no usual one, the likeliest first."""
    _found: dict[tuple[str, ...], dict[str, list[tuple[int, str]]]] = field(default_factory=dict)

    def fields(self, entry: Entry) -> dict[str, Any]:
        """Without the empty ones."""
        found = {}
        for name, sources in self._find(entry.names, entry.place).items():
            parts = [(inner or entry.names[at], _inside(entry.values[at], inner)) for at, inner in sources]
            if parts := [(label, value) for label, value in parts if is_filled(value)]:
                found[name] = parts[0][1] if len(sources) == 1 else "\n\n".join(_labelled(*part) for part in parts)
        return found

    def unused(self, entry: Entry) -> dict[str, Any]:
        used = {at for sources in self._find(entry.names, entry.place).values() for at, _ in sources}
        cells = enumerate(zip(entry.names, entry.values, strict=False))
        return {name: value for at, (name, value) in cells if at not in used and is_filled(value)}

    def recognises(self, header: Sequence[str]) -> int:
        """How many fields a row names, if it can be the header."""
        plain = [tidy(name) for name in header]
        usual = (f for f, names in self.names.items() if {f, *names, *self.last_resort.get(f, ())} & set(plain))
        fields = {f for f in usual if f not in self.chosen} | {f for f in self.chosen if self._chosen(f, plain)}
        return len(fields) if fields & set(self.needed) else 0

    def missing(self, header: Iterable[str], place: str) -> StreamError:
        field = self.needed[0]
        usual = [self.chosen[field]] if field in self.chosen else [n for f in self.needed for n in (f, *self.names[f])]
        return StreamError(
            f"{place}: there is no column {' or '.join(usual[:6])}, only: {', '.join(header)[:200] or 'none'}. "
            f"Name it with --column {field}=NAME."
        )

    def _find(self, header: tuple[str, ...], place: str) -> dict[str, list[tuple[int, str]]]:
        """Each field's columns, and the path inside each."""
        if header in self._found:
            return self._found[header]
        plain = [tidy(name) for name in header]
        found = {field: sources for field in self.chosen if (sources := self._chosen(field, plain))}
        free = {at: name for at, name in enumerate(plain) if all(at != i for own in found.values() for i, _ in own)}
        for name in (name for name in self.names if name not in self.chosen):
            tiers = [[name], self.names[name], *([one] for one in self.last_resort.get(name, ()))]
            if at := next(filter(None, ([i for i in free if free[i] in tier] for tier in tiers)), None):
                if len({plain[i] for i in at}) > 1:
                    both = " and ".join(repr(header[i]) for i in at)
                    raise StreamError(f"{place}: {both} could each be the {name}. Say which: --column {name}=NAME.")
                found[name] = [(at[0], "")]
                del free[at[0]]
        if twice := [header[at] for own in found.values() for at, _ in own if plain.count(plain[at]) > 1]:
            raise StreamError(f"{place}: two columns are called {twice[0]!r}. Rename one.")
        return self._found.setdefault(header, found)

    def _chosen(self, field: str, plain: list[str]) -> list[tuple[int, str]]:
        if (whole := tidy(self.chosen[field])) in plain:
            return [(plain.index(whole), "")]
        paths = (one.replace("[", ".[") for one in self.chosen[field].split("+"))
        parts = [(one, "") if tidy(one) in plain else one.partition(".")[::2] for one in paths]
        known = all(tidy(name) in plain for name, _ in parts)
        return [(plain.index(tidy(name)), inner.strip()) for name, inner in parts] if known else []


def is_filled(value: Any) -> bool:
    """NaN is how a data frame leaves a cell empty."""
    return bool(value.strip()) if isinstance(value, str) else value is not None and str(value) not in ("nan", "<NA>")


@lru_cache(maxsize=1024)
def tidy(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold()))


def parsed(cell: Any) -> Any:
    """A cell often holds JSON as text. Only an object, a list or a quoted text is parsed, so 007 stays as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _inside(value: Any, path: str) -> Any:
    """A number picks an item of a list. A name, or `*`, goes into every item."""
    if not (step := _STEP.match(path)):
        return value
    value, name, rest = parsed(value), step[1], path[step.end() :]
    if isinstance(value, dict):
        return _inside(value.get(name), rest)
    if not isinstance(value, list):
        return None
    if re.fullmatch(r"-?\d+", name):
        return _inside(value[int(name)], rest) if -len(value) <= int(name) < len(value) else None
    found = [own for one in value if is_filled(own := _inside(one, rest if name == "*" else path))]
    return found[0] if len(found) == 1 else found or None


def _labelled(label: str, value: Any) -> str:
    return f"{label}: {value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)}"
