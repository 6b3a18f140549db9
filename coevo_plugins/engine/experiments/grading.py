"""What a seat should have done on a rated task, and how another try at it compares."""

from statistics import fmean

from pydantic import JsonValue

from coevo_plugins.engine.work.context import Context
from coevo_plugins.records.answers import answer_key, as_text, word_count
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.privacy import words
from coevo_plugins.records.run import Attempt
from coevo_plugins.records.trace import ToolCall

_FREE_TEXT_WORDS = 3


def uses_tools(attempt: Attempt) -> bool:
    """Whether this seat itself had tools, and not only one that ran before it."""
    return bool(attempt.tool_calls or attempt.tools_offered)


def handoff_names(attempt: Attempt) -> set[str]:
    return {tool.name for tool in attempt.tools_offered if tool.handoff}


def right_calls(episode: Episode, attempt: Attempt, success: float = 0.8) -> list[ToolCall] | None:
    """The calls that the feedback gives, or else the seat's own if its work was rated good. None if neither."""
    if (given := episode.expected_calls_of(attempt)) is not None:
        return given
    if uses_tools(attempt) and attempt.trace and episode.credits.get(attempt.profile, 0) >= success:
        worked = [ToolCall(name=call.name, arguments=call.arguments) for call in attempt.tool_calls if not call.error]
        return worked if worked or not attempt.tool_calls else None
    return None


def agrees(made: ToolCall, right: ToolCall, *, loosely: bool) -> bool:
    """Where the right call is only one that worked, other wording of a free-text argument may work as well."""
    free = {name for name, value in right.arguments.items() if word_count(as_text(value)) >= _FREE_TEXT_WORDS}
    reworded = {name: right.arguments[name] for name in made.arguments if loosely and name in free}
    return right.matches(made.model_copy(update={"arguments": made.arguments | reworded}))


def is_approved(episode: Episode) -> bool:
    """Whether people or a judge found its answer right. A verifier may pass several, and a route is no answer."""
    return episode.score == 1 and not episode.by_verifier and not episode.only_routed


async def own_score(ctx: Context, episode: Episode, answer: JsonValue) -> float | None:
    """Scored directly where possible. Otherwise, to differ from an answer that was right is to be wrong."""
    score = await ctx.score(episode, answer)
    if run := next((one for one in episode.runs if one.answer == answer and one.extracted is not None), None):
        answer = run.extracted
    if score is None and is_approved(episode) and episode.key and (answer is None or answer_key(answer)):
        unread = _agrees(answer, episode.key) is None or answer_key(episode.expected) is not None
        return None if unread else 0.0
    return score


def field_score(attempt: Attempt, expected: JsonValue) -> float | None:
    """The share of a seat's corrected fields that it had right. None if they are all prose, or one can't be read."""
    if not isinstance(expected, dict):
        return None if answer_key(expected) is None else _agrees(attempt.answer, expected)
    given = attempt.answer if isinstance(attempt.answer, dict) else {}
    scores = [_agrees(given.get(name), value) for name, value in expected.items() if answer_key(value)]
    known = [score for score in scores if score is not None]
    return fmean(known) if known and (None not in scores or 0 in known) else None


def _agrees(answer: JsonValue, right: JsonValue) -> float | None:
    """None for a sentence that holds the right answer, since it may affirm that or deny it."""
    if answer_key(answer) == (key := answer_key(right)):
        return 1.0
    said, meant = (f" {' '.join(words(text or ''))} " for text in (as_text(answer), key))
    is_sentence = isinstance(answer, str) and (len(answer.split()) > 1 or not answer.isascii())
    return None if is_sentence and meant in said else 0.0
