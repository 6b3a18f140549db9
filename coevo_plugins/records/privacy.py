"""Telling whether a text holds personal details, or repeats someone's words."""

import re
import unicodedata

_PATTERNS = {
    "an email address": re.compile(r"[\w.+-]@[\w-]{1,63}\.\w"),
    # No checksum is required, since a mistyped card number gives away nearly as much.
    "a card or account number": re.compile(
        r"\d{4}[ .-]?\d{4}[ .-]?\d{4}[ .-]?\d|\d{4}[ -]\d{6}[ -]\d{4}|\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3}"
    ),
    "a social security number": re.compile(r"\b\d{3}[ -]\d\d[ -]\d{4}\b"),
}
# A number with a country code is found for any country. Without one, it is read as from each of these.
_REGIONS = ("US", "GB", "DE", "FR", "IN", "BR", "AU", "JP", "CN")
_PHONE_DIGITS = 9  # anything shorter is more often an order or an amount
_QUOTED_WORDS, _FEWEST_WORDS = 5, 3


def personal_detail(text: str) -> str | None:
    """The kind of personal detail that a text holds, such as "an email address", or None."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    found = next((kind for kind, pattern in _PATTERNS.items() if pattern.search(text)), None)
    return found or ("a phone number" if _has_phone_number(text) else None)


def _has_phone_number(text: str) -> bool:
    if sum(map(str.isdigit, text)) < _PHONE_DIGITS:
        return False
    from phonenumbers import Leniency, PhoneNumberMatcher

    # Made-up and mistyped numbers are "possible" and not "valid". In most regions that would match any digits.
    tries = [("US", Leniency.POSSIBLE), *((region, Leniency.VALID) for region in _REGIONS)]
    return any(
        sum(map(str.isdigit, match.raw_string)) >= _PHONE_DIGITS
        for region, leniency in tries
        for match in PhoneNumberMatcher(text, region, leniency)
    )


def words(text: str) -> list[str]:
    """Split a text into lower-case words. In writing systems without spaces, each character counts as a word."""
    return re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W_]+", text.casefold())


def quotes(text: str, source: str) -> bool:
    """Return whether `text` repeats five words in a row from `source`, or all of a source of three or four words."""
    said, original = words(text), words(source)
    if (size := min(_QUOTED_WORDS, len(original))) < _FEWEST_WORDS:
        return False
    runs = {tuple(said[at : at + size]) for at in range(len(said) - size + 1)}
    return any(tuple(original[at : at + size]) in runs for at in range(len(original) - size + 1))
