"""Tasks in the shapes that other tools write: chat messages, an instruction with or without an input, and answers."""

from collections.abc import Collection
from typing import Any

from coevo_plugins.files import chats
from coevo_plugins.files.ratings import is_rating, read_score


def as_tasks(fields: dict[str, Any], columns: Collection[str], *, answered: bool) -> list[dict[str, Any]]:
    """One row's tasks. `answered` says that each needs its answer. Raises `ValueError` if a part would be lost."""
    if "inputs" in columns:  # LangSmith's
        fields = fields | {name: only(fields[name]) for name in ("text", "expected") if name in fields}
    if replies := chats.chat_in(fields.get("expected")):
        last = max((at for at, one in enumerate(replies) if one["role"] == "user"), default=-1)
        own = [one for one in replies[last + 1 :] if one["role"] == "assistant"]
        calls = [call for one in own for call in one["tool_calls"]]
        fields = chats.answer_in(own, calls) | {name: one for name, one in fields.items() if name != "expected"}
    if not (messages := chats.chat_in(fields.get("text"))):
        return [_checked(fields, columns)]
    rated, told = any(map(is_rating, columns)), bool(fields.keys() & {"expected", "expected_calls"})
    how = {"finished": (answered or rated) and not told, "every_action": rated and not told}
    found = list(chats.tasks_in(messages, has_tools="tools" in fields, **how))
    replied = messages[-1]["role"] == "assistant"
    if replied and "label" in columns and read_score(fields.get("expected")) in (0, 1):
        raise ValueError("its label may be a rating of its last reply. Rename that column score, or else expected")
    return [_checked(one | {name: own for name, own in fields.items() if name != "text"}, columns) for one in found]


def only(value: Any) -> Any:
    """An object's messages, or its one field. Several fields stay as they are."""
    while isinstance(value, dict) and not chats.chat_in(value):
        if isinstance(choices := value.get("choices") or value.get("generations"), list) and isinstance(
            choices[0], dict | list
        ):
            value = choices[0][0] if isinstance(choices[0], list) else choices[0]
        elif name := next((one for one in ("messages", "message") if isinstance(value.get(one), dict | list)), None):
            value = value[name]
        elif len(value) == 1:
            (value,) = value.values()
        else:
            break
    return value


def _checked(fields: dict[str, Any], columns: Collection[str]) -> dict[str, Any]:
    if "text" not in fields and "instructions" in fields and "instruction" in map(str.casefold, columns):
        fields["text"] = fields.pop("instructions")
    right = fields.get("expected")
    text, told = fields.get("text"), fields.get("instructions")
    whole = isinstance(text, str) and isinstance(told, str) and told in text and {"text", "input"} <= set(columns)
    if whole and isinstance(right, str) and str(text).rstrip().endswith(right.strip()):
        raise ValueError("its text is the whole prompt, with the right answer. Name the task: --column text=input")
    # SQuAD marks each answer's place in the passage.
    if isinstance(right, dict) and right.keys() == {"text", "answer_start"}:
        fields["expected"] = right["text"]
    elif isinstance(right, list) and right and all(isinstance(one, dict) and "answer_start" in one for one in right):
        fields["expected"] = list(dict.fromkeys(one.get("text") for one in right))
    return fields
