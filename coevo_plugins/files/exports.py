"""Rows that other tools export in a shape of their own, as plain rows. Each raises `ValueError` rather than guess."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import JsonValue

from coevo_plugins.files.columns import COLUMNS, SAID

Row = dict[str, Any]

UNLABELLED = "(unlabelled)"
"""A key of a row that its tool has no answer for yet."""
_SCHEMA_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": None}  # BFCL's, and JSON Schema's


def plain(row: Row) -> Row:
    """The row's own fields stay, so that `--column` can still name them."""
    for recognises, read in _FORMATS:
        if recognises(row):
            return row | read(row)
    return row


def _label_studio(row: Row) -> Row:
    """https://labelstud.io/guide/export: a model's `predictions` are no labels."""
    done = [one for one in row["annotations"] if one.get("result") and not one.get("was_cancelled")]
    done = [one for one in done if one.get("ground_truth")] or done
    labels = {json.dumps(own, sort_keys=True): own for own in (_labels(one["result"]) for one in done)}
    if len(labels) > 1:
        raise ValueError("its annotators disagree. Mark one annotation as ground truth, or delete the others")
    found = next(iter(labels.values()), {})
    data = {name: value for name, value in row["data"].items() if name not in row}
    ratings = {f"{name} rating": found.pop(name)["rating"] for name in [*found] if isinstance(found[name], dict)}
    if data.keys() & set(SAID):  # a choice then judges the reply, and only typed text can replace it
        typed = {one.get("from_name", "label") for own in done for one in own["result"] if "text" in one["value"]}
        ratings |= {f"{name} rating": found.pop(name) for name in found.keys() - typed}
    asked = [f"{name}: {value}" for name, value in data.items() if name in ("text", "context", *COLUMNS["text"])]
    if len(data) == 1 or len(asked) > 1:
        data["text"] = "\n\n".join(asked) if len(asked) > 1 else next(iter(data.values()))
    if not found:
        return data | ratings | {UNLABELLED: not ratings}
    # A label that was imported with the task is what the annotator reviewed.
    return data | ratings | {"expected": next(iter(found.values())) if len(found) == 1 else found}


def _labels(results: list[Row]) -> Row:
    """By the name of the control that gave each."""
    found: Row = {}
    for result in results:
        value, name = result.get("value") or {}, result.get("from_name", "label")
        kind = next((one for one in ("choices", "taxonomy", "text", "number", "rating") if one in value), None)
        if kind is None or "start" in value or "x" in value:
            raise ValueError(f"its annotation {name!r} marks a span or a region, and is no answer to the whole task")
        parts = value[kind] if isinstance(value[kind], list) else [value[kind]]
        texts = [" / ".join(one) if isinstance(one, list) else str(one) for one in parts]
        found[name] = value if kind == "rating" else "\n".join(texts) if kind == "text" else ", ".join(sorted(texts))
    return found


def _big_bench(row: Row) -> Row:
    """https://github.com/google/BIG-bench/blob/main/docs/doc.md: sorted, since the right choice is often first."""
    scores = row["target_scores"]
    if not scores or (len(scores) > 1 and len(set(scores.values())) == 1):
        raise ValueError("its target_scores mark no choice as better than the others")
    best = [choice for choice, score in scores.items() if score == max(scores.values())]
    choices = "".join(f"\n  choice: {choice}" for choice in sorted(scores)) * row.get("append_choices_to_input", True)
    return {"input": f"{row['input']}{choices}", "target": best[0] if len(best) == 1 else best, "target_scores": None}


def _bfcl(row: Row) -> Row:
    """https://gorilla.cs.berkeley.edu/leaderboard.html: each argument has a list of the values that are accepted."""
    found: Row = {"function": _standard(row["function"])}
    if isinstance(truth := row.get("ground_truth"), list):
        if not all(isinstance(one, dict) for one in truth):
            raise ValueError("its ground_truth is code or several turns, and only one turn's calls can be read")
        found["expected_calls"] = [
            {"name": name, "arguments": _first(own)} for one in truth for name, own in one.items()
        ]
    return found


def _first(accepted: Row) -> Row:
    """An argument that may be "" may be left out, and is."""
    chosen = {name: own[0] for name, own in accepted.items() if isinstance(own, list) and own and "" not in own}
    return {name: _first(one) if isinstance(one, dict) else one for name, one in chosen.items()}


def _standard(schema: JsonValue) -> JsonValue:
    if isinstance(schema, list):
        return [_standard(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    own = {"type": _SCHEMA_TYPES[kind]} if isinstance(kind, str) and kind in _SCHEMA_TYPES else {}
    return {name: _standard(one) for name, one in (schema | own).items() if one is not None}


_FORMATS: list[tuple[Callable[[Row], bool], Callable[[Row], Row]]] = [
    (lambda row: isinstance(row.get("annotations"), list) and isinstance(row.get("data"), dict), _label_studio),
    (lambda row: isinstance(row.get("target_scores"), dict) and "input" in row and "target" not in row, _big_bench),
    (lambda row: isinstance(row.get("function"), list | dict) and "question" in row, _bfcl),
]
