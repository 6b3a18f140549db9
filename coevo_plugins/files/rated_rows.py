"""Finding the rows of a file whose answers must not be taken as right, since they were rated bad."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from coevo_plugins.files import ratings
from coevo_plugins.files.columns import SAID
from coevo_plugins.files.header import StreamError, tidy
from coevo_plugins.files.rows import Reading, Row
from coevo_plugins.files.shapes import only
from coevo_plugins.records.answers import as_json, as_text


def rated_bad(found: Sequence[tuple[str, Row]], reading: Reading) -> dict[int, str]:
    """By a row's place, the column that rates it bad."""
    rows = [row for _, row in found]
    answers = [as_text(cell(row.fields.get("expected"))) for row in rows]
    said = [_said(row) for row in rows]
    if "expected" not in reading.columns and _are_verdicts(answers) and not _are_verdicts(set().union(*said)):
        raise StreamError(
            f"{found[0][0]}: {answers[0]!r} could be the right answer, or a rating of the output beside it. Name the "
            "answer's column: --column expected=NAME, or columns= in Python. Nothing was loaded."
        )
    try:
        unchecked = [is_said(row) and "expected" not in reading.columns for row in rows]
        bad = ratings.rated_bad([row.unused for row in rows], answers, unchecked)
    except ratings.UnknownScale as error:
        raise StreamError(f"{found[error.row][0]}: {error}. Nothing was loaded.") from None
    corrected = {at for at in bad if said[at] and answers[at] not in ("", *said[at])}
    return {at: column for at, column in bad.items() if at not in corrected}


def _said(row: Row) -> set[str]:
    """What a model said, where the right answer has a column of its own. A rating is then about this."""
    names = [name for name in row.names if tidy(name) in SAID or _is_output(name)]
    return {as_text(cell(only(row.unused[name]))) for name in names} if row.unused.keys() >= set(names) else set()


def _are_verdicts(values: Collection[str]) -> bool:
    return 2 * sum(value == "-1" or ratings.read_score(value) in (0, 1) for value in values) >= len(values)


def cell(given: Any) -> Any:
    """Text of several lines may be code, whose spacing counts. NaN is how a data frame leaves a cell empty."""
    value = None if isinstance(given, float) and given != given else as_json(given)
    return value.strip() if isinstance(value, str) and "\n" not in value else value


def skipped(bad: Mapping[int, str], rows: int) -> str:
    why = " or ".join(map(repr, dict.fromkeys(bad.values())))
    return f"Skipped {len(bad):,} of {rows:,} rows, which are rated bad in the column {why}." if bad else ""


def is_said(row: Row) -> bool:
    """Whether its answer is what a model said, and not a label."""
    return row.replied or any((tidy(name) in SAID or _is_output(name)) and name not in row.unused for name in row.names)


def _is_output(column: str) -> bool:
    """LangSmith's `outputs`, whole or spread over columns."""
    return tidy(column).partition("_")[0] == "outputs"
