"""Retrieved context: whether it supports an answer, and shortening it so that it still does."""

import re
from collections import Counter
from collections.abc import Callable

from pydantic import JsonValue

from coevo_plugins import Attempt, Context, Episode, answer_key, as_text, shorten, word_count, words

_SENTENCE = re.compile(r"(?<=[.!?\u3002\n])\s+|(?<=\u3002)")
_QUESTION_MARKS = tuple("?\uff1f\u061f")
_VALUE_WORDS, _ITEM_WORDS = 8, 2  # the most in a name, a date or an option, alone and in a list
_SUPPORT = 0.6  # of an answer's words
_LABEL_TASKS = 2
_SHORT, _PIECE = 200, 300  # characters
_GAP = "[...]"


def has_context(episode: Episode, attempt: Attempt) -> bool:
    """Whether a seat was given material that is neither the task nor another seat's output."""
    if not isinstance(attempt.input, dict):
        return attempt.tools and attempt.input is not None
    before = episode.runs[episode.chosen].attempts
    before = before[: before.index(attempt)] if attempt in before else ()
    made = [value for one in before for value in _parts(one.answer)]
    given = _parts(episode.task.data)
    asks = [value for value in attempt.input.values() if as_text(value).rstrip().endswith(_QUESTION_MARKS)]

    def is_context(value: JsonValue) -> bool:
        apart = not as_text(value) or as_text(value) not in episode.task.text
        if apart and value not in given and (before or value == ""):
            return True  # the program fetched it, or found nothing
        return _is_passages(value) and (apart or bool(asks and value not in asks))

    return any(is_context(value) for value in attempt.input.values() if value not in made)


def _is_passages(value: JsonValue) -> bool:
    """Sentences, as against values and tables. An empty list is a search that found nothing."""
    if isinstance(value, list) and all(isinstance(one, str) and word_count(one) > _ITEM_WORDS for one in value):
        return True
    if isinstance(value, list | dict):
        return any(map(_is_passages, filter(None, value if isinstance(value, list) else value.values())))
    return word_count(as_text(value)) > _VALUE_WORDS


def holds(material: JsonValue, answer: JsonValue) -> bool:
    """Whether most of an answer's words are in the material."""
    every = set(words(_flat(answer)))
    wanted = {word for word in every if len(word) > 3 or not word.isascii() or not word.isalpha()} or every
    return len(wanted & set(words(_flat(material)))) >= _SUPPORT * len(wanted)


def seen_by(attempt: Attempt) -> JsonValue:
    """All that a seat was given, or that its tools returned."""
    return [attempt.input, *(step.input for step in attempt.trace), *(call.result for call in attempt.tool_calls)]


async def is_label(ctx: Context, episode: Episode, attempt: Attempt, answer: JsonValue) -> bool:
    """A label is chosen and not looked up, so no context has to hold it."""
    told = [
        attempt.setup.instructions if attempt.setup else None,
        episode.task.instructions,
        ctx.seats[attempt.agent].description,
    ]
    if all(isinstance(one, bool) for one in _parts(answer)) or holds(list(told), answer):
        return True
    key, past = answer_key(episode.expected), await ctx.episodes(limit=100, real=True)
    alike = {one.task.text for one in past if key is not None and answer_key(one.expected) == key}
    return len(alike - {episode.task.text}) >= _LABEL_TASKS


def shorten_context(value: JsonValue, limit: int, task: str, answer: JsonValue) -> JsonValue:
    """Keep the task, and the sentences that bear most on the answer and the task. The value keeps its shape."""
    wanted, asked = set(words(_flat(answer))), set(words(task))
    pieces = Counter[str]()

    def gather(text: str) -> str:
        pieces.update(_pieces(text, task))
        return _GAP

    def cut(text: str) -> str:
        parts = [piece if piece in kept else _GAP for piece in _pieces(text, task)]
        return " ".join(part for at, part in enumerate(parts) if part != _GAP or at == 0 or parts[at - 1] != _GAP)

    def worth(piece: str) -> tuple[bool, int]:
        own = set(words(piece))
        return piece == task, 3 * len(own & (wanted - asked)) + len(own & asked)

    kept, room = set(), limit - len(as_text(_each_long_text(value, gather)))
    for piece in sorted(pieces, key=worth, reverse=True):
        if (cost := (len(piece) + len(_GAP) + 2) * pieces[piece]) <= room or piece == task:
            kept.add(piece)
            room -= cost
    return shorten(_each_long_text(value, cut), limit)


def _pieces(text: str, task: str) -> list[str]:
    before, found, after = text.partition(task)
    sentences = [[one for one in _SENTENCE.split(part) if one.strip()] for part in (before, after)]
    cut = [[one[at : at + _PIECE] for one in part for at in range(0, len(one), _PIECE)] for part in sentences]
    return [*cut[0], *[found] * bool(found), *cut[1]]


def _each_long_text(value: JsonValue, change: Callable[[str], str]) -> JsonValue:
    if isinstance(value, dict):
        return {name: _each_long_text(part, change) for name, part in value.items()}
    if isinstance(value, list):
        return [_each_long_text(part, change) for part in value]
    return change(value) if isinstance(value, str) and len(value) > _SHORT else value


def _parts(value: JsonValue) -> list[JsonValue]:
    return list(value.values()) if isinstance(value, dict) else [value]


def _flat(value: JsonValue) -> str:
    """The text in a value, without the names of its fields."""
    if isinstance(value, dict | list):
        return " ".join(map(_flat, value.values() if isinstance(value, dict) else value))
    return as_text(value)
