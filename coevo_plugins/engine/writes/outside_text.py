"""Tool results and retrieved pages are data. An order that someone has planted in them must not become a rule.

No order can be told from its wording, in every language. So this measures whether one could have reached the rule.
"""

from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from coevo_plugins.records.answers import as_text, word_count
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.premises import hashes_of, lines_in, undated
from coevo_plugins.records.privacy import words
from coevo_plugins.records.run import Attempt

_PASSAGE = 8  # words, in which a whole order has room


def may_have_dictated(rule: str, sources: Sequence[Episode]) -> bool:
    """Whether its writer read a passage from outside, or it has a word that came only from outside."""
    seats = [(one, seat) for one in sources for seat in one.attempts]
    prompts = [(seat.agent, {*map(undated, lines_in(seat.setup.instructions))}) for _, seat in seats if seat.setup]
    # A line that a seat's prompt has on only some tasks was put there for them, as a retrieved page is.
    varying = {line for name, own in prompts for same, other in prompts if same == name for line in own - other}
    trusted = "\n".join((*(line for _, own in prompts for line in own - varying), *_trusted(sources)))
    fetched = (text for one, seat in seats for text in _texts(_fetched(one, seat)))
    outside = [text for text in (*varying, *fetched) if text not in trusted]
    borrowed = (set(words(rule)) - set(words(trusted))) & set(words(" ".join(outside)))
    return bool(borrowed) or any(word_count(text) >= _PASSAGE for text in outside)


def _trusted(sources: Sequence[Episode]) -> Iterator[str]:
    for one in sources:
        yield from (one.task.query, one.task.instructions or "", one.feedback.model_dump_json() if one.feedback else "")
        yield from (tool.model_dump_json() for seat in one.attempts for tool in seat.tools_offered)


def _fetched(episode: Episode, attempt: Attempt) -> JsonValue:
    """Tools' results and errors, messages that were added to the chat, and fields that no user or teammate gave."""
    said = episode.task.query + "".join(as_text(one.answer) for one in episode.attempts if one is not attempt)
    fields = attempt.input.values() if isinstance(attempt.input, dict) else ()
    context = [value for value in fields if as_text(value) not in said]
    added = episode.premises_of(attempt, attempt.setup.instructions if attempt.setup else "").lines
    heard = lines_in([step.input for step in attempt.trace] if added else None)
    context += [line for line in heard if not hashes_of(line).isdisjoint(added)]
    return [*context, *(part for call in attempt.tool_calls for part in (call.result, call.error))]


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(part)
    elif value is not None:
        yield as_text(value)
