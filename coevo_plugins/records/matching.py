"""The default scorer: whether an answer matches the right one. Typed values are compared as values."""

import ast
import json
from statistics import fmean

from pydantic import JsonValue

from coevo_plugins.records.answers import (
    answer_key,
    as_json,
    as_number,
    is_prose,
    normalise,
    stated_result,
    unwrapped,
)

_LONGEST_LITERAL = 10_000  # characters; Python's parser isn't made for hostile input


def compare(answer: JsonValue, expected: JsonValue) -> float | None:
    """Short answers match or don't, the expected fields count equally, and prose has no score."""
    if isinstance(answer, dict | list):
        expected = structured(expected)
    if isinstance(expected, dict) and expected:
        given = structured(answer)
        given = given if isinstance(given, dict) else dict.fromkeys(expected, answer) if len(expected) == 1 else {}
        known = [same for name, value in expected.items() if (same := matches(given.get(name), value)) is not None]
        return fmean(known) if known else None
    if isinstance(answer, dict) and answer:
        answer = list(answer.values())[-1]  # reasoning comes first, the answer last
    same = matches(answer, expected)
    return None if same is None else float(same)


def matches(answer: JsonValue, expected: JsonValue) -> bool | None:
    """None where only prose differs, since other words may say the same."""
    given, right = structured(answer), structured(expected)
    if isinstance(right, dict | list) and isinstance(given, dict | list):
        return _same(given, right)
    if isinstance(expected, dict | list):
        return isinstance(expected, list) and len(expected) == 1 and _same(given, expected[0])
    if isinstance(answer, str) and isinstance(expected, str) and (result := stated_result(expected)) is not None:
        return normalise(given) == normalise(right) or _same(answer_key(answer), result)
    return _same(given, right) or (None if is_prose(right) else _same(answer_key(answer), right))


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
