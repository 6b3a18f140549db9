"""Turning labelled history into examples, with no model call."""

import hashlib
import json
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue, ValidationError

from coevo_plugins.engine.oversight import undo
from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.engine.writes.targets import read_calls
from coevo_plugins.files import ratings
from coevo_plugins.files.columns import COLUMNS, LAST_RESORT, SAID
from coevo_plugins.files.header import Columns, Entry, StreamError, tidy
from coevo_plugins.files.rows import Reading, Row, read_rows
from coevo_plugins.files.shapes import as_task
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.base import explain
from coevo_plugins.records.changes import Event
from coevo_plugins.records.decoding import FileWarning
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import ANY, HISTORY, Insight, Origin
from coevo_plugins.records.limits import TEXT_CHARS
from coevo_plugins.records.task import Task
from coevo_plugins.store import embeddings, history, learned
from coevo_plugins.store.database import Transaction

FIELDS = {name: COLUMNS[name] for name in ("text", "expected", "expected_calls", "type")} | {"scope": ()}

Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any] | tuple[Any, Any]]


def read(rows: Rows, reading: Reading, scope: str | None, agents: Sequence[str]) -> list[Insight]:
    """Every row that wasn't rated bad, as an example. Of two with the same task, the later wins."""
    for field in reading.columns.keys() - FIELDS.keys():
        raise SetupError(f"columns= has {field!r}, which is not a field. {suggest(field, FIELDS)}")
    try:
        found = list(_rows(rows, reading))
    except StreamError as error:
        raise SetupError(str(error)) from None
    bad, examples = _rated_bad(found, reading), dict[str, Insight]()
    for at, (place, row) in enumerate(found):
        try:
            example = _example({"scope": scope} | row.fields, agents)
        except (ValueError, RecursionError) as error:
            if at in bad:
                continue
            cause = explain(error) if isinstance(error, ValidationError) else str(error).rstrip(".")
            raise SetupError(f"{place}: {cause}. Nothing was loaded.") from None
        if at not in bad:
            examples[example.id] = example
        elif examples.get(example.id, example).answer == example.answer:
            examples.pop(example.id, None)
    why = " or ".join(map(repr, dict.fromkeys(bad.values())))
    skipped = f"Skipped {len(bad):,} of {len(found):,} rows, which are rated bad in the column {why}." if bad else ""
    if not examples:
        raise SetupError(f"There are no rows to load. {skipped}".strip())
    if skipped:
        warnings.warn(skipped, FileWarning, stacklevel=3)
    return list(examples.values())


def _rows(rows: Rows, reading: Reading) -> Iterator[tuple[str, Row]]:
    columns = Columns(FIELDS, ["text"], reading.columns, LAST_RESORT)
    if isinstance(rows, str | os.PathLike):
        listed = read_rows(Path(rows), columns, reading, ratings.is_rating)
        yield from ((f"{rows}, line {row.line}", row) for row in listed)
        return
    for at, row in enumerate(rows):
        place = f"rows[{at}]"
        if isinstance(row, tuple | list) and len(row) == 2:
            yield place, Row(at, dict(zip(("text", "expected"), row, strict=True)))
        elif isinstance(row, Mapping):
            entry = Entry(place, at, tuple(map(str, row)), list(row.values()))
            try:
                yield (
                    place,
                    Row(at, as_task(columns.fields(entry), entry.names), None, columns.unused(entry), entry.names),
                )
            except ValueError as error:
                raise SetupError(f"{place}: {error}. Nothing was loaded.") from None
        else:
            raise SetupError(f"{place} is a {type(row).__name__}, and not a dict or a (text, expected) pair.")


def _rated_bad(found: Sequence[tuple[str, Row]], reading: Reading) -> dict[int, str]:
    """By a row's place, the column that rates it bad."""
    rows = [row for _, row in found]
    answers = [as_text(_value(row.fields.get("expected"))) for row in rows]
    said = [_said(row) for row in rows]
    if "expected" not in reading.columns and _are_verdicts(answers) and not _are_verdicts(set().union(*said)):
        raise SetupError(
            f"{found[0][0]}: {answers[0]!r} could be the right answer, or a rating of the output beside it. Name the "
            "answer's column: --column expected=NAME, or columns= in Python. Nothing was loaded."
        )
    try:
        bad = ratings.rated_bad([row.unused for row in rows], answers)
    except ratings.UnknownScale as error:
        raise SetupError(f"{found[error.row][0]}: {error}. Nothing was loaded.") from None
    corrected = {at for at in bad if said[at] and answers[at] not in ("", *said[at])}
    return {at: column for at, column in bad.items() if at not in corrected}


def _said(row: Row) -> set[str]:
    """What a model said, where the right answer has a column of its own. A rating is then about this."""
    names = [name for name in row.names if tidy(name) in SAID]
    return {as_text(_value(row.unused[name])) for name in names} if row.unused.keys() >= set(names) else set()


def _are_verdicts(values: Collection[str]) -> bool:
    return 2 * sum(value == "-1" or ratings.read_score(value) in (0, 1) for value in values) >= len(values)


def _example(fields: Mapping[str, Any], agents: Sequence[str]) -> Insight:
    given, answer = (_value(fields.get(name)) for name in ("text", "expected"))
    calls = fields.get("expected_calls")
    calls = read_calls(json.loads(calls) if isinstance(calls, str) else calls) or ()
    text = "\n".join(map(as_text, given.values())) if isinstance(given, dict) else as_text(given)
    if not text.strip():
        raise ValueError("it has no text")
    if not as_text(answer) and not calls:
        raise ValueError("it has neither an expected answer nor expected calls")
    if (size := len(text) + len(as_text(answer))) > TEXT_CHARS:
        raise ValueError(f"it has {size:,} characters, and the limit is {TEXT_CHARS:,}")
    tags = Task(text="", type=_value(fields.get("type")), scope=_value(fields["scope"]))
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


def _value(given: Any) -> Any:
    """Text of several lines may be code, whose spacing counts. NaN is how a data frame leaves a cell empty."""
    value = None if isinstance(given, float) and given != given else as_json(given)
    return value.strip() if isinstance(value, str) and "\n" not in value else value


def news(tx: Transaction, examples: Sequence[Insight]) -> list[Insight]:
    """Those that aren't stored, or have a new answer. One that was retired or edited since stays as it is."""
    known = [agent.name for agent in learned.every(tx, learned.Agent)]
    for name in set(examples[0].holders) - {ANY, *known}:
        raise SetupError(f"There is no agent {name!r}. {suggest(name, known)}")
    stored = learned.insights_among(tx, [one.id for one in examples])

    def is_new(one: Insight, old: Insight | None) -> bool:
        return old is None or old.status == "withdrawn" or (old.answer != one.answer and not old.protected)

    return [one for one in examples if is_new(one, stored.get(one.id))]


def add(tx: Transaction, examples: Sequence[Insight], vectors: Mapping[str, bytes], embedder: str) -> Event:
    """All of them or none, after a checkpoint that undoes it."""
    fresh = news(tx, examples)
    data: dict[str, JsonValue] = {"added": len(fresh), "known": len(examples) - len(fresh)}
    data["undo"] = undo.checkpoint_before(tx, "teach") if fresh else None
    for one in fresh:
        learned.put(tx, one)
    embeddings.put(tx, embedder, {one.id: vectors[one.id] for one in fresh if one.id in vectors})
    return history.add_event(tx, Event(kind="examples_loaded", reason=f"a person loaded {HISTORY}", data=data))
