"""Reading JSONL, JSON, CSV, TSV and xlsx as people really save them, into rows under our own column names."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coevo_plugins.files import sheets
from coevo_plugins.records.decoding import decode
from coevo_plugins.records.errors import CoevoError

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 30
_FENCED = re.compile(r"\s*```\w* *\n(.*)\n```\s*", re.S)  # as copied from a chat


class StreamError(CoevoError):
    """A task or feedback file that can't be read as it is."""


@dataclass(frozen=True)
class Columns:
    names: Mapping[str, Sequence[str]]
    """Each field's usual column names. Its own name has priority over the others."""
    needed: Sequence[str]
    """A header has at least one of these fields."""
    chosen: Mapping[str, str]
    """The columns that the user has named."""

    def find(self, header: Sequence[str], place: str) -> dict[str, int]:
        """Each field's column."""
        tidy, taken = [_tidy(name) for name in header], {_tidy(name) for name in self.chosen.values()}
        found: dict[str, int] = {}
        for field, names in self.names.items():
            if field in self.chosen:
                at = [i for i, name in enumerate(tidy) if name == _tidy(self.chosen[field])]
            else:
                usual = [i for i, name in enumerate(tidy) if name in (field, *names) and name not in taken]
                at = [i for i in usual if tidy[i] == field] or usual
            if len(at) > 1:
                if len({tidy[i] for i in at}) == 1:
                    raise StreamError(f"{place}: two columns are called {header[at[0]]!r}. Rename one.")
                both = " and ".join(repr(header[i]) for i in at)
                raise StreamError(f"{place}: {both} could each be the {field}. Say which: --column {field}=NAME.")
            found |= {field: at[0]} if at else {}
        return found

    def recognises(self, header: Sequence[str]) -> int:
        """How many fields a row names, if it can be the header."""
        tidy = {_tidy(name) for name in header}
        wanted = {f: {_tidy(self.chosen[f])} if f in self.chosen else {f, *names} for f, names in self.names.items()}
        fields = [field for field, names in wanted.items() if names & tidy]
        return len(fields) if set(fields) & set(self.needed) else 0

    def missing(self, header: Iterable[str], place: str) -> StreamError:
        field = self.needed[0]
        usual = [self.chosen[field]] if field in self.chosen else [n for f in self.needed for n in (f, *self.names[f])]
        return StreamError(
            f"{place}: there is no column {' or '.join(usual[:6])}, only: {', '.join(header)[:200] or 'none'}. "
            f"Name it with --column {field}=NAME."
        )


@dataclass(frozen=True)
class Row:
    line: int
    fields: dict[str, Any]
    """Without the empty ones."""
    delimiter: str | None = None


def read_rows(path: Path, columns: Columns) -> list[Row]:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise StreamError(f"Can't read {path}: {error.strerror}.") from None
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise StreamError(f"{path} is an old or password-protected Excel file. Save it as .xlsx or .csv.")
    if raw.startswith(b"PK\x03\x04"):
        rows = _workbook(path, raw, columns)
    else:
        text = decode(path, raw, StreamError).replace("\r\n", "\n").replace("\r", "\n").rstrip("\0\x1a")
        if fenced := _FENCED.fullmatch(text):
            text = f"\n{fenced[1]}"
        tabular = path.suffix.lower() in (".csv", ".tsv")
        if not tabular and (path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith(("{", "["))):
            rows = [_object(path, line, found, columns) for line, found in _json(path, text)]
        else:
            rows = _delimited(path, text, columns) if text.strip() else []
    for field, name in columns.chosen.items():
        if rows and not any(field in row.fields for row in rows):
            raise StreamError(f"{path} has no column {name!r} with anything in it.")
    return rows


def _tidy(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold()))


class _Written(float):
    """A JSON number that remembers its spelling, since 1.50 may be meant as text."""

    text: str

    def __new__(cls, text: str) -> "_Written":
        number = super().__new__(cls, text)
        number.text = text
        return number


