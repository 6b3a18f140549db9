"""The scorers of `coevo run`."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction

from pydantic import JsonValue

from coevo_plugins.files.header import StreamError
from coevo_plugins.records.answers import as_number, as_text, is_prose, normalise, stated_result
from coevo_plugins.records.episode import Run
from coevo_plugins.records.matching import compare, matches, structured
from coevo_plugins.records.thinking import said
from coevo_plugins.records.trace import ToolCall, same_calls
from coevo_plugins.streams.code import passes
from coevo_plugins.streams.harness import runnable
from coevo_plugins.streams.numbers import last_quantity
from coevo_plugins.streams.reader import Item

Scorer = Callable[[Item, JsonValue], float]

_YES_NO = {"yes", "no"}
_ASSERTION = re.compile(
    r"(not-)?(i?contains(-\w+)?|equals|regex|starts-with|is-\w+|javascript|python|llm-rubric|similar|grade|fn):", re.A
)


def exact(item: Item, answer: JsonValue) -> float:
    """The answer and nothing more, unless the right one is itself a worked solution."""
    if isinstance(item.expected, dict):
        return float(compare(answer, item.expected) == 1)
    given = structured(_main(answer))

    def same(right: JsonValue) -> bool:
        typed = isinstance(given, dict | list) or type(right) in (int, float)
        if (isinstance(right, str) and stated_result(right)) or (typed and not is_prose(given)):
            return bool(matches(given, right))
        return normalise(given) == normalise(right)

    return float(any(map(same, [item.expected] if isinstance(given, list) else accepted(item))))


def json(item: Item, answer: JsonValue) -> float:
    """The same value as a whole. A list is one answer, and no field may be added."""
    return float(any(matches(one, structured(item.expected)) for one in (answer, _main(answer))))


def number(item: Item, answer: JsonValue) -> float:
    """The last number in the answer, or in the result that it marks as final."""
    found = _final_number(_main(answer))
    return float(found is not None and found in map(_final_number, accepted(item)))


def contains(item: Item, answer: JsonValue) -> float:
    """As whole words, so that "order" isn't found in "border". A script without spaces has no edges to go by."""
    text, letter = normalise(_main(answer)), r"[^\W\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]"

    def is_in(wanted: str) -> bool:
        before, after = (re.match(letter, end) for end in (wanted[:1], wanted[-1:]))
        start = r"(?<!\d[.,])(?<!(?<!\w)-)" * wanted[:1].isdigit()  # not the 5 of 3.5 or -5
        edges = f"(?<!{letter}){start}" * bool(before), rf"(?!{letter}|[+#]|[.,]\d)" * bool(after)
        return re.search(re.escape(wanted).join(edges), text) is not None

    return float(any(is_in(normalise(one)) for one in accepted(item)))


def yesno(item: Item, answer: JsonValue) -> float:
    """The last Yes or No in the answer. One that a word follows, as in "no doubt", counts only if there is no other."""
    text = re.sub(r"\byes(?: or |/)no\b", "", as_text(_main(answer)).casefold())  # that is the question
    found = re.findall(r"\b(yes|no)\b(?![ -]\w)", text) or re.findall(r"\b(yes|no)\b", text)
    return float(found[-1:] == [normalise(item.expected)])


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
    return said(list(answer.values())[-1] if isinstance(answer, dict) and answer else answer)


def _final_number(value: JsonValue) -> Fraction | None:
    text = as_text(value)
    found = last_quantity(stated_result(text) or "")
    return last_quantity(text) if found is None else found
