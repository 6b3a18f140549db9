"""Insights as rows of text, and as Markdown or CSV."""

import csv
import io
import os
import re
from pathlib import Path

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.oversight.api import write_file
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import PERSON, Insight

_HEAD = ("id", "kind", "status", "type", "scope", "text", "answer", "holders", "origin", "evidence")


def row(insight: Insight) -> dict[str, str]:
    origin, evidence = insight.origin, insight.evidence
    withheld = [score for _, _, shown, score in evidence.trial if not shown]
    shown = evidence.shown and f"{evidence.total:.4g} of {evidence.shown} right with it"
    figures = f"{shown}, {sum(withheld):.4g} of {len(withheld)} without" if shown and withheld else shown
    judged = evidence.judged_shown and f"judges gave {evidence.judged_total:.4g} of {evidence.judged_shown} with it"
    maker = origin.plugin if origin.plugin == PERSON else f"the plugin {origin.plugin}"
    source = (
        f"by {maker}",
        origin.profile and f"from {origin.profile}",
        origin.number and f"at episode {origin.number}",
        origin.judge and f"scored by {origin.judge}, not by real feedback",
    )
    cells = (
        insight.id,
        insight.kind,
        insight.status + ", pinned" * insight.pinned,
        insight.type or "",
        insight.scope or "",
        insight.task,
        insight.answer,
        ", ".join(insight.holders),
        " ".join(part for part in source if part),
        "; ".join(part for part in (figures, judged, evidence.vetting, evidence.verdict) if part),
    )
    return dict(zip(_HEAD, cells, strict=True))


def write_insights(evolution: Evolution, path: str | os.PathLike[str]) -> None:
    """Write the lessons and examples that are in use or waiting for approval to a file.

    Args:
        evolution: The engine whose store is read.
        path: The file to write. Its suffix, `.md` or `.csv`, sets the format.

    Raises:
        SetupError: The suffix is neither of those, or the file can't be written.
    """
    found = [*evolution.insights(), *evolution.insights(status="pending")]
    rows = [row(one) for kind in ("lesson", "example") for one in found if one.kind == kind]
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
