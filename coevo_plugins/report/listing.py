"""Insights as rows of text, and as Markdown or CSV."""

import csv
import io
import os
import re
from pathlib import Path

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.files.writing import write_file
from coevo_plugins.records.checks import marked
from coevo_plugins.records.describing import evidence_of, source_of
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import Insight

_HEAD = ("id", "kind", "status", "type", "scope", "text", "answer", "holders", "origin", "evidence")


def row(insight: Insight) -> dict[str, str]:
    cells = (
        insight.id,
        insight.kind,
        insight.status + ", pinned" * insight.pinned,
        insight.type or "",
        insight.scope or "",
        insight.task,
        marked(insight.check) + insight.answer,
        ", ".join(insight.holders),
        source_of(insight),
        evidence_of(insight),
    )
    return dict(zip(_HEAD, cells, strict=True))


def write_insights(evolution: Evolution, path: str | os.PathLike[str]) -> None:
    """Write the lessons, comments and examples that are in use or waiting for approval to a file.

    Args:
        evolution: The engine whose store is read.
        path: The file to write. Its suffix, `.md` or `.csv`, sets the format.

    Raises:
        SetupError: The suffix is neither of those, or the file can't be written.
    """
    found = [*evolution.insights(), *evolution.insights(status="pending")]
    rows = [row(one) for kind in ("lesson", "comment", "example") for one in found if one.kind == kind]
    if (render := {".md": _markdown, ".csv": _csv}.get(Path(path).suffix.lower())) is None:
        raise SetupError(
            f"Can't tell what to write to {path}. Insights go to .md or .csv, and the whole store to .json. "
            "For a trainer's JSONL, add --trajectories."
        )
    write_file(path, render(rows), evolution.store)


def _markdown(rows: list[dict[str, str]]) -> str:
    def cell(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$:@])", r"\\\1", " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split()))

    lines = (_HEAD, ["---"] * len(_HEAD), *([cell(text) for text in one.values()] for one in rows))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _csv(rows: list[dict[str, str]]) -> str:
    def cell(text: str) -> str:
        # A spreadsheet would run it as a formula.
        return f"'{text}" if re.match(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]", text) else text

    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_ALL).writerows([_HEAD, *([cell(text) for text in one.values()] for one in rows)])
    return "\ufeff" + out.getvalue()  # without the mark, Excel doesn't read UTF-8
