"""Turning answers into text, and telling whether two of them say the same."""

import json
import re
import unicodedata
from decimal import Decimal
from typing import Any

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

_SHORT_WORDS = 8
_SHORT_CHARS = 80
_ENDS = " .,;:!?\"'`*()[]\u2018\u2019\u201c\u201d\u3002"
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?")
_WHOLE = re.compile(r"\A(-?\d+)\.0+\Z")
_STATED = re.compile(r"\\boxed\{([^{}]+)\}|(?:####|\banswer(?: is)?:|\banswer is\b)\s*(.+)$", re.I | re.M)
_VERDICT = re.compile(r"[.!?:\n][\s*_\"]*(yes|no)[\s*_\".!]*\Z", re.I)


def as_json(value: Any) -> JsonValue:
    """Convert any value to JSON data. Anything that JSON can't represent becomes its `str`."""
    try:
        data: JsonValue = to_jsonable_python(value, fallback=_unknown, inf_nan_mode="strings")
    except ValueError:
        return str(value)
    return data


def _unknown(value: Any) -> Any:
    """Arrays and their scalars, such as NumPy's, can list themselves."""
    return value.tolist() if callable(getattr(value, "tolist", None)) else str(value)


def as_text(value: JsonValue) -> str:
    """Convert an input or an answer to text. A dict with one field gives that field's value, and None gives ""."""
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=False)


def normalise(value: JsonValue) -> str:
    """Ignore case, spacing, `_` against a space, and punctuation at the ends."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, dict):
        return json.dumps({name: normalise(part) for name, part in value.items()}, sort_keys=True)
    if isinstance(value, list):
        return json.dumps([normalise(part) for part in value], ensure_ascii=False)
    text = " ".join(unicodedata.normalize("NFKC", as_text(value)).casefold().replace("_", " ").split())
    bare = _WHOLE.sub(r"\1", text.strip(_ENDS))
    # The point of ".5" is not punctuation.
    return f"0.{bare}" if bare[:1].isdigit() and text.startswith(f".{bare}") else bare or text


def is_prose(value: JsonValue) -> bool:
    return isinstance(value, str) and (len(value.split()) > _SHORT_WORDS or len(value.strip()) > _SHORT_CHARS)


def last_number(text: str) -> Decimal | None:
    numbers = _NUMBER.findall(text)
    return Decimal(numbers[-1].replace(",", "")) if numbers else None


def answer_key(answer: JsonValue) -> str | None:
    """Return a key that is equal for answers that agree, for voting and comparison.

    Returns:
        The normalised short answer, or the final result that a longer one states. None for other prose, because its
            wording doesn't show whether two answers agree.
    """
    if isinstance(answer, dict):
        keys = {name: key for name, value in answer.items() if (key := answer_key(value)) is not None}
        return json.dumps(keys, sort_keys=True) if len(keys) > 1 else next(iter(keys.values()), None)
    if isinstance(answer, str) and (verdict := _VERDICT.search(answer[-_SHORT_CHARS:])):
        return verdict[1].casefold()
    if not is_prose(answer):
        return normalise(answer) or None
    text = str(answer)
    if (stated := _STATED.findall(text)) and not is_prose(final := "".join(stated[-1])):
        return normalise(final)
    # Worked sums end on their result.
    if "=" in text and (number := last_number(text.strip().splitlines()[-1])) is not None:
        return f"{number.normalize():f}"
    return None


def compare(answer: JsonValue, expected: JsonValue) -> float | None:
    """The default scorer: short answers match or don't, fields count equally, and prose has no score."""
    if isinstance(expected, dict):
        given = answer if isinstance(answer, dict) else _fields_of(answer, expected)
        scores = [compare(given.get(name), value) for name, value in expected.items()]
        known = [score for score in scores if score is not None]
        return sum(known) / len(known) if known else None
    if isinstance(answer, dict) and answer:
        answer = list(answer.values())[-1]  # reasoning comes first, the answer last
    if normalise(answer) == normalise(expected):
        return 1.0
    return None if is_prose(expected) else float(answer_key(answer) == normalise(expected))


def _fields_of(answer: JsonValue, expected: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        parsed = json.loads(as_text(answer))
    except ValueError:
        parsed = None
    if isinstance(parsed, dict):
        return parsed
    return dict.fromkeys(expected, answer) if len(expected) == 1 else {}
