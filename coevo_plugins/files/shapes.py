"""Tasks in the shapes that other tools write: chat messages, an instruction with or without an input, and answers."""

from collections.abc import Collection
from typing import Any

from coevo_plugins.files.ratings import read_score
from coevo_plugins.records.answers import normalise

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system", "function": "tool"}


def as_task(fields: dict[str, Any], columns: Collection[str]) -> dict[str, Any]:
    """Raises `ValueError` where part of a task would be lost."""
    if _is_chat(fields.get("text")):
        chat = _from_chat(fields["text"], "tools" in fields)
        if "expected" in chat and "label" in columns and read_score(fields.get("expected")) in (0, 1):
            raise ValueError("its label may be a rating of its last reply. Rename that column score, or else expected")
        fields = chat | {k: v for k, v in fields.items() if k != "text"}
    elif "text" not in fields and "instructions" in fields and "instruction" in map(str.casefold, columns):
        fields["text"] = fields.pop("instructions")
    right = fields.get("expected")
    text, told = fields.get("text"), fields.get("instructions")
    whole = isinstance(text, str) and isinstance(told, str) and told in text and {"text", "input"} <= set(columns)
    if whole and isinstance(right, str) and str(text).rstrip().endswith(right.strip()):
        raise ValueError("its text is the whole prompt, with the right answer. Name the task: --column text=input")
    if _is_chat(right):
        fields["expected"] = _text(fields["expected"][-1])
    # SQuAD marks each answer's place in the passage.
    elif isinstance(right, dict) and right.keys() == {"text", "answer_start"}:
        fields["expected"] = right["text"]
    elif isinstance(right, list) and right and all(isinstance(one, dict) and "answer_start" in one for one in right):
        fields["expected"] = list(dict.fromkeys(one.get("text") for one in right))
    return fields


def _is_chat(value: Any) -> bool:
    messages = isinstance(value, list) and all(isinstance(one, dict) and one.keys() & {"role", "from"} for one in value)
    return bool(value) and messages


def _from_chat(messages: list[dict[str, Any]], has_tools: bool) -> dict[str, Any]:
    """The user's last message is the task, with any turns before it. What follows it is the right answer."""
    system = [_text(one) for one in messages if _role(one) == "system" and not _is_example(one)]
    turns = [one for one in messages if _role(one) != "system" or _is_example(one)]
    if (last := max((at for at, one in enumerate(turns) if _role(one) == "user"), default=None)) is None:
        if not system:
            raise ValueError("its messages have none from the user")
        turns, last = [{"role": "user", "content": system.pop()}, *turns], 0
    asked = "\n\n".join(map(_turn, turns[: last + 1])) if last else _text(turns[0])
    replies = [one for one in turns[last + 1 :] if _role(one) == "assistant" and one.get("weight") != 0]
    rounds = [own for one in replies if (own := _calls(one))]
    # A model that is offered the row's tools is called once, since nothing can run them.
    calls = [call for own in rounds[: 1 if has_tools else None] for call in own]
    found = {"text": asked, "instructions": "\n\n".join(system), "expected": _text(replies[-1]) if replies else ""}
    found = {name: value for name, value in found.items() if value.strip()}
    return found | ({"expected_calls": calls} if calls or (has_tools and replies) else {})


def _role(message: dict[str, Any]) -> str:
    role = normalise(given := str(message.get("role") or message.get("from")))
    if (role := _ROLES.get(role, role)) not in ("system", "user", "assistant", "tool"):
        raise ValueError(f"a message has the role {given!r:.40}, and not system, user, assistant or tool")
    return role


def _is_example(message: dict[str, Any]) -> bool:
    return str(message.get("name")).startswith("example_")


def _calls(message: dict[str, Any]) -> list[Any]:
    return [*(message.get("tool_calls") or ()), *filter(None, [message.get("function_call")])]


def _turn(message: dict[str, Any]) -> str:
    speaker = message["name"].replace("_", " ") if _is_example(message) else _role(message)
    called = (call.get("function", call) if isinstance(call, dict) else call for call in _calls(message))
    return " ".join(filter(None, (f"{speaker.capitalize()}:", _text(message), *(f"(calls {one})" for one in called))))


def _text(message: dict[str, Any]) -> str:
    content = message.get("content", message.get("value"))
    parts = content if isinstance(content, list) else [content or ""]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("a message holds something other than text, such as an image, which a task file can't")
    return "\n".join(map(str, texts))
