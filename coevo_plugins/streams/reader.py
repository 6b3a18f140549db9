"""Reading a stream of tasks."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from pydantic import ConfigDict, JsonValue, ValidationError

from coevo_plugins.records.base import Record, explain
from coevo_plugins.streams.files import Columns, Row, StreamError, read_rows
from coevo_plugins.streams.numbers import with_point

EXPECTED = ("answer", "label", "target", "expected_answer", "right_answer", "correct_answer", "expected_output", "gold")
COLUMNS = {
    "text": ("question", "input", "prompt", "task", "query"),
    "expected": EXPECTED,
    "tests": ("test",),
    "type": ("task_type",),
    "instructions": ("instruction", "system", "system_prompt"),
    "id": ("task_id",),
}


class Item(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    text: str
    expected: JsonValue = None
    tests: str | None = None
    type: str | None = None
    instructions: str | None = None
    id: str | None = None
    line: int
    key: str = ""
    """Recognises the task in a later run, wherever it has moved in the file."""


def read_stream(path: Path, columns: Mapping[str, str] | None = None, *, numbers: bool = False) -> list[Item]:
    """Every task in the file, so that a bad line is found before any model is called.

    With `numbers`, the right answers are numbers, and may have decimal commas.
    """
    rows = read_rows(path, Columns(COLUMNS, ["text"], columns or {}))
    if not rows:
        raise StreamError(f"{path} has no tasks.")
    answers = with_point(path, rows, "expected") if numbers else {}
    if len(rows) > 1 and str(rows[-1].fields.get("text")).strip(" :").casefold() in ("total", "grand total"):
        raise StreamError(f"{path}, line {rows[-1].line}: this looks like a row of totals. Delete it, or move it up.")
    seen: Counter[str] = Counter()
    types: dict[str, str] = {}
    items = []
    for at, row in enumerate(rows):
        item = _item(path, row)
        digest = hashlib.sha256(json.dumps([item.id, item.text, item.instructions]).encode()).hexdigest()[:20]
        seen[digest] += 1
        # "Billing" and "billing." are one type, spelt as it first was.
        type = item.type and types.setdefault(
            unicodedata.normalize("NFKC", item.type).casefold().rstrip("."), item.type
        )
        own = {"key": f"stream:{digest}:{seen[digest]}", "type": type, "expected": answers.get(at, item.expected)}
        items.append(item.model_copy(update=own))
    return items


def _item(path: Path, row: Row) -> Item:
    if "text" not in row.fields:
        raise StreamError(f"{path}, line {row.line}: the task's text is empty.")
    fields = {name: _trimmed(value) for name, value in row.fields.items()}
    try:
        return Item.model_validate({**fields, "line": row.line})
    except ValidationError as error:
        raise StreamError(f"{path}, line {row.line}: {explain(error)}.") from None


def _trimmed(value: JsonValue) -> JsonValue:
    """Text of several lines may be code, whose spacing counts."""
    return value.replace("\u00a0", " ").strip() if isinstance(value, str) and "\n" not in value else value
