"""Entries from CSV, TSV and xlsx, as people really save them."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from coevo_plugins.files import sheets
from coevo_plugins.files.header import Columns, Entry, StreamError

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 30


def from_delimited(path: Path, text: str, columns: Columns) -> tuple[list[Entry], str]:
    """Also returns the delimiter."""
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

    def fit(delimiter: str) -> tuple[int, int]:
        """Where no name is known, the one that splits the first row best, so that the error lists the real columns."""
        first = [cells for _, cells in islice(split(delimiter, strict=False), _TITLE_ROWS)]
        known = max(map(columns.recognises, first))
        return known, 0 if known else len(first[0])

    delimiter = max(_DELIMITERS, key=fit)
    try:
        rows = list(split(delimiter, strict=True))
    except StreamError as error:
        # Padding after a closing quotation mark is harmless. Any other slip could swallow rows.
        if (unpadded := re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.M)) == text:
            raise error
        return from_delimited(path, unpadded, columns)
    return _table(str(path), rows, columns, delimiter), delimiter


def from_workbook(path: Path, raw: bytes, columns: Columns) -> list[Entry]:
    try:
        every = sheets.read(raw)
    except Exception as error:  # openpyxl has no one kind of error
        raise StreamError(f"{path} can't be read as an .xlsx workbook: {error}") from None
    fit = [name for name, rows in every.items() if any(columns.recognises(cells) for _, cells in rows[:_TITLE_ROWS])]
    if len(fit) > 1:
        raise StreamError(f"{path}: the sheets {' and '.join(fit)} could each be meant. Save one on its own.")
    name = (fit or list(every))[0]
    return _table(f"{path}, sheet {name}", every[name], columns, None)


def _table(source: str, rows: list[tuple[int, list[str]]], columns: Columns, delimiter: str | None) -> list[Entry]:
    if not (rows := [(line, cells) for line, cells in rows if any(cell.strip() for cell in cells)]):
        return []
    start = max(range(len(rows[:_TITLE_ROWS])), key=lambda at: columns.recognises(rows[at][1]))
    line, header = rows[start]
    if not columns.recognises(header):
        raise columns.missing(header, f"{source}, line {line}")
    place, names, found = f"{source}, line {line}", tuple(header), []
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
        entry = Entry(place, line, names, cells + [""] * (len(names) - len(cells)))
        if bad := next((cell for cell in columns.fields(entry).values() if cell in sheets.ERRORS), None):
            raise StreamError(f"{source}, line {line}: a cell holds the spreadsheet error {bad}.")
        found.append(entry)
    return found
