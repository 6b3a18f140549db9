"""An xlsx workbook's cells, as the text that a person sees in them."""

import io
import re
import warnings
from datetime import datetime, time, timedelta
from typing import Any

_ESCAPE = re.compile("_x(00[01][0-9A-F])_")
ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"}


def read(raw: bytes) -> dict[str, list[tuple[int, list[str]]]]:
    """The visible sheets by name, each row with its number."""
    import openpyxl

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which don't matter here
        book = openpyxl.load_workbook(io.BytesIO(raw), data_only=True)
    found = {}
    for sheet in book.worksheets:
        rows = {row[0].row or 0: [_text(cell) for cell in row] for row in sheet.iter_rows()}
        for merged in sheet.merged_cells.ranges:
            # A value that is merged down a column stands for each of those rows.
            for number in range(merged.min_row + 1, merged.max_row + 1):
                rows[number][merged.min_col - 1] = rows[merged.min_row][merged.min_col - 1]
        if sheet.sheet_state == "visible":
            found[sheet.title] = list(rows.items())
    return found


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return (
            "" if value is None else _ESCAPE.sub(lambda code: chr(int(code[1], 16)), str(value)).replace("\r\n", "\n")
        )
    mask = cell.number_format.replace("\\", "")
    if re.fullmatch(r"[0() -]*0", mask) and value == int(value) >= 0:  # 7 shown as 007, or a postcode
        digits = str(int(value)).zfill(mask.count("0"))
        left = iter(digits)
        return re.sub("0", lambda _: next(left), mask) if len(digits) == mask.count("0") else digits
    if shown := re.fullmatch(r"(?:#,##)?0(?:\.(0+))?(%?)", cell.number_format):
        number = value * 100 if shown[2] else value
        if abs(float(text := f"{number:.{len(shown[1] or '')}f}") - number) < 1e-9:  # never rounded
            return text + shown[2]
    return str(value) if isinstance(value, int) else f"{value:.15g}"
