"""Reading a file of any format into rows under our own column names."""

import gzip
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coevo_plugins.files import objects, shapes, tables
from coevo_plugins.files.exports import UNLABELLED
from coevo_plugins.files.header import Columns, Entry, StreamError
from coevo_plugins.files.ratings import is_rating
from coevo_plugins.records.decoding import FileWarning, decode
from coevo_plugins.records.limits import FILE_BYTES

REPLIES = "its replies"
"""Among a row's unused cells: the other keys of the messages that gave its answer."""
_FENCED = re.compile(r"\s*```\w* *\n(.*)\n```\s*", re.S)  # as copied from a chat


@dataclass(frozen=True)
class Reading:
    """What the user has said of a file."""

    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    part: str | None = None
    """The key of the list to read, in a JSON file that has several."""


@dataclass(frozen=True)
class Row:
    line: int
    fields: dict[str, Any]
    """Without the empty ones."""
    delimiter: str | None = None
    unused: Mapping[str, Any] = field(default_factory=dict)
    """The cells that no field has taken, under the file's own names."""
    names: tuple[str, ...] = ()
    """All the file's own names."""
    replied: bool = False
    """Whether its answer is a reply in a conversation."""


def rows_of(entry: Entry, columns: Columns, *, answered: bool, delimiter: str | None = None) -> list[Row]:
    """Usually one. A rated conversation may hold several tasks. Raises `ValueError` for one that can't be read."""
    fields, unused = columns.fields(entry), columns.unused(entry)
    tasks = shapes.as_tasks(fields, entry.names, answered=answered) if "text" in columns.names else [fields]
    rows = []
    for task in tasks:
        about = task.pop("about", [])
        rest = unused | {REPLIES: about} if any(about) else unused
        rows.append(Row(entry.line, task, delimiter, rest, entry.names, replied=bool(about)))
    return rows


def read_rows(path: Path, columns: Columns, reading: Reading, *, answered: bool = False) -> list[Row]:
    """`answered` says that the caller needs an answer in every row."""
    entries, delimiter = _entries(path, columns, reading)
    rows, unlabelled = [], 0
    for entry in entries:
        if dict(zip(entry.names, entry.values, strict=False)).get(UNLABELLED) and "expected" not in columns.chosen:
            unlabelled += 1
            continue
        try:
            rows += rows_of(entry, columns, answered=answered, delimiter=delimiter)
        except ValueError as error:
            raise StreamError(f"{path}, line {entry.line}: {error}.") from None
    if unlabelled:
        warnings.warn(f"{path}: skipped {unlabelled:,} tasks that have no annotation.", FileWarning, stacklevel=2)
    for name, column in columns.chosen.items():
        if rows and not any(name in row.fields for row in rows):
            raise StreamError(f"{path} has no column {column!r} with anything in it.")
    names = dict.fromkeys(name for row in rows for name in row.unused)
    replies = (one for row in rows for one in row.unused.get(REPLIES, ()))
    names |= dict.fromkeys(
        name for one in replies for name, value in one.items() if isinstance(value, bool | int | float)
    )
    unused = [name for name in names if not is_rating(name) and name not in (REPLIES, UNLABELLED)]
    if unused and "text" in columns.names:
        listed = ", ".join(repr(name) for name in unused[:12])
        message = f"{path}: these columns are not used: {listed}. To put one in the task, write --column text=A+B."
        warnings.warn(message, FileWarning, stacklevel=2)
    return rows


def read_objects(path: Path) -> Iterator[tuple[str, Any]]:
    """The values of a JSON, JSONL or Parquet file as they are, each with its place."""
    if (raw := _bytes(path)).startswith(b"PAR1"):
        rows = objects.from_parquet(path, raw, None)
        return ((one.place, dict(zip(one.names, one.values, strict=True))) for one in rows)
    values = objects.values_in(path, _text(path, raw), None)
    return ((f"{path}, line {line}", value) for line, value in values)


def _entries(path: Path, columns: Columns, reading: Reading) -> tuple[Iterable[Entry], str | None]:
    raw, suffix = _bytes(path), Path(path.name.lower().removesuffix(".gz")).suffix
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise StreamError(f"{path} is an old or password-protected Excel file. Save it as .xlsx or .csv.")
    if raw.startswith(b"PK\x03\x04"):
        return tables.from_workbook(path, raw, columns), None
    if raw.startswith(b"PAR1") and (raw.endswith(b"PAR1") or suffix == ".parquet"):
        return objects.from_parquet(path, raw, columns), None
    text = _text(path, raw, reading.encoding)
    if suffix not in (".csv", ".tsv") and (suffix in (".json", ".jsonl") or text.lstrip().startswith(("{", "["))):
        return objects.from_json(path, text, columns, reading.part), None
    return tables.from_delimited(path, text, columns) if text.strip() else ([], None)


def _text(path: Path, raw: bytes, encoding: str | None = None) -> str:
    """Without a Markdown fence around it all, as after copying from a chat. Lines keep their numbers."""
    text = decode(path, raw, StreamError, encoding).replace("\r\n", "\n").replace("\r", "\n")
    return f"\n{fenced[1]}" if (fenced := _FENCED.fullmatch(text)) else text


def _bytes(path: Path) -> bytes:
    too_large = StreamError(f"{path} holds over {FILE_BYTES:,} bytes, which is the limit. Split it.")
    try:
        if path.stat().st_size > FILE_BYTES:
            raise too_large
        with path.open("rb") as file:
            raw = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file).read(FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise StreamError(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(raw) > FILE_BYTES:
        raise too_large
    return raw
