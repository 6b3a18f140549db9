"""A conversation in a file, as a task with its right answer. It may be in OpenAI's, ShareGPT's or LangChain's form."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from coevo_plugins.records.answers import normalise
from coevo_plugins.records.chat import Message

_ROLES = {
    **dict.fromkeys(("human", "humanmessage", "prompter"), "user"),
    **dict.fromkeys(("gpt", "model", "ai", "aimessage", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("developer", "systemmessage"), "system"),
    **dict.fromkeys(
        ("function", "toolmessage", "observation", "function response", "tool response", "ipython"), "tool"
    ),
    **dict.fromkeys(("function call", "tool call"), "call"),
}
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.S)
_UNSAID = ("tool_use", "tool_call", "function_call", "thinking", "redacted_thinking", "reasoning")
_OWN = {"role", "from", "type", "content", "value", "name", "tool_calls", "function_call", "weight"}


def chat_in(value: Any) -> list[Message] | None:
    """The messages that a cell holds, or None if it holds something else."""
    while isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    if isinstance(value, list) and len(value) > 1 and all(isinstance(one, list) and chat_in(one) for one in value):
        raise ValueError("it has several turns of questions with no replies between them. Keep one turn in a row")
    found = [_unwrapped(one) for one in (value if isinstance(value, list) else [value])]
    is_chat = all(isinstance(one, dict) and _is_message(one, alone=not isinstance(value, list)) for one in found)
    return [_message(one) for one in found] if found and is_chat else None


def tasks_in(messages: list[Message], *, has_tools: bool, finished: bool, every_action: bool) -> Iterator[Message]:
    """The user's last turn is the task, with any turns before it. What follows it is the right answer.

    Args:
        messages: From `chat_in`.
        has_tools: Whether a model will be offered the row's tools. It is called once, since nothing can run them.
        finished: Whether a last message that got no reply, such as a goodbye, is no task.
        every_action: Whether each earlier turn that led to a tool call is a task too.
    """
    system = [one["content"] for one in messages if one["role"] == "system" and not _is_example(one)]
    turns = [one for one in messages if one["role"] != "system" or _is_example(one)]
    if all(one["role"] != "user" for one in turns):
        if not system:
            raise ValueError("its messages have none from the user")
        turns = [{"role": "user", "content": system.pop()}, *turns]
    roles = [one["role"] for one in turns]
    ends = [at for at, role in enumerate(roles) if role == "user" and roles[at + 1 : at + 2] != ["user"]]
    ends = ends[:-1] if finished and roles[-1] == "user" and len(ends) > 1 else ends
    for last in ends:
        until = roles.index("user", last + 1) if "user" in roles[last + 1 :] else len(turns)
        replies = [one for one in turns[last + 1 : until] if one["role"] == "assistant" and one.get("weight") != 0]
        rounds = list(filter(None, (_worked(turns, one) for one in replies)))
        calls = [call for own in rounds[: 1 if has_tools else None] for call in own]
        if last == ends[-1] or (calls and every_action):
            first_turn = set(roles[: last + 1]) == {"user"}
            asked = [one["content"] if first_turn else _turn(one) for one in turns[: last + 1]]
            found = {"text": "\n\n".join(asked), "instructions": "\n\n".join(system)}
            yield {name: text for name, text in found.items() if text.strip()} | answer_in(replies, calls, has_tools)


def answer_in(replies: list[Message], calls: list[Any], has_tools: bool = False) -> Message:
    """With "about": the replies' other keys, which may be ratings."""
    found: Message = {"expected": replies[-1]["content"]} if replies and replies[-1]["content"].strip() else {}
    found |= {"expected_calls": calls} if calls or (has_tools and replies) else {}
    return found | {"about": [{name: one[name] for name in one.keys() - _OWN} for one in replies]}


