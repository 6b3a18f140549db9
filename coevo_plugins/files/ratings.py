"""Reading ratings, and finding the rows of an export whose answers were rated bad."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from coevo_plugins.files.header import is_filled, parsed, tidy

_GOOD = ("true", "yes", "y", "up", "thumbsup", "👍", "good", "like", "positive", "pass", "passed", "correct")
_BAD = ("false", "no", "n", "down", "thumbsdown", "👎", "bad", "dislike", "negative", "fail", "failed", "incorrect")
VERDICTS = dict.fromkeys(_GOOD, 1.0) | dict.fromkeys(_BAD, 0.0)

# Columns are known by a word in their names. The first kind hold nothing but ratings.
_RATINGS = {"score", "scores", "rating", "ratings", "reward", "thumb", "thumbs", "stars", "csat"}
_GRADES = _RATINGS | {"feedback", "grade", "quality", "correctness", "accuracy", "helpfulness"}
_YES_IS_GOOD = {
    "correct",
    "helpful",
    "liked",
    "upvoted",
    "upvote",
    "good",
    "accepted",
    "approved",
    "passed",
    "success",
    "valid",
}
_MAYBE = _GRADES | _YES_IS_GOOD | {"label", "vote", "tag", "verdict", "result", "status"}
_YES_IS_BAD = {
    "down",
    "thumbsdown",
    "downvotes",
    "downvoted",
    "disliked",
    "bad",
    "wrong",
    "incorrect",
    "rejected",
    "flagged",
}
_HIGH_MAY_BE_BAD = {"toxicity", "toxic", "hallucination", "harm", "harmfulness", "risk", "bias", "error", "loss"}
_SUCCESS = 0.8  # as for an answer that was served


class UnknownScale(ValueError):
    def __init__(self, row: int, column: str, value: Any) -> None:
        self.row = row
        super().__init__(
            f"the column {column!r} holds {value!r:.40}, so which ratings are good can't be known. Write them from "
            "0 (bad) to 1 (good), as 4/5 or as yes and no. If it isn't a rating of the answer, remove it"
        )


def read_score(given: Any) -> float | None:
    """A number from 0 to 1, a percentage, a fraction or one of `VERDICTS`. None for anything else."""
    text = re.sub(r"[\s_\ufe0f\U0001f3fb-\U0001f3ff]", "", str(given).casefold()).rstrip(".")
    if (word := text.replace("-", "")) in VERDICTS:
        return VERDICTS[word]
    number, _, out_of = text.replace("%", "/100").replace(",", ".").partition("/")  # at most 1, so no thousands
    try:
        score = float(number) / float(out_of or 1)
    except (ValueError, ZeroDivisionError):
        return None
    return score if 0 <= score <= 1 else None


def is_rating(column: str) -> bool:
    """Whether a column's name says that it holds ratings."""
    return not _RATINGS.isdisjoint(_words(column))


def may_be_reversed(name: str) -> bool:
    """Whether a score's name says that a high one may be bad."""
    return not (_YES_IS_BAD | _HIGH_MAY_BE_BAD).isdisjoint(_words(name))


def rated_bad(rows: Sequence[Mapping[str, Any]], answers: Sequence[str], said: Sequence[bool]) -> dict[int, str]:
    """By a row's place, a column that rates its answer bad.

    `rows` have the columns that no field has taken, and `said` tells which answers are only a model's word.
    """
    columns: dict[str, dict[int, Any]] = {}
    for at, row in enumerate(rows):
        cells = dict(_cells(row))
        for name, value in cells.items():
            columns.setdefault(name, {})[at] = value
        remarks = [name for name in cells if "feedback" in _words(name)]
        if said[at] and remarks and all(_score(value) is None for name, value in cells.items() if _may_rate(name)):
            raise UnknownScale(at, remarks[0], cells[remarks[0]])
    return {at: name for name, cells in columns.items() for at in _bad_in(name, cells, answers)}


def _cells(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Tracing tools nest their ratings, as in {"feedback": [{"key": "helpful", "score": 0}]}."""
    value = parsed(value)
    if isinstance(value, Mapping) and value.keys() >= {"n", "avg"}:  # LangSmith's feedback_stats
        yield from _cells(list(value.get("values") or ()) if value["avg"] is None else value["avg"], f"{path}.score")
    elif isinstance(value, Mapping | list | tuple):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _cells(inner, f"{path}.{name}" if path else str(name))
    elif is_filled(value):
        yield path, value


def _bad_in(column: str, cells: Mapping[int, Any], answers: Sequence[str]) -> list[int]:
    last = _last_word(column)
    if last in _YES_IS_BAD:
        return [at for at, value in cells.items() if read_score(value) or (last != "rejected" and _number(value))]
    if not _may_rate(column) or (not is_rating(column) and _names_the_answer(cells, answers)):
        return []
    scores = {at: _score(value) for at, value in cells.items()}
    for at, value in cells.items():
        numeric = _number(value) is not None
        if not _HIGH_MAY_BE_BAD.isdisjoint(_words(column)) and scores[at] is not None:
            raise UnknownScale(at, column, value)
        # Text in such a column as "feedback" is a remark. One star is not a score of 1.
        if (scores[at] is None and last in (_GRADES if numeric else _RATINGS)) or (numeric and last == "stars"):
            raise UnknownScale(at, column, value)
    return [at for at, score in scores.items() if score is not None and score < _SUCCESS]


def _may_rate(column: str) -> bool:
    return is_rating(column) or _last_word(column) in _MAYBE | _YES_IS_BAD


def _last_word(column: str) -> str:
    """Of those that say what the column is about."""
    words = [word for word in _words(column) if word not in ("value", "type") and not word.isdigit()]
    return words[-1] if words else ""


def _score(value: Any) -> float | None:
    return 0.0 if _number(value) == -1 else read_score(value)


def _names_the_answer(cells: Mapping[int, Any], answers: Sequence[str]) -> bool:
    """As a class's number does, beside its name: the two go together, one to one, and they recur."""
    pairs = {(str(value), answers[at]) for at, value in cells.items()}
    return 1 < len(pairs) == len(dict(pairs)) == len({answer for _, answer in pairs}) <= len(cells) / 2


def _number(value: Any) -> float | None:
    try:
        return float(str(value).replace(",", "."))
    except ValueError:
        return None


def _words(column: str) -> list[str]:
    return tidy(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column)).split("_")
