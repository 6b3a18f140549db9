"""Telling whether a text holds personal details, or repeats someone's words."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from coevo_plugins.records.base import is_digest

_IDEOGRAPHS = "\u3040-\u9fff"
_UNSPACED = _IDEOGRAPHS + "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # also Thai, Lao, Burmese and Khmer
_WORD = re.compile(rf"([{_IDEOGRAPHS}])|([{_UNSPACED}])|([^\W_{_UNSPACED}]+)")
_TENTHS = {1: 5, 2: 2, 3: 10}  # of a word, by the group of _WORD
_NAME = rf"(?:(?:[^\W{_UNSPACED}]|[.+-]){{1,64}}|[{_UNSPACED}]{{1,64}})"
_LABEL = rf"(?:(?:[^\W{_UNSPACED}]|-){{1,63}}|[{_UNSPACED}]{{1,63}})"
# The edges are spelt out, since `\\b` finds none beside a letter of a script without spaces.
_PATTERNS = {
    "email address": re.compile(rf"{_NAME}@{_LABEL}(?:\.{_LABEL})+"),
    # No checksum is required, since a mistyped card number gives away nearly as much.
    "card or account number": re.compile(
        r"(?<![A-Za-z\d])[A-Z]{2}\d\d(?:\s?[A-Z\d]{4}){3,7}(?:\s?[A-Z\d]{1,3}(?![A-Za-z\d]))?"
        r"|(?<!\d)\d{4}(?:[\s.-]{0,2}\d{4}){2}[\s.-]{0,2}\d+|\d{4}[\s-]\d{6}[\s-]\d{4,5}"
    ),
    "social security number": re.compile(r"(?<![A-Za-z\d])\d{3}[\s-]\d\d[\s-]\d{4}(?![A-Za-z\d])"),
}
_PHONE = "phone number"
# A number with a country code is found for any country. Without one, it is read as from each of these.
_REGIONS = ("US", "GB", "DE", "FR", "IN", "BR", "AU", "JP", "CN")
_PHONE_DIGITS = 9  # anything shorter is more often an order or an amount
_DIGITS_IN_A_ROW = re.compile(r"(?:\d\W{0,3}){9}")
_SIGN = re.compile(r"[@\d]")  # every kind of detail has one
_QUOTED_WORDS, _FEWEST_WORDS = 5, 3


def personal_detail(text: str) -> str | None:
    """The kind of personal detail that a text holds, such as "an email address", or None."""
    kind = next((kind for _, kind in details(text)), None)
    return kind and f"{'an' if kind[0] == 'e' else 'a'} {kind}"


def masked(value: Any, known: str = "") -> Any:
    """Return text or JSON data with each personal detail replaced by its kind, except those that are in `known`."""
    if isinstance(value, dict):
        return {masked(name, known): masked(part, known) for name, part in value.items()}
    if isinstance(value, list):
        return [masked(part, known) for part in value]
    if type(value) is int and value >= 10 ** (_PHONE_DIGITS - 1):
        return value if (hidden := masked(str(value), known)) == str(value) else hidden
    if not isinstance(value, str) or not (found := details(value)) or is_digest(value):
        return value
    for detail, kind in found:
        value = value if detail in known else value.replace(detail, f"[{kind}]")
    return value


def details(text: str) -> tuple[tuple[str, str], ...]:
    """Each personal detail as the text spells it, with its kind. The longest comes first."""
    if text.isascii() and not _SIGN.search(text):
        return ()
    # Full-width signs and unusual spaces are read as the plain ones, one for one, so that every place stays the same.
    plain = text if text.isascii() else "".join(unicodedata.normalize("NFKC", sign)[0] for sign in text)
    found: dict[str, str] = {}
    for start, end, kind in _places(plain):
        found.setdefault(text[start:end], kind)
    return tuple(sorted(found.items(), key=lambda pair: -len(pair[0])))


def _places(text: str) -> Iterator[tuple[int, int, str]]:
    for kind, pattern in _PATTERNS.items():
        if "@" in text or "@" not in pattern.pattern:  # far quicker on a long text
            yield from ((*match.span(), kind) for match in pattern.finditer(text))
    if _DIGITS_IN_A_ROW.search(text):
        from phonenumbers import Leniency, PhoneNumberMatcher

        # Made-up and mistyped numbers are "possible" and not "valid". In most regions that would match any digits.
        for region, leniency in [("US", Leniency.POSSIBLE), *((region, Leniency.VALID) for region in _REGIONS)]:
            for match in PhoneNumberMatcher(re.sub(r"\s", " ", text), region, leniency):
                if sum(map(str.isdigit, match.raw_string)) >= _PHONE_DIGITS:
                    yield match.start, match.end, _PHONE


def words(text: str) -> list[str]:
    """Split a text into lower-case words. In writing systems without spaces, each character counts as a word."""
    return [match[0] for match in _WORD.finditer(text.casefold())]


def quotes(text: str, source: str) -> bool:
    """Return whether `text` repeats five words in a row from `source`, or all of a source of three or four words.

    In writing systems without spaces, that is as many characters as five words usually have.
    """
    said, original = f" {' '.join(words(text))} ", words(source)
    ends = [0, *accumulate(_TENTHS[match.lastindex or 0] for match in _WORD.finditer(source.casefold()))]
    if (size := min(10 * _QUOTED_WORDS, ends[-1])) < 10 * _FEWEST_WORDS:
        return False
    runs = (original[at : bisect_left(ends, start + size)] for at, start in enumerate(ends) if start + size <= ends[-1])
    return any(f" {' '.join(run)} " in said for run in runs)
