"""Showing a judge the steps that led to an answer."""

from collections.abc import Sequence

from coevo_plugins import Attempt, Task, as_text
from coevo_plugins.policies.common.quoting import steps_of

_OPENING = 200  # a long input has lost its middle in the trace, so it is recognised by how it begins


def judged_steps(task: Task, attempts: Sequence[Attempt]) -> str:
    """Each step on a new line. Empty for one model call that was given only the task, which a judge already sees."""
    return "" if _is_plain(task, attempts) else "".join(f"\n{line}" for line in steps_of(task, attempts))


def _is_plain(task: Task, attempts: Sequence[Attempt]) -> bool:
    steps = [step for attempt in attempts for step in attempt.trace]
    if len(steps) != 1 or steps[0].tool_calls:
        return False
    if isinstance(given := steps[0].input, list):
        parts = [message.get("content") for message in given if isinstance(message, dict)]
    else:
        parts = list(given.values()) if isinstance(given, dict) else [given]
    seen = [task.query, *map(as_text, task.data.values() if isinstance(task.data, dict) else ())]
    return all(any(as_text(part)[:_OPENING] in text for text in seen) for part in parts)
