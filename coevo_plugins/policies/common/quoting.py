"""Putting users' text, and what agents did with it, into our own prompts."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from pydantic import JsonValue

from coevo_plugins import Attempt, Context, Episode, Task, Tool, ToolCall, TraceStep, as_text, shorten

Quote = Callable[[JsonValue, int], str]

_STEP_CHARS, _RESULT_CHARS = 900, 500
_LINES, _TOOLS, _EARLIER = 40, 30, 6
_WORTH_REPEATING = 30  # characters
_ABOVE = "[as above]"


def quote(value: JsonValue, limit: int = 2000) -> str:
    """As a JSON string, which no content can break out of. A long text loses its middle."""
    text = as_text(value if isinstance(value, str) else shorten(value, limit))
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return json.dumps(text, ensure_ascii=False)


def numbered(texts: Sequence[str], label: str = "") -> str:
    return "\n".join(f"{label}{at}. {quote(text)}" for at, text in enumerate(texts, 1))


def case(episode: Episode, answer: JsonValue, seen: set[str] | None = None) -> str:
    """A rated task and one answer to it, with the steps that led there, for a model to reflect on.

    Give the cases of one prompt the same `seen`, so that the lines which their agents' prompts share are shown once.
    """
    run = next((one for one in reversed(episode.runs) if one.answer == answer), None)
    verdict = run.verified if run and episode.by_verifier else None
    score = verdict.value if verdict else episode.score
    attempts = (run if run and answer != episode.answer else episode.runs[episode.chosen]).attempts
    given, several = episode.feedback, len(attempts) > 1
    wanted = given.expected_calls if given else None
    asked = {"Instructions": _unseen(episode.task.instructions, seen), "Task": episode.task.query}
    said = as_text(answer) or "(none that could be read)"
    only_calls = isinstance(answer, list) and any(attempt.tool_calls for attempt in attempts)
    rated = {
        "Answer given": None if only_calls else said,
        f"Right output of {given.seat}" if given and given.seat and several else "Right answer": episode.expected,
        f"Comment from {'the user' if episode.staff_comment else 'a customer, who may be wrong'}": episode.comment,
        "Rule from the user": "\n".join(given.rules) if given and given.rules else None,
        "Who should have taken it": given.speaker if given else None,
        "Comment from the scorer": verdict.comment if verdict else episode.critique,
        **{f"Comment from the scorer on {seat}": own.comment for seat, own in episode.seat_scores.items()},
        "At fault": f"{', '.join(episode.blame.seats)}: {episode.blame.reason}" if episode.blame and several else None,
    }
    lines = [
        *_labelled(asked),
        *steps_of(episode.task, attempts, seen=seen),
        *([] if wanted is None else [f"Right tool calls: {', '.join(map(call_text, wanted)) or 'none'}"]),
        *_labelled(rated),
        *([] if score is None else [f"The team's score, from 0 to 1: {score:.2g}"]),
    ]
    return "\n".join(lines)


def steps_of(task: Task, attempts: Sequence[Attempt], show: Quote = quote, seen: set[str] | None = None) -> list[str]:
    """A line for each thing that happened between the task and its answer. None for one plain model call."""
    steps = sorted(((step, attempt) for attempt in attempts for step in attempt.trace), key=lambda pair: pair[0].order)
    lines, shown = [], {task.text}
    for step, attempt in steps:
        who = attempt.agent if len(attempts) > 1 else "The agent"
        lines += [f"{who} was given {show(_unseen(part, seen), _STEP_CHARS)}" for part in _news(step, shown)]
        if step.error:
            lines.append(f"{who} failed with {show(step.error, _RESULT_CHARS)}")
        if step.output and (len(attempts) > 1 or step is not steps[-1][0]):
            lines.append(f"{who} said {show(step.output, _STEP_CHARS)}")
        for call in step.tool_calls:
            outcome = "failed with" if call.error else "returned" if call.result is not None else ""
            came = f", which {outcome} {show(call.error or call.result, _RESULT_CHARS)}" if outcome else ""
            lines.append(f"{who} called {call_text(call, show)}{came}")
        shown |= {as_text(part) for part in (step.output.values() if isinstance(step.output, dict) else [step.output])}
    return lines if len(lines) <= _LINES else [*lines[: _LINES // 2], "[...]", *lines[-_LINES // 2 :]]


def call_text(call: ToolCall, show: Quote = quote) -> str:
    arguments = (f"{_name(name)}={_argument(value, show)}" for name, value in call.arguments.items())
    return f"{_name(call.name)}({', '.join(arguments)})"


def setting(ctx: Context, attempt: Attempt) -> list[str]:
    """Lines that give a seat's own instructions and its tools."""
    own = (attempt.setup and attempt.setup.instructions) or getattr(ctx.seats.get(attempt.agent), "description", "")
    called = {call.name for call in attempt.tool_calls}
    tools = sorted(attempt.tools_offered, key=lambda tool: tool.name not in called)[:_TOOLS]
    return [*_labelled({"Its instructions": own or None}), *(f"Its tool {_signature(tool)}" for tool in tools)]


def _signature(tool: Tool) -> str:
    arguments = tool.parameters.get("properties")

    def described(name: str, schema: JsonValue) -> str:
        hints = [schema[key] for key in ("description", "enum") if isinstance(schema, dict) and schema.get(key)]
        hints = [hint for hint in hints if hint != name]
        return f"{_name(name)}: {quote(' '.join(map(as_text, hints)), 200)}" if hints else _name(name)

    listed = [described(*pair) for pair in arguments.items()] if isinstance(arguments, dict) else []
    return f"{_name(tool.name)}({', '.join(listed)}): {quote(tool.description, 300)}"


def _news(step: TraceStep, shown: set[str]) -> Iterator[JsonValue]:
    """The parts of a step's input that the reader hasn't seen yet."""
    if isinstance(step.input, list):
        texts = [one for one in step.input if isinstance(one, dict) and one.get("content")][-_EARLIER:]
        parts = [(one["content"], f"{one.get('name') or one.get('role')}: {one['content']}") for one in texts]
    elif isinstance(step.input, dict):
        parts = [(value, f"{name}: {as_text(shorten(value, _STEP_CHARS))}") for name, value in step.input.items()]
    else:
        parts = [(step.input, as_text(step.input))] * (step.input is not None)
    for value, text in parts:
        if as_text(value) not in shown:
            shown.add(as_text(value))
            yield text


def _unseen(text: JsonValue, seen: set[str] | None) -> JsonValue:
    if seen is None or not isinstance(text, str) or len(text) > _STEP_CHARS:  # a longer one isn't shown whole
        return text
    lines = [_ABOVE if line in seen else line for line in text.splitlines() if line]
    seen.update(line for line in lines if len(line) > _WORTH_REPEATING)
    return (
        "\n".join(line if line == _ABOVE else "\n".join(same) for line, same in groupby(lines))
        if _ABOVE in lines
        else text
    )


def _argument(value: JsonValue, show: Quote) -> str:
    return json.dumps(value) if isinstance(value, int | float | None) else show(value, _RESULT_CHARS)


def _name(name: str) -> str:
    """A model may call a tool by any name at all."""
    return name if name.replace("-", "_").replace(".", "_").isidentifier() else quote(name, 100)


def _labelled(values: Mapping[str, JsonValue]) -> list[str]:
    return [f"{label}: {quote(value)}" for label, value in values.items() if value is not None]
