"""The scorers of `coevo run`."""

import re
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction

from pydantic import JsonValue

from coevo_plugins.files.header import StreamError
from coevo_plugins.records.answers import answer_key, as_number, as_text, is_prose, normalise, stated_result
from coevo_plugins.records.episode import Run
from coevo_plugins.records.matching import compare, has_words, main_field, matches, structured
from coevo_plugins.records.thinking import said
from coevo_plugins.records.trace import ToolCall, same_calls
from coevo_plugins.streams.code import passes
from coevo_plugins.streams.harness import runnable
from coevo_plugins.streams.numbers import quantities
from coevo_plugins.streams.reader import Item

Scorer = Callable[[Item, JsonValue], float | None]
"""It gives None for an answer that it can't read."""

_YES_NO = {"yes", "no"}
_ASSERTION = re.compile(
    r"(not-)?(i?contains(-\w+)?|equals|regex|starts-with|is-\w+|javascript|python|llm-rubric|similar|grade|fn):", re.A
)


def exact(item: Item, answer: JsonValue) -> float | None:
    """The answer and nothing more, or a result that is marked. It has no score if it is among other words."""
    if isinstance(item.expected, dict):
        return None if (score := compare(answer, item.expected)) is None else float(score == 1)
    rights = [item.expected] if isinstance(structured(_main(answer)), list) else accepted(item)
    return _best(None if (score := compare(said(answer), right)) is None else score == 1 for right in rights)


def json(item: Item, answer: JsonValue) -> float | None:
    """The same value as a whole. A list is one answer, and no field may be added."""
    return _best(matches(one, structured(item.expected)) for one in (answer, _main(answer)))


def number(item: Item, answer: JsonValue) -> float | None:
    """The result that the answer marks as final, or else its last number. No score if only an earlier one is right."""
    text, rights = as_text(_main(answer)), [_final_number(one) for one in accepted(item)]
    if (found := _final_number(text)) is not None and found in rights:
        return 1.0
    declared = stated_result(text) or (is_prose(text) and answer_key(text))
    return None if not declared and any(one in rights for one in quantities(text) if one is not None) else 0.0


def contains(item: Item, answer: JsonValue) -> float:
    return float(any(has_words(normalise(_main(answer)), normalise(one)) for one in accepted(item)))


def yesno(item: Item, answer: JsonValue) -> float | None:
    """The last Yes or No in the answer. One that a word follows, as in "no doubt", counts only if there is no other."""
    text = re.sub(r"\byes(?: or |/)no\b", "", as_text(_main(answer)).casefold())  # that is the question
    found = re.findall(r"\b(yes|no)\b(?![ -]\w)", text) or re.findall(r"\b(yes|no)\b", text)
    if found[-1:] == [right := normalise(item.expected)]:
        return 1.0
    # "Yes. They never said no." opens with one and only mentions the other.
    return None if found and re.match(rf"\W*{right}\b(?![ -]\w)", text) and not matches(text, found[-1]) else 0.0


def _best(verdicts: Iterable[bool | None]) -> float | None:
    found = set(verdicts)
    return 1.0 if True in found else None if None in found else 0.0


def code(item: Item, answer: JsonValue) -> float:
    return float(passes(item.text, as_text(_main(answer)), runnable(_tests(item), item.text, item.entry_point)))


def calls(item: Item, answer: JsonValue) -> float:
    """The answer is the list of the tool calls that were made."""
    made = [ToolCall.model_validate(one) for one in answer] if isinstance(answer, list) else []
    return float(same_calls(made, item.expected_calls or ()))


SCORERS: dict[str, Scorer] = {one.__name__: one for one in (exact, json, number, contains, yesno, code, calls)}


def accepted(item: Item) -> list[JsonValue]:
    """A list of plain values is a list of right answers, of which any will do."""
    right = item.expected
    plain = isinstance(right, list) and right and not any(isinstance(one, dict | list) for one in right)
    return right if plain and isinstance(right, list) else [right]


def right_answer(item: Item, scorer: Scorer) -> JsonValue:
    """The one to show as an example."""
    return None if scorer is calls else item.expected if scorer is json else accepted(item)[0]


def default_for(items: Sequence[Item]) -> str:
    if any(item.expected_calls is not None for item in items):
        return "calls"
    results = [stated_result(item.expected) if is_prose(item.expected) else None for item in items]  # type: ignore[arg-type]
    if all(result and as_number(normalise(result)) is not None for result in results):
        return "number"
    if any(not isinstance(one, str) for item in items if isinstance(item.expected, list) for one in item.expected):
        return "json"
    return "yesno" if {normalise(item.expected) for item in items} == _YES_NO else "exact"


def doubts(items: Sequence[Item], scorer: str) -> list[str]:
    """Why the scorer may not suit a stream that it can score."""
    found = []
    prose = [one for one in items if is_prose(right := accepted(one)[0]) and not stated_result(str(right))]
    if scorer in ("exact", "contains") and len(prose) > len(items) / 2 and is_prose(structured(prose[0].expected)):
        found.append(
            f"The right answers are prose, as on line {prose[0].line}, and the {scorer} scorer accepts only those very "
            "words. If they end in a result, use --scorer number or --scorer yesno."
        )
    if scorer != "json" and (listed := next((one for one in items if len(accepted(one)) > 1), None)):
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
        elif scorer == "yesno" and normalise(item.expected) not in _YES_NO:
            raise StreamError(f'Line {item.line}: "expected" is neither Yes nor No. Choose another --scorer.')
        elif scorer == "number" and _final_number(accepted(item)[0]) is None:
            raise StreamError(f'Line {item.line}: "expected" holds no number. Choose another --scorer.')


def _tests(item: Item) -> str:
    return f"{item.test_setup or ''}\n{item.tests or ''}"


def _main(answer: JsonValue) -> JsonValue:
    return said(main_field(answer) if isinstance(answer, dict) and answer else answer)


def _final_number(value: JsonValue) -> Fraction | None:
    text = as_text(value)
    return (quantities(stated_result(text) or "") or quantities(text) or [None])[-1]
