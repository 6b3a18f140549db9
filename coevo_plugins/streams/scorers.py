"""The scorers of `coevo run`."""

import re
from collections.abc import Callable, Sequence

from pydantic import JsonValue

from coevo_plugins.files.rows import StreamError
from coevo_plugins.records.answers import as_text, compare, last_number, normalise
from coevo_plugins.records.episode import Run
from coevo_plugins.records.trace import ToolCall, same_calls
from coevo_plugins.streams.code import passes
from coevo_plugins.streams.reader import Item

Scorer = Callable[[Item, JsonValue], float]

_YES_NO = {"yes", "no"}


def exact(item: Item, answer: JsonValue) -> float:
    if isinstance(item.expected, dict):
        return float(compare(answer, item.expected) == 1)
    return float(normalise(_main(answer)) == normalise(item.expected))


def number(item: Item, answer: JsonValue) -> float:
    """The last number in the answer."""
    found = last_number(as_text(_main(answer)))
    return float(found is not None and found == last_number(as_text(item.expected)))


def contains(item: Item, answer: JsonValue) -> float:
    """As whole words, so that "order" isn't found in "border"."""
    wanted = re.escape(normalise(item.expected))
    return float(re.search(rf"(?<![a-z0-9]){wanted}(?![a-z0-9])", normalise(_main(answer))) is not None)


def yesno(item: Item, answer: JsonValue) -> float:
    """The last Yes or No in the answer."""
    found = re.findall(r"\b(yes|no)\b", as_text(_main(answer)).casefold())
    return float(found[-1:] == [normalise(item.expected)])


def code(item: Item, answer: JsonValue) -> float:
    return float(passes(item.text, as_text(_main(answer)), item.tests or ""))


def calls(item: Item, answer: JsonValue) -> float:
    """The answer is the list of the tool calls that were made."""
    made = [ToolCall.model_validate(one) for one in answer] if isinstance(answer, list) else []
    return float(same_calls(made, item.expected_calls or ()))


SCORERS: dict[str, Scorer] = {scorer.__name__: scorer for scorer in (exact, number, contains, yesno, code, calls)}


def default_for(items: Sequence[Item]) -> str:
    if any(item.expected_calls is not None for item in items):
        return "calls"
    return "yesno" if {normalise(item.expected) for item in items} == _YES_NO else "exact"


def score_run(scorer: Scorer, item: Item, run: Run) -> float:
    """`calls` reads the trace, whatever the run answered. A handoff counts only if the row expects one."""
    if scorer is not calls:
        return scorer(item, run.answer)
    handoffs = {tool.name for attempt in run.attempts for tool in attempt.tools_offered if tool.handoff}
    ignored = set() if any(call.name in handoffs for call in item.expected_calls or ()) else handoffs
    made = [call for attempt in run.attempts for call in attempt.tool_calls if call.name not in ignored]
    return calls(item, as_answer(made))


def as_answer(made: Sequence[ToolCall]) -> JsonValue:
    return [{"name": call.name, "arguments": call.arguments} for call in made]


def check(items: Sequence[Item], scorer: str) -> None:
    """Refuse a stream that the scorer can't score."""
    for item in items:
        if scorer == "code":
            if not item.tests:
                raise StreamError(f'Line {item.line} has no "tests", which the code scorer runs.')
        elif scorer == "calls":
            if item.expected_calls is None:
                raise StreamError(
                    f'Line {item.line} has no "expected_calls" to score the tool calls against. '
                    "Write [] if no tool should be called, or choose another --scorer."
                )
        elif item.expected is None:
            named = "" if any(one.expected is not None for one in items) else " Name it with --column expected=NAME."
            hint = " Its tests would run model-written code: allow that with --scorer code." if item.tests else ""
            raise StreamError(f'Line {item.line} has no "expected" to score the answer against.{hint or named}')
        elif scorer == "yesno" and normalise(item.expected) not in _YES_NO:
            raise StreamError(f'Line {item.line}: "expected" is neither Yes nor No. Choose another --scorer.')
        elif scorer == "number" and last_number(as_text(item.expected)) is None:
            raise StreamError(f'Line {item.line}: "expected" holds no number. Choose another --scorer.')


def _main(answer: JsonValue) -> JsonValue:
    return list(answer.values())[-1] if isinstance(answer, dict) and answer else answer
