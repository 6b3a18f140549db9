"""The default scorer: whether an answer matches the right one. Typed values are compared as values."""

import ast
import json
import re
from collections.abc import Callable, Iterable
from statistics import fmean

from pydantic import JsonValue

from coevo_plugins.records.answers import (
    answer_key,
    as_json,
    as_number,
    is_prose,
    normalise,
    numbers_in,
    stated_result,
    unwrapped,
)

_LONGEST_LITERAL = 10_000  # characters; Python's parser isn't made for hostile input
_LETTER = r"[^\W\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]"
# The last sentence, unless it is a question. If it is the right answer and nothing more, that is the reply's result.
_CLOSING = re.compile(r"(?:[.!][*_\"]*\s+|[\u3002\uff01]\s*)([^.!?\n\u3002\uff01\uff1f]+)[.!\u3002\uff01*_\"]*\Z")
_CLOSING_CHARS = 100


def compare(answer: JsonValue, expected: JsonValue) -> float | None:
    """Short answers match or don't, and the expected fields count equally. What can't be read has no score."""
    if isinstance(answer, dict | list):
        expected = structured(expected)
    given = structured(answer)
    if isinstance(expected, dict) and expected:
        if not isinstance(given, dict) and len(expected) > 1:
            return None if mentions(answer, list(expected.values()), any) else 0.0
        fields = given if isinstance(given, dict) else dict.fromkeys(expected, answer)
        verdicts = [(matches(fields.get(name), value), value) for name, value in expected.items()]
        known = [same for same, _ in verdicts if same is not None]
        unread = any(same is None and not is_prose(value) for same, value in verdicts)
        return None if not known or (unread and all(known)) else fmean(known)
    if isinstance(given, dict) and given and not isinstance(structured(expected), dict):
        same = matches(main_field(given), expected)
        if same is False and "answer" not in given and any(_same(one, expected) for one in given.values()):
            return None  # nothing says which field is meant
    else:
        same = matches(answer, expected)
    return None if same is None else float(same)


def main_field(answer: dict[str, JsonValue]) -> JsonValue:
    """The field named `answer`, or else the last, since reasoning comes first."""
    return answer.get("answer", list(answer.values())[-1])


def matches(answer: JsonValue, expected: JsonValue) -> bool | None:
    """None where the words would have to be understood: `expected` is prose, or is only a part of what was said."""
    given, right = structured(answer), structured(expected)
    if isinstance(right, dict | list) and isinstance(given, dict | list):
        return _same(given, right)
    if isinstance(expected, list) and len(expected) == 1 and _same(given, expected[0]):
        return True
    if same := _same(given, right):
        return True
    if not isinstance(given, str):
        return None if is_prose(right) and not stated_result(str(right)) else same
    if isinstance(expected, str) and not isinstance(right, dict):
        right = stated_result(expected) or unwrapped(expected)  # "[0, 1]" may be an interval
    if is_prose(right):
        return None
    result = stated_result(given)
    closing = _CLOSING.search(given[-_CLOSING_CHARS:])
    if _same(answer_key(given), right) or (result is None and closing and _same(closing[1], right)):
        return True
    return None if mentions(result or given, right) else False


def mentions(answer: JsonValue, right: JsonValue, need: Callable[[Iterable[bool]], bool] = all) -> bool:
    """Whether a text has the right answer in it somewhere, or each part of one that has parts."""
    if isinstance(right, dict | list):
        parts = list(right.values() if isinstance(right, dict) else right)
        return bool(parts) and need(mentions(answer, part) for part in parts)
    if not isinstance(answer, str) or not (wanted := normalise(right)):
        return False
    text = unwrapped(answer)
    if (number := as_number(wanted)) is not None and not re.match(r"0\d", wanted):  # 007 is a code
        return number in numbers_in(re.sub(r"\A0\d+\Z", "", text).replace("\u2212", "-"))
    # A label such as non-refundable or card_fee is one word.
    return (len(text.split()) > 1 or not re.search(r"\w[-_]\w", text)) and has_words(normalise(text), wanted)


def has_words(text: str, wanted: str) -> bool:
    """As whole words, so that "order" isn't found in "border". A script without spaces has no edges to go by."""
    before, after = (re.match(_LETTER, end) for end in (wanted[:1], wanted[-1:]))
    start = r"(?<!\d[.,])(?<!(?<!\w)-)" * wanted[:1].isdigit()  # not the 5 of 3.5 or -5
    edges = f"(?<!{_LETTER}){start}" * bool(before), rf"(?!{_LETTER}|[+#]|[.,]\d)" * bool(after)
    return re.search(re.escape(wanted).join(edges), text) is not None


def structured(value: JsonValue) -> JsonValue:
    """The list or the fields that a text spells out, in JSON or as Python prints them. Any other text, unwrapped."""
    if not isinstance(value, str):
        return value
    text = unwrapped(value)
    if text.count("```") == 2 and isinstance(
        fenced := structured(text.split("```")[1].partition("\n")[2]), dict | list
    ):
        return fenced  # whatever is said around it
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return text
    try:
        return as_json(json.loads(text))
    except (ValueError, RecursionError):
        pass
    try:
        found = ast.literal_eval(text) if len(text) <= _LONGEST_LITERAL else text
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    return as_json(found) if isinstance(found, dict | list) else text


def _same(given: JsonValue, right: JsonValue) -> bool | None:
    if isinstance(right, dict) and isinstance(given, dict):
        # An optional field may be null or left out.
        parts = [_same(given.get(name), right.get(name)) for name in given.keys() | right.keys()]
    elif isinstance(right, list) and isinstance(given, list):
        parts = [len(given) == len(right) and _same(*pair) for pair in zip(given, right, strict=False)]
        parts = parts or [len(given) == len(right)]
    elif isinstance(right, dict | list) or isinstance(given, dict | list):
        return False
    elif (said := normalise(given)) == (meant := normalise(right)):
        return True
    elif type(given) in (int, float) or type(right) in (int, float):
        return as_number(said) is not None and as_number(said) == as_number(meant)
    else:
        return None if is_prose(right) and given else False
    return False if False in parts else None if parts and True not in parts else True
