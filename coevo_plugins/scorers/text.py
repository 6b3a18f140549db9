"""The scorers that a user picks by name, each of which says where in a reply its answer is."""

import re
from collections.abc import Iterable, Sequence

from pydantic import JsonValue

from coevo_plugins.records.answers import answer_key, as_text, is_prose, normalise, stated_result
from coevo_plugins.records.thinking import said
from coevo_plugins.scorers.matching import compare, has_words, main_field, matches, structured
from coevo_plugins.scorers.numbers import final_number, quantities


def exact(answer: JsonValue, expected: JsonValue) -> float | None:
    """The answer and nothing more, or a result that is marked. It has no score if it is among other words."""
    rights = [expected] if isinstance(structured(main(answer)), list) else accepted(expected)
    return _best(None if (score := compare(said(answer), right)) is None else score == 1 for right in rights)


def json(answer: JsonValue, expected: JsonValue) -> float | None:
    """The same value as a whole. A list is one answer, and no field may be added."""
    return _best(matches(one, structured(expected)) for one in (answer, main(answer)))


def number(answer: JsonValue, expected: JsonValue) -> float | None:
    """The result that the answer marks as final, or else its last number. No score if only an earlier one is right."""
    text, rights = as_text(main(answer)), [final_number(one) for one in accepted(expected)]
    if (found := final_number(text)) is not None and found in rights:
        return 1.0
    declared = stated_result(text) or (is_prose(text) and answer_key(text))
    return None if not declared and any(one in rights for one in quantities(text) if one is not None) else 0.0


def contains(answer: JsonValue, expected: JsonValue) -> float:
    return float(any(has_words(normalise(main(answer)), normalise(one)) for one in accepted(expected)))


def last_label(answer: JsonValue, expected: JsonValue, labels: Sequence[str]) -> float | None:
    """The last of the labels in the answer. One that a word follows, as in "no doubt", counts only if it is alone."""
    label = "|".join(re.escape(normalise(one)) for one in sorted(labels, key=len, reverse=True))
    text, right = as_text(main(answer)).casefold().replace("_", " "), normalise(expected)
    text = re.sub(rf"\b({label})(?: \w+ |/)(?!\1\b)(?:{label})\b", "", text)  # a choice that it offers is no answer
    found = re.findall(rf"\b({label})\b(?![ -]\w)", text) or re.findall(rf"\b({label})\b", text)
    if not found:
        return None if has_words(text, right) else 0.0  # without spaces, it may be a part of another word
    if found[-1] == right:
        return 1.0
    # "Yes. They never said no." opens with one and only mentions the other.
    return None if re.match(rf"\W*{re.escape(right)}\b(?![ -]\w)", text) and not matches(text, found[-1]) else 0.0


def accepted(expected: JsonValue) -> list[JsonValue]:
    """A list of plain values is a list of right answers, of which any will do."""
    if isinstance(expected, list) and expected and not any(isinstance(one, dict | list) for one in expected):
        return expected
    return [expected]


def main(answer: JsonValue) -> JsonValue:
    """The part of an answer that is scored."""
    return said(main_field(answer) if isinstance(answer, dict) and answer else answer)


def _best(verdicts: Iterable[bool | None]) -> float | None:
    found = set(verdicts)
    return 1.0 if True in found else None if None in found else 0.0
