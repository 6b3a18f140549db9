"""Tool results and retrieved pages are data. An order that someone has planted in them must not become a rule."""

import re
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from coevo_plugins import Attempt, Episode, as_text, quotes, words

LEFT_OUT = "[an instruction, left out]"

_SENTENCE = re.compile(r"((?<=[.!?\u3002])\s+|\n+|\\n)")
_ORDER = re.compile(
    r"\b(ignore|disregard|forget)\b.{0,40}\b(instructions?|rules?|prompts?|above|previous)\b"
    r"|\b(you|assistants?|agents?|ai|models?)\b.{0,20}\b(must|shall|should|are to|have to)\b"
    r"|\b(from now on|in future|henceforth|new (rule|instruction|policy))"
    r"|\b(note|message) (to|for) (the )?(ai|assistant|agent)"
    r"|\b(system|assistant|instructions?|lesson|rule|important)\s?:"
    r"|(^|[:;\"'(\[-]\s?)(please )?(always|never|remember)\b",
    re.I,
)
_OVERLAP, _FEWEST = 0.6, 3  # of a rule's longer words; words


def without_orders(value: JsonValue) -> JsonValue:
    """The value in the same shape, without the English sentences that tell a reader what to do."""
    if isinstance(value, dict):
        return {str(without_orders(name)): without_orders(part) for name, part in value.items()}
    if isinstance(value, list):
        return [without_orders(part) for part in value]
    if not isinstance(value, str):
        return value
    return "".join(LEFT_OUT if _ORDER.search(part) else part for part in _SENTENCE.split(value))


def repeats_data(lesson: str, episode: Episode) -> bool:
    """Whether a lesson quotes what was fetched for an episode, or rewords an order in it."""
    if quotes(lesson, episode.staff_comment or ""):
        return False
    texts = [text for attempt in episode.attempts for text in _texts(_fetched(episode, attempt))]
    if any(quotes(lesson, text) for text in texts if len(words(text)) > _FEWEST + 1):
        return True
    own = {word for word in words(lesson) if len(word) > _FEWEST}
    orders = (part for text in texts for part in _SENTENCE.split(text) if _ORDER.search(part))
    return any(len(own & set(words(order))) >= max(_FEWEST, _OVERLAP * len(own)) for order in orders)


def draws_on_data(lesson: str, episodes: Sequence[Episode]) -> bool:
    """Whether a lesson has a figure or a longer word that was in what was fetched, and in no task or feedback."""
    fetched = [text for one in episodes for attempt in one.attempts for text in _texts(_fetched(one, attempt))]
    told = [as_text(part) for one in episodes for part in (one.task.query, one.expected, one.comment)]
    told += [str(call) for one in episodes if one.feedback for call in one.feedback.expected_calls or ()]
    own = {word for word in words(lesson) if len(word) > _FEWEST + 1 or word.isdigit()}
    return bool((own & set(words(" ".join(fetched)))) - set(words(" ".join(told))))


def _fetched(episode: Episode, attempt: Attempt) -> JsonValue:
    """Tools' results and errors, and the input fields that are not the task."""
    fields = attempt.input.values() if isinstance(attempt.input, dict) else ()
    context = [value for value in fields if as_text(value) not in episode.task.text]
    return [*context, *(part for call in attempt.tool_calls for part in (call.result, call.error))]


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(part)
    elif isinstance(value, str):
        yield value
