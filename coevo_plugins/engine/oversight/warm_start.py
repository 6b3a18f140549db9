"""Turning labelled history into examples, with no model call."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue, ValidationError

from coevo_plugins.engine.oversight import undo
from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.engine.writes.targets import read_calls
from coevo_plugins.files import rated_rows
from coevo_plugins.files.columns import COLUMNS, LAST_RESORT
from coevo_plugins.files.header import Columns, Entry, StreamError, tidy
from coevo_plugins.files.objects import plain_row
from coevo_plugins.files.rated_rows import cell
from coevo_plugins.files.rows import Reading, Row, read_rows, rows_of
from coevo_plugins.memory.embedder import Embedder
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import explain
from coevo_plugins.records.changes import Event
from coevo_plugins.records.decoding import FileWarning
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import ANY, HISTORY, PERSON, Insight, Origin
from coevo_plugins.records.limits import TEXT_CHARS
from coevo_plugins.records.task import Task
from coevo_plugins.store import embeddings, history, learned
from coevo_plugins.store.database import Transaction

FIELDS = {name: COLUMNS[name] for name in ("text", "expected", "expected_calls", "type")}
FIELDS |= {"scope": (), "instructions": ("instruction",)}

_EMBEDDED_AT_ONCE = 256  # between batches, tasks get the embedder

Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any] | tuple[Any, Any]]


def read(rows: Rows, reading: Reading, scope: str | None, agents: Sequence[str]) -> list[Insight]:
    """Every row that wasn't rated bad, as an example. Of two with the same task, the later wins."""
    found, bad = labelled(rows, reading, FIELDS)
    examples = dict[str, Insight]()
    fields = _as_taught([row for _, row in found], from_file=isinstance(rows, str | os.PathLike))
    for at, (place, _) in enumerate(found):
        try:
            example = _example({"scope": scope} | fields[at], agents)
        except (ValueError, RecursionError) as error:
            if at in bad:
                continue
            cause = explain(error) if isinstance(error, ValidationError) else str(error).rstrip(".")
            raise SetupError(f"{place}: {cause}. Nothing was loaded.") from None
        if at not in bad:
            examples[example.id] = example
        elif examples.get(example.id, example).answer == example.answer:
            examples.pop(example.id, None)
    skipped = rated_rows.skipped(bad, len(found))
    if not examples:
        raise SetupError(f"There are no rows to load. {skipped}".strip())
    if skipped:
        warnings.warn(skipped, FileWarning, stacklevel=3)
    return list(examples.values())


def labelled(
    rows: Rows, reading: Reading, fields: Mapping[str, Sequence[str]]
) -> tuple[list[tuple[str, Row]], dict[int, str]]:
    """Each row with its place, and by their positions, the columns that rate some of them bad."""
    for field in reading.columns.keys() - fields.keys():
        raise SetupError(f"columns= has {field!r}, which is not a field. {suggest(field, fields)}")
    try:
        found = list(_rows(rows, reading, Columns(fields, ["text"], reading.columns, LAST_RESORT)))
        return found, rated_rows.rated_bad(found, reading) if found else {}
    except StreamError as error:
        raise SetupError(str(error)) from None


def _rows(rows: Rows, reading: Reading, columns: Columns) -> Iterator[tuple[str, Row]]:
    if isinstance(rows, str | os.PathLike):
        listed = read_rows(Path(rows), columns, reading, answered=True)
        yield from ((f"{rows}, line {row.line}", row) for row in listed)
        return
    for at, row in enumerate(rows):
        place = f"rows[{at}]"
        if isinstance(row, tuple | list) and len(row) == 2:
            yield place, Row(at, dict(zip(("text", "expected"), row, strict=True)))
        elif isinstance(row, Mapping):
            own = plain_row({str(name): value for name, value in row.items()}, place)
            try:
                entry = Entry(place, at, tuple(own), list(own.values()))
                yield from ((place, one) for one in rows_of(entry, columns, answered=True))
            except ValueError as error:
                raise SetupError(f"{place}: {error}. Nothing was loaded.") from None
        else:
            raise SetupError(f"{place} is a {type(row).__name__}, and not a dict or a (text, expected) pair.")


