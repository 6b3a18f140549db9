"""Reading a stream of tasks."""

import hashlib
import json
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, JsonValue, ValidationError

from coevo_plugins.engine.writes import feedback
from coevo_plugins.files import rated_rows
from coevo_plugins.files.columns import COLUMNS, LAST_RESORT
from coevo_plugins.files.decimals import with_point
from coevo_plugins.files.header import Columns, StreamError
from coevo_plugins.files.rows import Reading, Row, read_rows
from coevo_plugins.records.answers import as_text, is_prose, normalise
from coevo_plugins.records.base import Record, explain
from coevo_plugins.records.decoding import FileWarning
from coevo_plugins.records.errors import FeedbackError
from coevo_plugins.records.task import Task
from coevo_plugins.records.trace import Tool, ToolCall
from coevo_plugins.streams import tools

_MOST_LABELS = 20


class Item(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    text: str
    expected: JsonValue = None
    tests: str | None = None
    test_setup: str | None = None
    entry_point: str | None = None
    """The name of the function that the tests check."""
    type: str | None = None
    instructions: str | None = None
    id: str | None = None
    tools: tuple[Tool, ...] | None = None
    expected_calls: tuple[ToolCall, ...] | None = None
    comment: str | None = None
    """What a reviewer would say of a wrong answer."""
    labels: tuple[str, ...] = ()
    """The right answers in its whole file, if they are a few short ones."""
    line: int
    key: str = ""
    """Recognises the task in a later run, wherever it has moved in the file."""

    def task(self) -> Task:
        """All that an agent may see before it answers."""
        own = {"type": self.type, "instructions": self.instructions, "key": self.key or None, "tools": self.tools}
        return Task.model_validate({"text": self.text} | {name: one for name, one in own.items() if one is not None})

    def as_row(self) -> dict[str, Any]:
        """As a line of a JSONL task file."""
        row = self.model_dump(mode="json", exclude={"labels", "line", "key"}, exclude_none=True)
        return row | ({"tools": [tool.as_openai() for tool in self.tools]} if self.tools else {})


def read_stream(path: Path, reading: Reading | None = None, *, numbers: bool = False) -> list[Item]:
    """Every task in the file, so that a bad line is found before any model is called.

    With `numbers`, the right answers are numbers, and may have decimal commas.
    """
    reading = reading or Reading()
    rows = read_rows(path, Columns(COLUMNS, ["text"], reading.columns, LAST_RESORT), reading)
    said = [row for row in rows if rated_rows.is_said(row)]
    if bad := rated_rows.rated_bad([(f"{path}, line {row.line}", row) for row in said], reading) if said else {}:
        warnings.warn(f"{path}: {rated_rows.skipped(bad, len(rows))}", FileWarning, stacklevel=2)
        gone = {id(said[at]) for at in bad}
        rows = [row for row in rows if id(row) not in gone]
    if not rows:
        raise StreamError(f"{path} has no tasks.")
    answers = with_point(path, rows, "expected") if numbers else {}
    if "tools" not in reading.columns and not any(
        "expected_calls" in row.fields or _defines_tools(row) for row in rows
    ):
        for row in rows:  # a column of that name may be about something else
            row.fields.pop("tools", None)
    labels = _labels([row.fields.get("expected") for row in rows])
    seen: Counter[str] = Counter()
    types: dict[str, str] = {}
    items = []
    for at, row in enumerate(rows):
        item = _item(path, row)
        asked = [item.id, item.text, item.instructions, *(tool.name for tool in item.tools or ())]
        digest = hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:20]
        seen[digest] += 1
        # "Billing" and "billing." are one type, spelt as it first was.
        type = item.type and types.setdefault(
            unicodedata.normalize("NFKC", item.type).casefold().rstrip("."), item.type
        )
        own = {"key": f"stream:{digest}:{seen[digest]}", "type": type, "expected": answers.get(at, item.expected)}
        items.append(item.model_copy(update=own | {"labels": labels}))
    return items


def _labels(rights: list[JsonValue]) -> tuple[str, ...]:
    found = {normalise(one) for one in rights if isinstance(one, str | int) and not is_prose(one)}
    return tuple(sorted(found)) if len(found) <= _MOST_LABELS else ()


def _defines_tools(row: Row) -> bool:
    return '"name"' in as_text([row.fields.get("tools")]).replace("\\", "")


def _item(path: Path, row: Row) -> Item:
    if "text" not in row.fields:
        raise StreamError(f"{path}, line {row.line}: the task's text is empty.")
    readers: dict[str, Callable[[Any], Any]] = {"tools": tools.read_tools, "expected_calls": tools.read_calls}
    readers["text"] = lambda value: as_text(value) if isinstance(value, dict) else _trimmed(value)
    readers["comment"] = lambda value: _trimmed(as_text(value))
    readers |= dict.fromkeys(("tests", "test_setup"), _code)
    try:
        fields = {name: readers.get(name, _trimmed)(value) for name, value in row.fields.items()}
        item = Item.model_validate({**fields, "line": row.line})
        item.task()
        if item.expected_calls and item.tools is not None:
            tools.check_offered(item.expected_calls, item.tools)
        if item.expected_calls or item.comment:
            feedback.parse(0, item.expected, item.comment, expected_calls=item.expected_calls)  # for its size limit
    except ValidationError as error:
        raise StreamError(f"{path}, line {row.line}: {explain(error)}.") from None
    except (StreamError, FeedbackError) as error:
        raise StreamError(f"{path}, line {row.line}: {error}") from None
    return item


def _code(value: JsonValue) -> JsonValue:
    return "\n".join(map(as_text, value)) if isinstance(value, list) else _trimmed(value)


def _trimmed(value: JsonValue) -> JsonValue:
    """Text of several lines may be code, whose spacing counts."""
    return value.replace("\u00a0", " ").strip() if isinstance(value, str) and "\n" not in value else value
