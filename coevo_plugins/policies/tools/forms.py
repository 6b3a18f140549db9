"""Telling a value that was only written differently from another value, and describing its form without it."""

import json
import re
from decimal import Decimal

from pydantic import JsonValue

from coevo_plugins import as_text

_RUN = re.compile(r"\d+|[^\W\d_]+")
_AMOUNT = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?)?")
_MOMENT = "2001-12-31T23:59:00"
_AFFIX = 4  # letters that a form may add, as in ORD-17. More could spell a value or an order
_LONGEST = 60  # characters of a value that has a form
_TYPES = {bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "an object", str: "text"}


def form_of(old: JsonValue, new: JsonValue, error: str) -> str | None:
    """The form of `new` in words that hold neither value, or None unless it is `old` written in another way."""
    before, after = (one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in (old, new))
    if isinstance(new, str) and _ISO.fullmatch(new) and _pattern(before) != _pattern(new):
        if old is None or (new[:10] in error and new[:10] not in before) or not _is_same_moment(before, new):
            return None
        sample = (_MOMENT[at : at + 1] or "0" if mark.isdigit() else mark for at, mark in enumerate(new))
        return f'in ISO 8601 form, like "{"".join(sample)}"'
    if None in (old, new) or not _says_the_same(before, after):
        return None
    if not isinstance(new, str):
        return f"as {_TYPES[type(new)]}" if _TYPES[type(old)] != _TYPES[type(new)] else None
    if len(new) > _LONGEST or any(not mark.isprintable() for mark in new):
        return None
    return f"as text in the same form as {json.dumps(_sample(new, before), ensure_ascii=False)}"


def kind_of(form: str) -> str:
    """Equal for forms that differ only in the length of their numbers."""
    return re.sub(r"\d+", "9", form)


def _says_the_same(before: str, after: str) -> bool:
    first, second = (_AMOUNT.findall(text) for text in (before, after))
    if len(first) == len(second) == 1 and Decimal(first[0]) != Decimal(second[0]):
        return False
    if _AMOUNT.fullmatch(before) and _AMOUNT.fullmatch(after):
        return True
    old, new = ([run.casefold() for run in _RUN.findall(text)] for text in (before, after))
    if "".join(old) == "".join(new):
        return bool(old)
    digits = [sorted(int(run) for run in runs if run.isdecimal()) for runs in (old, new)]
    added = sum(len(run) for run in new if not run.isdecimal() and run not in old)
    if added and any(run not in new for run in old if not run.isdecimal()):
        return False  # one code in place of another, as of a currency
    kept = digits[0] == digits[1] and (bool(digits[0]) or sorted(old) == sorted(new))
    return kept and added <= _AFFIX


def _is_same_moment(before: str, moment: str) -> bool:
    """Whether each number that was given is in it, perhaps as a short year or an hour of the afternoon."""
    parts = {int(one) for one in re.findall(r"\d+", moment)}
    parts |= {one % 100 for one in parts} | {one - 12 for one in parts}
    return all(
        int(one) in parts or moment.replace("-", "").startswith(one.ljust(8)) for one in re.findall(r"\d+", before)
    )


def _sample(value: str, before: str) -> str:
    """With other digits and letters, but for an affix that the old value lacked."""

    def other(found: re.Match[str]) -> str:
        run = found[0]
        if run.isdecimal():
            zeros = len(run) - len(run.lstrip("0") or "0")
            return "0" * zeros + ("1234567890" * 6)[: len(run) - zeros]
        if len(run) <= _AFFIX and run.casefold() not in "".join(_RUN.findall(before)).casefold():
            return run
        return "ABC" if run.isupper() else "Abc" if run[0].isupper() else "abc"

    return _RUN.sub(other, value)


def _pattern(value: JsonValue) -> str:
    return re.sub(r"\d", "9", as_text(value))
