"""Turning answers into text, and telling whether two of them say the same."""

import json
import re
import unicodedata
from collections import deque
from decimal import Decimal
from math import ceil
from typing import Any

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from coevo_plugins.records.thinking import without_thinking

_SHORT_WORDS = 8
_SHORT_CHARS = 80
_LONGEST_NUMBER = 400
_ENDS = " .,;:!?\"'`*\u2018\u2019\u201c\u201d\u3002\u300c\u300d"
_NUMBER = re.compile(r"(?:(?<![A-Za-z\d)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![A-Za-z\d.])(?=\.\d))(?:\.\d+)?")
_WHOLE = re.compile(r"\A(-?\d+)\.0+\Z")
_BRACKETED = re.compile(r"\(([^][(),]*)\)|\[([^][(),]*)\]|(\w+)\)")  # as a choice is, and not an interval or a list
_AROUND_MARKS = re.compile(r" ?([][(){},]) ?")
_STATED = re.compile(
    r"(?:####|\banswer(?: is)?:|\banswer is\b|\u7b54\u6848(?:\u662f|\u4e3a|[:\uff1a]))[ \t]*+\n?(.+)", re.I
)
_DENIED = re.compile(r"(?:\bnot|n't|\bdoubt) (?:\w+ ){1,4}\Z", re.I)
_SUM = re.compile(rf"(?:[\d)] ?|\w )= ?[$\u20ac\u00a3]?({_NUMBER.pattern})")
_VERDICT = re.compile(r"[.!?:\n][\s*_\"]*(yes|no)[\s*_\".!]*\Z", re.I)
_IDEOGRAPHS = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
_UNSPACED_LETTERS = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")  # Thai, Lao, Burmese and Khmer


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


def word_count(text: str) -> int:
    """Return the number of words in a text. In a script without spaces, it is estimated from the characters."""
    if text.isascii():
        return len(text.split())
    rest, ideographs = _IDEOGRAPHS.subn(" ", text)
    rest, letters = _UNSPACED_LETTERS.subn(" ", rest)
    return sum(any(map(str.isalnum, word)) for word in rest.split()) + ceil(ideographs / 2 + letters / 5)


def is_prose(value: JsonValue) -> bool:
    return isinstance(value, str) and (len(value.strip()) > _SHORT_CHARS or word_count(value) > _SHORT_WORDS)


def unwrapped(text: str) -> str:
    """A reply without its thinking, and without a code fence that is around all of it."""
    text = without_thinking(text).strip()
    first, _, rest = text.partition("\n")
    fenced = first.startswith("```") and rest.endswith("```") and rest.count("```") == 1
    return rest[:-3].strip() if fenced else text


def normalise(value: JsonValue) -> str:
    """Ignore case, spacing, `_` against a space, punctuation at the ends, and the order of fields."""
    plain = _normalised(value)
    return plain if isinstance(plain, str) else json.dumps(plain, sort_keys=True, ensure_ascii=False)


def _normalised(value: JsonValue) -> JsonValue:
    """Still nested: text inside text would double its escapes at each level."""
    if isinstance(value, dict):
        return {name: _normalised(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_normalised(part) for part in value]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = " ".join(unicodedata.normalize("NFKC", as_text(value)).casefold().replace("_", " ").split())
    text = text.replace("\u2212", "-")
    bare = text.strip(_ENDS)
    if inner := _BRACKETED.fullmatch(bare):
        bare = inner[inner.lastindex or 0].strip(_ENDS) or bare
    bare = _WHOLE.sub(r"\1", _AROUND_MARKS.sub(r"\1", bare))
    # The point of ".5" is not punctuation.
    return f"0.{bare}" if bare[:1].isdigit() and text.startswith(f".{bare}") else bare or text


def as_number(text: str) -> Decimal | None:
    """The number that a text is, if it is one and nothing more."""
    return Decimal(text.replace(",", "")) if len(text) <= _LONGEST_NUMBER and _NUMBER.fullmatch(text) else None


def last_number(text: str) -> Decimal | None:
    numbers = _NUMBER.findall(text)
    return as_number(numbers[-1]) if numbers else None


def stated_result(text: str) -> str | None:
    """The final answer that a worked solution marks: in a box or in tags, or after #### or "the answer is"."""
    if (start := text.rfind("\\boxed{")) >= 0:
        start, depth = start + len("\\boxed{"), 1
        for at, mark in enumerate(text[start : start + _SHORT_CHARS + 1], start):
            if not (depth := depth + (mark == "{") - (mark == "}")):
                return text[start:at].strip() or None
    if "<answer>" in text:
        result = text.rpartition("<answer>")[2].partition("</answer>")[0]
    else:
        last = next(iter(deque(_STATED.finditer(text), maxlen=1)), None)
        result = last[1] if last and not _DENIED.search(text[max(0, last.start() - 30) : last.start()]) else ""
    return None if is_prose(result) else result.strip() or None


def answer_key(answer: JsonValue) -> str | None:
    """Return a key that is equal for answers that agree, for voting and comparison.

    Returns:
        The normalised short answer, or the final result that a longer one states. None for other prose, because its
            wording doesn't show whether two answers agree.
    """
    key = _key(answer)
    return key if isinstance(key, str | None) else json.dumps(key, sort_keys=True, ensure_ascii=False)


def _key(answer: JsonValue, field: bool = False) -> JsonValue:
    if isinstance(answer, dict):
        keys: dict[str, JsonValue]
        keys = {name: key for name, value in answer.items() if (key := _key(value, True)) is not None}
        # Inside a field, a key's name is part of the value.
        return keys if len(keys) > 1 or (field and (keys or not answer)) else next(iter(keys.values()), None)
    if not isinstance(answer, str):
        return None if answer is None else _normalised(answer)
    text = unwrapped(answer)
    if verdict := _VERDICT.search(text[-_SHORT_CHARS:]):
        return verdict[1].casefold()
    if (result := stated_result(text)) is not None:
        return normalise(result)
    if not is_prose(text):
        return normalise(text) or None
    # Worked sums end on one of their results.
    sums = _SUM.findall(" ".join(word for word in text.split() if "://" not in word and not re.search(r"[?&]\w", word)))
    number = last_number(text.splitlines()[-1]) if sums else None
    return f"{number.normalize():f}" if number is not None and number in map(as_number, sums) else None
