"""Numbers as people and models write them."""

import re
from decimal import Decimal
from fractions import Fraction

from pydantic import JsonValue

from coevo_plugins.records.answers import as_text, stated_result

_PLAIN = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![A-Za-z\d.])(?=\.\d))(?:\.\d+)?"
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_QUANTITY = re.compile(
    rf"((?<![A-Za-z\d)])-)?({_PLAIN})(?:([eE][-+]?\d{{1,3}})\b|/(\d+)(?![\d/]))?(?: ({'|'.join(_SCALES)})\b)?"
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_LONGEST = 400  # characters


def quantities(text: str) -> list[Fraction | None]:
    """The numbers in a text. Each may be a fraction, have an exponent, or be followed by "million"."""
    found = _QUANTITY.findall(_LATEX_FRACTION.sub(r" \1/\2", text.replace("{,}", ",").replace("\u2212", "-")))
    return [None if len("".join(parts)) > _LONGEST else _quantity(*parts) for parts in found]


def final_number(value: JsonValue) -> Fraction | None:
    """The result that a text marks as final, or else its last number."""
    text = as_text(value)
    return (quantities(stated_result(text) or "") or quantities(text) or [None])[-1]


def _quantity(sign: str, digits: str, exponent: str, denominator: str, scale: str) -> Fraction | None:
    value = Fraction(Decimal(sign + digits.replace(",", "") + exponent)) * _SCALES.get(scale, 1)
    return value / parts if (parts := int(denominator or 1)) else None
