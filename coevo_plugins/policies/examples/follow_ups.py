"""Giving an example what it needs to make sense: its date, and the earlier turns of its conversation."""

import re

from pydantic import JsonValue

from coevo_plugins import Attempt, Context, DataKey, Task, as_text
from coevo_plugins.policies.common.quoting import quote

_ASKING = "?\uff1f\u061f"  # with the Chinese and Arabic marks
_ENDS = _ASKING + ".!\n\u3002\uff01\u0964"
_QUESTION = re.compile(f"(?<![^{_ENDS}])[^{_ENDS}]*[{_ASKING}]")
_TURNS, _TURN_CHARS = 4, 300


def with_background(
    ctx: Context, task: Task, attempt: Attempt, date: str | None, given: JsonValue, data: dict[str, JsonValue]
) -> tuple[JsonValue, dict[str, JsonValue]]:
    """An example's input, and the adapter's data, which may hold a copy of it."""
    told = (
        ctx.prompt("example_follow_up", earlier=_earlier(task, attempt), text=task.text) if task.earlier else task.text
    )
    told = ctx.prompt("example_date", date=date, text=told) if date else told
    return _with_turns(given, task, told), {name: _retold(part, task.text, told) for name, part in data.items()}


def _earlier(task: Task, attempt: Attempt) -> str:
    """The last few turns. Of a tool agent's replies only the questions are kept, since the rest hold tools' results."""
    heard = attempt.trace[0].data.get(DataKey.CONVERSATION, attempt.trace[0].input) if attempt.trace else None
    heard = heard if isinstance(heard, list) else []
    heard = [one for one in heard if isinstance(one, dict) and not one.get("injected")]
    chat = [(one.get("role"), as_text(one.get("content"))) for one in heard if isinstance(one, dict)]
    now = max((at for at, (_, text) in enumerate(chat) if task.text in text), default=0)
    turns = [(role, text) for role, text in chat[:now] if text and role in ("user", "assistant")]
    # A user's message that isn't among the earlier turns was added by the application, and may be about that person.
    turns = [(role, text) for role, text in turns if role != "user" or any(text in one for one in task.earlier)]
    if attempt.tools:
        asked = [(role, " ".join(_QUESTION.findall(text)).strip() if role != "user" else text) for role, text in turns]
        turns = [(role, text) for role, text in asked if text and (role != "user" or text in task.earlier)]
    turns = turns or [("user", text) for text in task.earlier]
    return "\n".join(f"{role}: {quote(text, _TURN_CHARS)}" for role, text in turns[-_TURNS:])


def _retold(value: JsonValue, text: str, told: str) -> JsonValue:
    """With the turns before it put in front of the task's text, wherever that stands."""
    if isinstance(value, dict):
        return {name: _retold(part, text, told) for name, part in value.items()}
    if isinstance(value, list):
        return [_retold(part, text, told) for part in value]
    return told + value[len(text) :] if isinstance(value, str) and value.startswith(text) else value


def _texts(given: JsonValue) -> list[str]:
    return [part for part in (given.values() if isinstance(given, dict) else ()) if isinstance(part, str) and part]


def _with_turns(given: JsonValue, task: Task, told: str) -> JsonValue:
    """Where the task's text is joined from several fields, the earlier turns go in front of the first."""
    first = next((text for text in _texts(given) if task.text.startswith(f"{text}\n")), None)
    if first is None:
        return _retold(given, task.text, told)
    return _retold(given, first, told.replace(task.text, first))