def _json(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Objects one after another, or in a list, which may be the only list in an object."""
    decoder = json.JSONDecoder(parse_float=_Written, parse_constant=lambda _: None)  # NaN is pandas' empty cell
    between = re.compile(r"(?:[\s,]+|(?://|#).*)*")
    wrapper = re.match(r'\s*(?:\[|\{\s*"(?:tasks|data|items|rows|records|examples|feedback)"\s*:\s*\[)', text)
    at, line, counted = wrapper.end() if wrapper else 0, 1, 0
    while (at := between.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        if wrapper and text[at] == "]":
            if text[at + 1 :].strip(" \t\n}"):
                raise StreamError(
                    f"{path}, line {line}: there is more after the list. Keep one list, or one object a line."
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


def _object(path: Path, line: int, found: Any, columns: Columns) -> Row:
    place = f"{path}, line {line}"
    if not isinstance(found, dict):
        raise StreamError(f"{place}: each entry must be a JSON object, and this is {json.dumps(found)[:40]}.")
    if not columns.recognises(list(found)):
        raise columns.missing(found, place)
    values = [value.text if isinstance(value, _Written) else value for value in found.values()]
    return Row(line, _filled({field: values[at] for field, at in columns.find(list(found), place).items()}))


def _delimited(path: Path, text: str, columns: Columns) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    def split(delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
        padded = delimiter != "\t"
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=padded, strict=strict)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise StreamError(
                f"{path}, line {line}: a quotation mark is out of place. Quote the whole cell, and double those in it."
            ) from error

    def fit(delimiter: str) -> int:
        return max(
            columns.recognises(cells)
            for _, (_, cells) in zip(range(_TITLE_ROWS), split(delimiter, strict=False), strict=False)
        )

    delimiter = max(_DELIMITERS, key=fit)
    try:
        rows = list(split(delimiter, strict=True))
    except StreamError as error:
        # Padding after a closing quotation mark is harmless. Any other slip could swallow rows.
        if (unpadded := re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.M)) == text:
            raise error
        return _delimited(path, unpadded, columns)
    return _table(str(path), rows, columns, delimiter)


def _workbook(path: Path, raw: bytes, columns: Columns) -> list[Row]:
    try:
        every = sheets.read(raw)
    except Exception as error:  # openpyxl has no one kind of error
        raise StreamError(f"{path} can't be read as an .xlsx workbook: {error}") from None
    fit = [name for name, rows in every.items() if any(columns.recognises(cells) for _, cells in rows[:_TITLE_ROWS])]
    if len(fit) > 1:
        raise StreamError(f"{path}: the sheets {' and '.join(fit)} could each be meant. Save one on its own.")
    name = (fit or list(every))[0]
    return _table(f"{path}, sheet {name}", every[name], columns, None)


def _table(source: str, rows: list[tuple[int, list[str]]], columns: Columns, delimiter: str | None) -> list[Row]:
    if not (rows := [(line, cells) for line, cells in rows if any(cell.strip() for cell in cells)]):
        return []
    start = max(range(len(rows[:_TITLE_ROWS])), key=lambda at: columns.recognises(rows[at][1]))
    line, header = rows[start]
    if not columns.recognises(header):
        raise columns.missing(header, f"{source}, line {line}")
    places, found = columns.find(header, f"{source}, line {line}"), []
    for line, cells in rows[start + 1 :]:
        if [cell.strip() for cell in cells] == [cell.strip() for cell in header]:
            continue  # files that were joined end to end
        if delimiter == "|" and not "".join(cells).strip("-: "):
            continue  # a Markdown table's rule
        if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
            raise StreamError(f"{source}, line {line}: a quotation mark makes one cell of several rows. Double it.")
        if any(cell.strip() for cell in cells[len(header) :]):
            raise StreamError(
                f"{source}, line {line}: more cells than the header. Quote a cell that holds {delimiter!r}."
            )
        fields = _filled({field: cells[at] for field, at in places.items() if at < len(cells)})
        if bad := next((cell for cell in fields.values() if cell in sheets.ERRORS), None):
            raise StreamError(f"{source}, line {line}: a cell holds the spreadsheet error {bad}.")
        found.append(Row(line, fields, delimiter))
    return found


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and str(value).strip()}
