"""Traces and feedback as labelled texts of bounded size. A label is ours, and anything of a user's is in the text."""

from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from coevo_plugins.records.answers import as_text
from coevo_plugins.records.describing import calls_text
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.shortening import shorten
from coevo_plugins.records.trace import TraceStep

Entry = tuple[str, str]


def entries(trace: Sequence[TraceStep], most: int, chars: int) -> list[Entry]:
    """What a seat was given, said and called, in order. Past `most` entries, those in the middle are left out."""
    found = [(f"step {number}, {label}", text) for number, step in enumerate(trace, 1) for label, text in _step(step)]
    if len(found) > most:
        half = most // 2
        found = [*found[:half], ("left out", f"{len(found) - 2 * half} entries"), *found[-half:]]
    return [(label, _cut(text, chars)) for label, text in found]


def feedback(episode: Episode, chars: int) -> list[Entry]:
    """What the feedback said besides the score."""
    if (given := episode.feedback) is None:
        return []
    said = {
        "right answer": None if given.expected is None else as_text(given.expected),
        "right tool calls": None if given.expected_calls is None else calls_text(given.expected_calls),
        "right speaker": given.speaker,
        "comment" if given.comment_by == given.by else f"comment ({given.comment_by or 'unsigned'})": given.comment,
        "rules": "\n".join(given.rules) or None,
        "given by": "a customer" if episode.from_customer else "staff, for every scope" if given.share else None,
    }
    return [(label, _cut(text, chars)) for label, text in said.items() if text is not None]


def _step(step: TraceStep) -> Iterator[Entry]:
    yield from (("input", text) for text in _inputs(step.input))
    if step.error:
        yield "model error", step.error
    if as_text(step.output):
        yield "reply", as_text(step.output)
    for call in step.tool_calls:
        yield "tool call", str(call)
        if call.error:
            yield "tool error", call.error
        elif call.result is not None:
            yield "tool result", as_text([call.result])[1:-1] if isinstance(call.result, dict) else as_text(call.result)


def _inputs(given: JsonValue) -> list[str]:
    if isinstance(given, dict):
        return [f"{name}: {as_text(value)}" for name, value in given.items()]
    if isinstance(given, list):
        return [_message(one) if isinstance(one, dict) else as_text(one) for one in given]
    return [] if given is None else [as_text(given)]


def _message(message: dict[str, JsonValue]) -> str:
    said = " ".join(filter(None, (as_text(message.get("content")), as_text(message.get("tool_calls")))))
    return f"{message.get('name') or message.get('role')}: {said}"


def _cut(text: str, chars: int) -> str:
    return as_text(shorten(text, chars))
