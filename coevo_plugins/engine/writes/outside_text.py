"""Tool results and retrieved pages are data. An order that someone has planted in them must not become a rule.

No order can be told from its wording, in every language. So this measures whether one could have reached the rule.
"""

from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from coevo_plugins.records.answers import as_text, word_count
from coevo_plugins.records.episode import Attempt, Episode
from coevo_plugins.records.privacy import words

_PASSAGE = 8  # words, in which a whole order has room


def may_have_dictated(rule: str, sources: Sequence[Episode]) -> bool:
    """Whether its writer read a passage from outside, or it has a word that came only from outside."""
    outside = [text for one in sources for seat in one.attempts for text in _texts(_fetched(one, seat))]
    own = set(words(" ".join(_trusted(sources)))) if outside else set()
    foreign = [text for text in outside if not own.issuperset(words(text))]
    borrowed = (set(words(rule)) - own) & set(words(" ".join(foreign)))
    return bool(borrowed) or any(word_count(text) >= _PASSAGE for text in foreign)


def _trusted(sources: Sequence[Episode]) -> Iterator[str]:
    for one in sources:
        yield from (one.task.query, one.task.instructions or "", one.feedback.model_dump_json() if one.feedback else "")
        yield from (seat.setup.model_dump_json() for seat in one.attempts if seat.setup)


def _fetched(episode: Episode, attempt: Attempt) -> JsonValue:
    """Tools' results and errors, and the input fields that are neither the task nor a teammate's answer."""
    said = episode.task.query + "".join(as_text(one.answer) for one in episode.attempts if one is not attempt)
    fields = attempt.input.values() if isinstance(attempt.input, dict) else ()
    context = [value for value in fields if as_text(value) not in said]
    return [*context, *(part for call in attempt.tool_calls for part in (call.result, call.error))]


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(part)
    elif value is not None:
        yield as_text(value)
