"""Entries from JSON and Parquet: one object a line, a list, or the lists inside a data set's own file."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coevo_plugins.files import exports
from coevo_plugins.files.header import Columns, Entry, StreamError

_BETWEEN = re.compile(r"(?:[\s,]+|(?://|#).*)*")
_LISTS = ("tasks", "data", "items", "rows", "records", "examples", "feedback")
_FOR_ALL = ("task_prefix", "instruction", "instructions", "system", "system_prompt")
_DEEPEST = 4


class _Written(float):
    """A JSON number that remembers its spelling, since 1.50 may be meant as text."""

    text: str

    def __new__(cls, text: str) -> "_Written":
        number = super().__new__(cls, text)
        number.text = text
        return number


def from_json(path: Path, text: str, columns: Columns, part: str | None) -> Iterator[Entry]:
    for line, found in values_in(path, text, part):
        place = f"{path}, line {line}"
        for row in _rows(found, columns, place, part):
            values = [value.text if isinstance(value, _Written) else value for value in row.values()]
            yield Entry(place, line, tuple(row), values)


def from_parquet(path: Path, raw: bytes, columns: Columns | None) -> Iterator[Entry]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(raw))
        names = tuple(file.schema_arrow.names)
        if columns and not columns.recognises(names):
            raise columns.missing(names, str(path))
        rows = (row for batch in file.iter_batches(1000) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Entry(f"{path}, row {number}", number, names, [_plain(value) for value in row.values()])
    except (pyarrow.ArrowException, OSError) as error:
        raise StreamError(f"{path} can't be read as Parquet: {error}") from None


def _plain(value: Any) -> Any:
    """As JSON would hold it. NaN is pandas' empty cell."""
    if isinstance(value, dict | list):
        return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
    return None if value != value else value if isinstance(value, str | int | float | None) else str(value)


def values_in(path: Path, text: str, part: str | None) -> Iterator[tuple[int, Any]]:
    """Values one after another, or in a list. Read one by one, so that each has its line."""
    decoder = json.JSONDecoder(parse_float=_Written, parse_constant=lambda _: None)  # NaN is pandas' empty cell
    wrapper = re.match(r"\s*\[" if part else rf'\s*(?:\[|\{{\s*"(?:{"|".join(_LISTS)})"\s*:\s*\[)', text)
    at, line, counted = wrapper.end() if wrapper else 0, 1, 0
    while (at := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        if wrapper and text[at] == "]":
            rest = text[at + 1 :].strip(" \t\n}")
            # An object may go on with facts about itself, such as a version.
            if rest and not (wrapper[0].lstrip().startswith("{") and rest.startswith(",") and "[" not in rest):
                raise StreamError(
                    f"{path}, line {line}: there is more after the list. Keep one list, or name it with --part."
                )
            return
        try:
            found, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            problem, line = getattr(error, "msg", "too deep"), getattr(error, "lineno", line)
            raise StreamError(f"{path}, line {line}: not JSON ({problem}).") from None
        yield line, found
    if wrapper:
        raise StreamError(f"{path}, line {line}: the list is never closed, so the file may be cut off.")


def _rows(found: Any, columns: Columns, place: str, part: str | None, depth: int = 0) -> Iterator[dict[str, Any]]:
    """An object that isn't a row may hold rows, which inherit its other fields, as a question does its passage."""
    if isinstance(found, list) and len(found) == 2 and isinstance(found[0], str) and "text" in columns.names:
        found = dict(zip(("text", "expected"), found, strict=True))
    if not isinstance(found, dict):
        raise StreamError(f"{place}: each entry must be a JSON object, and this is {json.dumps(found)[:40]}.")
    found = plain_row(found, place) if "text" in columns.names else found
    if part is not None:
        if not isinstance(found.get(part), list):
            raise StreamError(f"{place}: there is no list {part!r}, only: {', '.join(_lists(found)) or 'none'}.")
        lists = [part]
    elif columns.recognises(list(found)) or found.get(exports.UNLABELLED):
        yield from _by_column(found) or [found]
        return
    elif isinstance(found.get("row"), dict):  # from Hugging Face's rows API
        yield found["row"]
        return
    else:
        lists = [name for name in _lists(found) if name in _LISTS] or _lists(found)
    if len(lists) > 1:
        raise StreamError(f"{place}: the lists {', '.join(lists)[:200]} could each be meant. Say which: --part NAME.")
    if not lists or depth > _DEEPEST:
        raise columns.missing(found, place)
    shared = {name: value for name, value in found.items() if isinstance(value, str) and (depth or name in _FOR_ALL)}
    shared |= {name: found[name] for name in found.keys() & {"append_choices_to_input"}}
    for inner in found[lists[0]]:
        yield from _rows(shared | inner if isinstance(inner, dict) else inner, columns, place, None, depth + 1)


def plain_row(row: dict[str, Any], place: str) -> dict[str, Any]:
    try:
        return exports.plain(row)
    except ValueError as error:
        raise StreamError(f"{place}: {error}.") from None
    except (AttributeError, KeyError, TypeError) as error:
        raise StreamError(f"{place}: it looks like another tool's export, but a part is malformed ({error}).") from None


def _lists(found: dict[str, Any]) -> list[str]:
    return [
        name for name, value in found.items() if isinstance(value, list) and value and isinstance(value[0], dict | list)
    ]


def _by_column(found: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of a table that was saved a column at a time, as pandas does. Empty for anything else."""
    first = next(iter(found.values()))
    if isinstance(first, dict) and first and all(name.isdigit() for name in first):
        same = all(isinstance(column, dict) and column.keys() == first.keys() for column in found.values())
        return [{name: column[at] for name, column in found.items()} for at in first] if same else []
    if len(found) > 1 and all(isinstance(one, list) and len(one) == len(first) for one in found.values()):
        plain = all(not isinstance(cell, dict | list) for column in found.values() for cell in column)
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)] if plain else []
    return []
