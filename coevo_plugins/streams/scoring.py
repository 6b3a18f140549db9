"""Choosing a scorer for a stream, and giving it the parts of a row that it needs."""

import re
from collections.abc import Callable, Sequence

from pydantic import JsonValue

from coevo_plugins.files.header import StreamError
from coevo_plugins.records.answers import as_number, as_text, is_prose, normalise, stated_result
from coevo_plugins.records.run import Run
from coevo_plugins.records.trace import ToolCall, same_calls
from coevo_plugins.scorers import text
from coevo_plugins.scorers.code import passes
from coevo_plugins.scorers.harness import runnable
from coevo_plugins.scorers.matching import structured
from coevo_plugins.scorers.numbers import final_number
from coevo_plugins.scorers.text import accepted
from coevo_plugins.streams.reader import Item

Scorer = Callable[[Item, JsonValue], float | None]
"""It gives None for an answer that it can't read."""

_YES_NO = ("no", "yes")
_ASSERTION = re.compile(
    r"(not-)?(i?contains(-\w+)?|equals|regex|starts-with|is-\w+|javascript|python|llm-rubric|similar|grade|fn):", re.A
)


def _on_rows(scorer: Callable[[JsonValue, JsonValue], float | None]) -> Scorer:
    return lambda item, answer: scorer(answer, item.expected)


def yesno(item: Item, answer: JsonValue) -> float | None:
    return text.last_label(answer, item.expected, _labels(item))


def code(item: Item, answer: JsonValue) -> float:
    return float(passes(item.text, as_text(text.main(answer)), runnable(_tests(item), item.text, item.entry_point)))


def calls(item: Item, answer: JsonValue) -> float:
    """The answer is the list of the tool calls that were made."""
    made = [ToolCall.model_validate(one) for one in answer] if isinstance(answer, list) else []
    return float(same_calls(made, item.expected_calls or ()))


SCORERS = {one.__name__: _on_rows(one) for one in (text.exact, text.json, text.number, text.contains)}
SCORERS |= {"yesno": yesno, "code": code, "calls": calls}


def right_answer(item: Item, scorer: Scorer) -> JsonValue:
    """The one to show as an example."""
    return None if scorer is calls else item.expected if scorer is SCORERS["json"] else accepted(item.expected)[0]


def default_for(items: Sequence[Item]) -> str:
    if any(item.expected_calls is not None for item in items):
        return "calls"
    results = [stated_result(item.expected) if is_prose(item.expected) else None for item in items]  # type: ignore[arg-type]
    if all(result and as_number(normalise(result)) is not None for result in results):
        return "number"
    if any(not isinstance(one, str) for item in items if isinstance(item.expected, list) for one in item.expected):
        return "json"
    return "yesno" if {normalise(item.expected) for item in items} == set(_YES_NO) else "exact"


def doubts(items: Sequence[Item], scorer: str) -> list[str]:
    """Why the scorer may not suit a stream that it can score."""
    found = []
    prose = [one for one in items if is_prose(right := accepted(one.expected)[0]) and not stated_result(str(right))]
    if scorer in ("exact", "contains") and len(prose) > len(items) / 2 and is_prose(structured(prose[0].expected)):
        found.append(
            f"The right answers are prose, as on line {prose[0].line}, and the {scorer} scorer accepts only those very "
            "words. If they end in a result, use --scorer number."
        )
    if scorer != "json" and (listed := next((one for one in items if len(accepted(one.expected)) > 1), None)):
        found.append(
            f"A list, as on line {listed.line}, is read as right answers of which any will do. "
            "If the whole list is the answer, use --scorer json."
        )
    return found


def score_run(scorer: Scorer, item: Item, run: Run) -> float | None:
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
            try:
                runnable(_tests(item), item.text, item.entry_point)
            except ValueError as error:
                raise StreamError(f"Line {item.line}: {error}.") from None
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
        elif isinstance(item.expected, str) and _ASSERTION.match(item.expected):
            raise StreamError(
                f"Line {item.line}: {item.expected[:40]!r} looks like an assertion, and not like an answer. Give the "
                "answer alone, and say how to compare it with --scorer, such as --scorer contains."
            )
        elif scorer == "yesno" and normalise(item.expected) not in _labels(item):
            raise StreamError(
                f'Line {item.line}: "expected" is not one of a few short labels. Choose another --scorer.'
            )
        elif scorer == "number" and final_number(accepted(item.expected)[0]) is None:
            raise StreamError(f'Line {item.line}: "expected" holds no number. Choose another --scorer.')


def _tests(item: Item) -> str:
    return f"{item.test_setup or ''}\n{item.tests or ''}"


def _labels(item: Item) -> Sequence[str]:
    """A file in which every answer is the same doesn't show what the other would be."""
    return item.labels if len(item.labels) > 1 else _YES_NO
