"""Turning answers into text, and telling whether two of them say the same."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from math import ceil
from typing import Any

from pydantic import BaseModel, JsonValue, RootModel
from pydantic_core import to_jsonable_python

from coevo_plugins.records.thinking import without_thinking

_LABEL_CHARS = 40
_SHORT_WORDS = 8
_SHORT_CHARS = 80
_LONGEST_NUMBER = 400
_QUOTES = "\"'`\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb\u2039\u203a\u300c\u300d\u300e\u300f"
_ENDS = f" .,;:!?*\u00a1\u00bf\u060c\u061f\u0964\u3001\u3002{_QUOTES}"
_NUMBER = re.compile(r"(?:(?<![A-Za-z\d)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![A-Za-z\d.])(?=\.\d))(?:\.\d+)?")
_WHOLE = re.compile(r"\A(-?\d+)\.0+\Z")
_BRACKETED = re.compile(r"\(([^][(),]*)\)|\[([^][(),]*)\]|(\w+)\)")  # as a choice is, and not an interval or a list
_AROUND_MARKS = re.compile(r" ?([][(){},]) ?")
_HASHED = re.compile(r"####[ \t]*+\n?(.+)\Z")  # as GSM8K ends. Further up, it is a heading
_ANSWER_FIELD = re.compile(r'[{,]\s*"answer"\s*:\s*("(?:[^"\\]|\\.)*"|-?[\d.]+|true|false|\[.*\])\s*[,}]')
_FIELD = re.compile(r'[{,]\s*"\w+"\s*:\s*("(?:[^"\\]|\\.)*|\S)')
_LITERAL_CHARS, _LABEL_WORDS = 400, 3
_INSTANT = re.compile(r"(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d(?::[\d.]+)?(?:Z|[-+]\d\d:\d\d)")
_SUM = re.compile(rf"(?:[\d)] ?|\w )= ?[$\u20ac\u00a3]?({_NUMBER.pattern})")
_IDEOGRAPHS = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
_UNSPACED_LETTERS = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")  # Thai, Lao, Burmese and Khmer


def as_json(value: Any) -> JsonValue:
    """Convert any value to JSON data. Anything that JSON can't represent becomes its `str`."""
    try:
        data: JsonValue = to_jsonable_python(value, fallback=_unknown, inf_nan_mode="strings")
    except ValueError:
        return str(value)
    return _canonical(value, data)


def _canonical(value: Any, data: JsonValue) -> JsonValue:
    """JSON has no sets or decimals. These are written so that equal ones give equal data."""
    if isinstance(value, RootModel):
        return _canonical(value.root, data)
    if isinstance(value, Decimal) and value.is_finite() and data == str(value):
        return _exact(value)
    if isinstance(data, list) and isinstance(value, list | tuple | set | frozenset) and len(value) == len(data):
        parts = list(map(_canonical, value, data))
        return sorted(parts, key=_place) if isinstance(value, set | frozenset) else parts
    if isinstance(data, dict) and isinstance(value, dict) and len(value) == len(data):
        return dict(zip(data, map(_canonical, value.values(), data.values()), strict=True))
    if isinstance(data, dict) and (isinstance(value, BaseModel) or is_dataclass(value)):
        fields = type(value).model_fields if isinstance(value, BaseModel) else {}
        names = {field.serialization_alias: name for name, field in fields.items()}
        return {name: _canonical(getattr(value, names.get(name, name), None), part) for name, part in data.items()}
    return data


def _exact(value: Decimal) -> JsonValue:
    """A number, unless that would round it."""
    if abs(value.adjusted()) > _LONGEST_NUMBER:
        return str(value)
    if value == int(value):
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else f"{value:f}".rstrip("0")


def _place(member: JsonValue) -> tuple[float, str]:
    return member if isinstance(member, int | float) else 0, normalise(member)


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
    if isinstance(value, str) and (instant := _INSTANT.fullmatch(value)):
        with suppress(ValueError, OverflowError):  # the same moment in any time zone
            moment = datetime.fromisoformat(value if instant[1] else f"2000-01-01T{value}").astimezone(UTC)
            value = (moment if instant[1] else moment.timetz()).isoformat()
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