def _as_taught(rows: Sequence[Row], *, from_file: bool) -> list[dict[str, Any]]:
    """An instruction that differs between rows is part of the task. A file's list of right answers gives its first."""
    found = [dict(row.fields) for row in rows]
    differ = len({as_text(one.get("instructions")) for one in found}) > 1
    lists = [right for one in found if isinstance(right := one.get("expected"), list)]
    # As for `coevo run`'s default scorer, a list of anything but texts is one answer.
    alternatives = from_file and all(isinstance(own, str) for right in lists for own in right)
    for row, one in zip(rows, found, strict=True):
        has_column = any(tidy(name) in ("instruction", "instructions") for name in row.names)
        if differ and has_column and "instructions" in one and isinstance(one.get("text"), str):
            one["text"] = f"{one['instructions']}\n\n{one['text']}"
        right = one.get("expected")
        if alternatives and isinstance(right, list) and right:
            one["expected"] = right[0]
    return found


def _example(fields: Mapping[str, Any], agents: Sequence[str]) -> Insight:
    given, answer = (cell(fields.get(name)) for name in ("text", "expected"))
    calls = fields.get("expected_calls")
    calls = read_calls(json.loads(calls) if isinstance(calls, str) else calls) or ()
    text = "\n".join(map(as_text, given.values())) if isinstance(given, dict) else as_text(given)
    if not text.strip():
        raise ValueError("it has no text")
    if not as_text(answer) and not calls:
        raise ValueError("it has neither an expected answer nor expected calls")
    if (size := len(text) + len(as_text(answer))) > TEXT_CHARS:
        raise ValueError(f"it has {size:,} characters, and the limit is {TEXT_CHARS:,}")
    tags = Task(text="", type=cell(fields.get("type")), scope=cell(fields["scope"]))
    identity = json.dumps([given, tags.type, tags.scope, sorted(agents)], sort_keys=True)
    return Insight(
        id="e" + hashlib.sha256(identity.encode()).hexdigest()[:15],  # so that loading it again finds it
        kind="example",
        text=text,
        type=tags.type,
        scope=tags.scope,
        holders=tuple(agents) or (ANY,),
        signature=ANY,
        input=given if isinstance(given, dict) else text,
        output=None if calls else answer,
        tool_calls=calls,
        origin=Origin(plugin=HISTORY),
    )


def news(tx: Transaction, examples: Sequence[Insight]) -> list[Insight]:
    """Those that aren't stored, or have a new answer. One that was retired or edited since stays as it is."""
    known = [agent.name for agent in learned.every(tx, learned.Agent)]
    for name in set(examples[0].holders) - {ANY, *known}:
        raise SetupError(f"There is no agent {name!r}. {suggest(name, known)}")
    stored = learned.insights_among(tx, [one.id for one in examples])

    def is_new(one: Insight, old: Insight | None) -> bool:
        return old is None or old.status == "withdrawn" or (old.answer != one.answer and not old.protected)

    return [one for one in examples if is_new(one, stored.get(one.id))]


def embed(
    examples: Sequence[Insight], embedder: Embedder, progress: Callable[[int, int], object] | None
) -> dict[str, bytes]:
    """Each example's vector as it is stored, by the example's id."""
    ordered = sorted(examples, key=lambda one: len(one.text))  # a batch is padded to its longest text
    vectors = {}
    for start in range(0, len(ordered), _EMBEDDED_AT_ONCE):
        batch = ordered[start : start + _EMBEDDED_AT_ONCE]
        for one, vector in zip(batch, embedder.embed([one.text for one in batch]), strict=True):
            vectors[one.id] = vector.astype("<f4").tobytes()
        if progress:
            progress(len(vectors), len(ordered))
    return vectors


def add(tx: Transaction, examples: Sequence[Insight], vectors: Mapping[str, bytes], embedder: str) -> Event:
    """All of them or none, after a checkpoint that undoes it."""
    fresh = news(tx, examples)
    data: dict[str, JsonValue] = {"added": len(fresh), "known": len(examples) - len(fresh)}
    data["undo"] = undo.checkpoint_before(tx, "teach") if fresh else None
    for one in fresh:
        learned.put(tx, one)
    embeddings.put(tx, embedder, {one.id: vectors[one.id] for one in fresh if one.id in vectors})
    return history.add_event(
        tx, Event(kind="examples_loaded", reason=f"a person loaded {HISTORY}", plugin=PERSON, data=data)
    )