def _worked(turns: list[Message], reply: Message) -> list[Any]:
    """A reply's calls, less those whose result is marked as an error. tau-bench's mark is the text's first word."""
    after = next(at for at, one in enumerate(turns, 1) if one is reply)
    results = list(takewhile(lambda one: one["role"] == "tool", turns[after:]))
    ids = [call.get("id") if isinstance(call, dict) else None for call in reply["tool_calls"]]
    failed = {
        ids.index(id) if (id := one.get("tool_call_id")) and id in ids else at
        for at, one in enumerate(results)
        if one.get("status") == "error" or one.get("is_error") or one["content"].startswith("Error:")
    }
    return [call for at, call in enumerate(reply["tool_calls"]) if at not in failed]


def _unwrapped(message: Any) -> Any:
    """LangChain has two stored forms, each with the message's fields one level down."""
    if isinstance(message, dict) and "lc" in message and isinstance(message.get("kwargs"), dict):
        return {**message["kwargs"], "type": message["id"][-1]}
    if isinstance(message, dict) and message.keys() == {"type", "data"} and isinstance(message["data"], dict):
        return {**message["data"], "type": message["type"]}
    return message


def _is_message(given: Message, alone: bool) -> bool:
    typed = normalise(str(given.get("type"))) in (*_ROLES, "system", "tool") and "content" in given
    said = bool(given.keys() & {"content", "value", "tool_calls"})
    return typed or (bool(given.keys() & {"role", "from"}) and (said or not alone))


def _message(given: Message) -> Message:
    name = str(given.get("role") or given.get("from") or given.get("type"))
    role = _ROLES.get(role := normalise(name.replace("_", " ")), role)
    if role not in ("system", "user", "assistant", "tool", "call"):
        raise ValueError(f"a message has the role {name!r:.40}, and not system, user, assistant or tool")
    content = given.get("content", given.get("value"))
    calls = [*(given.get("tool_calls") or ()), *filter(None, [given.get("function_call")])]
    if role == "call":
        return given | {"role": "assistant", "content": "", "tool_calls": _calls(content)}
    parts = content if isinstance(content, list) else [content or ""]
    used = [one for one in parts if isinstance(one, dict) and one.get("type") == "tool_use"]
    calls = calls or [{"name": one.get("name"), "arguments": one.get("input")} for one in used]
    if parts and all(isinstance(one, dict) and one.get("type") == "tool_result" for one in parts):
        role, given = "tool", given | {"is_error": all(isinstance(one, dict) and one.get("is_error") for one in parts)}
    unsaid = [one for one in parts if isinstance(one, dict) and one.get("type") in _UNSAID]
    text = _text([one for one in parts if one not in unsaid], role)
    if role == "assistant" and (tagged := _TAGGED_CALL.findall(text)):
        calls, text = [*calls, *(call for one in tagged for call in _calls(one))], _TAGGED_CALL.sub("", text).strip()
    return given | {"role": role, "content": text, "tool_calls": calls}


def _text(parts: list[Any], role: str) -> str:
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if all(isinstance(text, str) for text in texts):
        return "\n".join(map(str, texts))
    if role == "tool":
        return json.dumps(parts[0] if len(parts) == 1 else parts, ensure_ascii=False)
    raise ValueError("a message holds something other than text, such as an image, which a task file can't")


def _calls(given: Any) -> list[Any]:
    try:
        data = json.loads(given) if isinstance(given, str) else given
    except ValueError:
        raise ValueError(f"a tool call is not JSON: {given!r:.80}") from None
    return data if isinstance(data, list) else [data]


def _is_example(message: Message) -> bool:
    return str(message.get("name")).startswith("example_")


def _turn(message: Message) -> str:
    speaker = message["name"].replace("_", " ") if _is_example(message) else message["role"]
    called = (call.get("function", call) if isinstance(call, dict) else call for call in message.get("tool_calls", ()))
    return " ".join(
        filter(None, (f"{speaker.capitalize()}:", message["content"], *(f"(calls {one})" for one in called)))
    )
