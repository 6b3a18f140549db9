"""What an answer may have depended on besides its task: a date, or lines that were added to its prompt."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d| ?[AP]M\b)?"
_DAY = r"\d{4}[-/.\u5e74]\d\d?[-/.\u6708]\d\d?\u65e5?|\d\d?[-/.]\d\d?[-/.]\d{4}"
_DATE = re.compile(rf"(?<!\d)(?:{_DAY})(?:[T ]{_TIME})?(?!\d)")


class Premises(NamedTuple):
    """What an example of an attempt must not be parted from."""

    date: str | None
    """The date in its prompt, to show with it."""
    lines: list[str]
    """Hashes of the lines that its reader's prompt must have too. They may be one person's, so they aren't quoted."""


def digest(value: object) -> str:
    """In letters only, so that no redactor takes it for a number."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:12].translate(_LETTERS)


def lines_in(value: Any) -> Iterator[str]:
    """Every line of text in a string or in plain data."""
    if isinstance(value, str):
        yield from filter(None, map(str.strip, value.splitlines()))
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from lines_in(part)


def dates_in(value: Any) -> set[str]:
    return {date for line in lines_in(value) for date in _DATE.findall(line)}


def undated(line: str) -> str:
    return _DATE.sub("(date)", line)


def hashes_of(value: Any) -> set[str]:
    """Of each line, with and without its date."""
    return {digest(form) for line in lines_in(value) for form in {line, undated(line)}}