def numbers_in(text: str) -> list[Decimal | None]:
    return [as_number(one) for one in _NUMBER.findall(text)]


def stated_result(text: str) -> str | None:
    """The final answer that a worked solution marks: in a box, in tags, or after a closing ####."""
    if (start := text.rfind("\\boxed{")) >= 0:
        start, depth = start + len("\\boxed{"), 1
        for at, mark in enumerate(text[start : start + _SHORT_CHARS + 1], start):
            if not (depth := depth + (mark == "{") - (mark == "}")):
                return text[start:at].strip() or None
    if "<answer>" in text:
        result = text.rpartition("<answer>")[2].partition("</answer>")[0]
    else:
        result = last[1] if (last := _HASHED.search(text.rstrip()[-2 * _SHORT_CHARS :])) else ""
    return None if is_prose(result) else result.strip() or None


def _answer_field(text: str) -> str | None:
    """The field named answer of the one JSON object in a reply, if the others hold only reasoning."""
    if '"answer"' not in text or len(found := list(_ANSWER_FIELD.finditer(text))) != 1:
        return None
    rest = text[: found[0].start() + 1] + text[found[0].end() - 1 :]
    if not all(value.startswith('"') and word_count(value) > _LABEL_WORDS for value in _FIELD.findall(rest)):
        return None
    given = _unquoted(found[0][1]).strip()
    literal = given[:1] + given[-1:] in ("[]", "{}", "()", "''") and len(given) <= _LITERAL_CHARS
    return stated_result(given) or (given if literal or not is_prose(given) else None)


def _unquoted(field: str) -> str:
    """Models often leave LaTeX's backslashes unescaped, in this field or another, so the whole reply is not parsed."""
    if not field.startswith('"'):
        return field
    with suppress(ValueError):
        if (text := str(json.loads(field))).isprintable():
            return text
    return field[1:-1]


def leaves(value: JsonValue) -> Iterator[str | float]:
    """Yield the texts and numbers inside JSON data, without its keys."""
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from leaves(part)
    elif not isinstance(value, bool | None):
        yield value


def answer_key(answer: JsonValue) -> str | None:
    """Return a key that is equal for answers that agree, for voting and comparison.

    Returns:
        The normalised short answer, or the final result that a longer one marks. None for other prose, because its
            wording doesn't show whether two answers agree.
    """
    key = _label_key(answer) if isinstance(answer, str) and len(answer) <= _LABEL_CHARS else _key(answer)
    return key if isinstance(key, str | None) else json.dumps(key, sort_keys=True, ensure_ascii=False)


@lru_cache(maxsize=512)
def _label_key(answer: str) -> JsonValue:
    """The same few labels are compared many times for each task."""
    return _key(answer)


def _key(answer: JsonValue, field: bool = False) -> JsonValue:
    if isinstance(answer, dict):
        keys: dict[str, JsonValue]
        keys = {name: key for name, value in answer.items() if (key := _key(value, True)) is not None}
        # Inside a field, a key's name is part of the value.
        return keys if len(keys) > 1 or (field and (keys or not answer)) else next(iter(keys.values()), None)
    if not isinstance(answer, str):
        return None if answer is None else _normalised(answer)
    text = unwrapped(answer)
    if (result := _answer_field(text) or stated_result(text)) is not None:
        return normalise(result)
    if not is_prose(text):
        return normalise(text) or None
    # Worked sums end on one of their results.
    sums = _SUM.findall(" ".join(word for word in text.split() if "://" not in word and not re.search(r"[?&]\w", word)))
    number = [None, *numbers_in(text.splitlines()[-1])][-1] if sums else None
    return f"{number.normalize():f}" if number is not None and number in map(as_number, sums) else None


def text_or_object(given: str | None) -> Any:
    """Only an object is parsed, so that 007 stays as it was typed."""
    if given and given.lstrip().startswith("{"):
        with suppress(ValueError):
            return json.loads(given)
    return given
