"""A column of numbers that may be written with decimal commas."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from coevo_plugins.files.header import StreamError
from coevo_plugins.files.rows import Row

_GROUPS = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_NUMBER = re.compile(r"\d[\d.,]*\d")
_EXPONENT = re.compile(r"[-+]?\d+(?:[.,]\d+)?[eE][-+]?\d{1,3}")
_COMMA = re.compile(r"(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?")
_POINT = re.compile(r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?")


def with_point(path: Path, rows: Sequence[Row], field: str) -> dict[int, str]:
    """A column's values by row, with a decimal point. 1,234 is read as the rest of its column says it must be."""
    texts = {at: row.fields[field] for at, row in enumerate(rows) if isinstance(row.fields.get(field), str)}
    texts = {at: _GROUPS.sub("", text.strip()).replace("\u2212", "-") for at, text in texts.items()}
    plain = {at: f"{Decimal(text.replace(',', '.')):f}" for at, text in texts.items() if _EXPONENT.fullmatch(text)}
    numbers = {at: found[-1] for at, text in texts.items() if (found := _NUMBER.findall(text)) and at not in plain}
    comma = {at for at, number in numbers.items() if _COMMA.fullmatch(number)}
    point = {at for at, number in numbers.items() if _POINT.fullmatch(number)}
    unclear = sorted(at for at in comma & point if not numbers[at].isdigit())
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    if unclear and bool(comma - point) == bool(point - comma) and (comma - point or rows[0].delimiter == ";"):
        raise StreamError(
            f"{path}, line {rows[unclear[0]].line}: {numbers[unclear[0]]} could be a decimal or thousands. "
            "Write the numbers without thousands marks, or decimals with another number of places."
        )
    for at in comma if comma - point and not point - comma else comma - point:
        head, number, tail = texts[at].rpartition(numbers[at])
        texts[at] = head + number.replace(".", "").replace(",", ".") + tail
    return texts | plain
