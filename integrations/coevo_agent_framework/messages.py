"""Between Agent Framework's messages and OpenAI's form."""

import copy
import json
from collections.abc import Iterable, Mapping
from typing import Any

from agent_framework import ChatResponse, Content, Message
from agent_framework.openai import RawOpenAIChatClient

from coevo_plugins import Usage
from coevo_plugins.kit import MessageForm

Chat = list[dict[str, Any]]


def to_openai(messages: Iterable[Message]) -> Chat:
    """Reasoning and approvals are left out."""
    chat: Chat = []
    for message in messages:
        parts = message.contents
        for one in (one for one in parts if one.type == "function_result"):
            result = {"role": "tool", "tool_call_id": one.call_id, "content": str(one.result or one.exception or "")}
            failed = one.exception or one.additional_properties.get("_approval_rejection_result")
            chat.append(result | ({"is_error": True} if failed else {}))
        text = "".join(one.text or "" for one in parts if one.type == "text")
        media = [{"type": "image_url", "image_url": {"url": one.uri}} for one in parts if one.type in ("data", "uri")]
        media += [{"type": "file", "file": {"file_id": one.file_id}} for one in parts if one.type == "hosted_file"]
        calls = [_call(one) for one in parts if one.type == "function_call"]
        if message.role != "tool" and (text or media or calls):
            content = [{"type": "text", "text": text}, *media] if media else text
            chat.append({"role": message.role, "content": content, **({"tool_calls": calls} if calls else {})})
    return chat


def from_openai(chat: Iterable[dict[str, Any]], client: Any = None) -> list[Message]:
    """The Responses client sends a message's calls before its text, so for that one the text goes on its own."""
    messages = []
    for one in chat:
        apart = one.get("content") and one.get("tool_calls") and is_responses_client(client)
        parts: Chat = [one | {"tool_calls": ()}, one | {"content": None}] if apart else [one]
        messages += [Message(part["role"], _contents(part)) for part in parts]
    return messages


def is_responses_client(client: Any) -> bool:
    return isinstance(client, RawOpenAIChatClient)


def instructions_of(options: Mapping[str, Any]) -> str:
    """Claude's may be blocks, which is how a prompt cache is marked."""
    given = options.get("instructions") or ""
    return given if isinstance(given, str) else "\n\n".join(one.get("text", "") for one in given)


def final_text(response: Any) -> str | None:
    """The answer of a reply that began with commentary. The framework keeps the phases only in the raw response."""
    raw = response
    while (inner := getattr(raw[-1] if isinstance(raw, list) and raw else raw, "raw_representation", None)) is not None:
        raw = inner
    raw = raw[-1] if isinstance(raw, list) and raw else raw
    items = [one for one in getattr(getattr(raw, "response", raw), "output", None) or () if one.type == "message"]
    final = [one for one in items if getattr(one, "phase", None) != "commentary"]
    return (
        "".join(getattr(part, "text", "") for one in final for part in one.content)
        if 0 < len(final) < len(items)
        else None
    )


def reply_of(response: ChatResponse[Any]) -> tuple[dict[str, Any], Usage]:
    parts = [part for message in response.messages if message.role == "assistant" for part in message.contents]
    reply = next(reversed(to_openai([Message("assistant", parts)])), {"role": "assistant", "content": ""})
    used = response.usage_details or {}
    usage = Usage.of_call(used.get("input_token_count"), used.get("output_token_count"), used.get("total_token_count"))
    return reply | {"content": final_text(response) or reply["content"]}, usage


def _call(call: Content) -> dict[str, Any]:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments or {}, default=str)
    return {"id": call.call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _contents(message: dict[str, Any]) -> list[Content]:
    content = message.get("content") or []
    if message["role"] == "tool":
        return [Content.from_function_result(message["tool_call_id"], result=content or "")]
    said = [Content.from_text(content)] if isinstance(content, str) else [_part(one) for one in content]
    return said + [
        Content.from_function_call(one["id"], one["function"]["name"], arguments=one["function"]["arguments"])
        for one in message.get("tool_calls", ())
    ]


def _part(part: dict[str, Any]) -> Content:
    if part["type"] == "file":
        return Content.from_hosted_file(part["file"]["file_id"])
    return Content.from_text(part["text"]) if part["type"] == "text" else Content.from_uri(part["image_url"]["url"])


def with_contents(item: Any, contents: list[Content]) -> Any:
    """A copy of a message or an update."""
    item = copy.copy(item)
    item.contents = contents
    return item


def _prefixed(message: Message, text: str) -> Message | None:
    """Some clients send each content as a message, and some providers want the roles to alternate."""
    if (
        message.role != "user"
        or not message.contents
        or any(one.type.startswith("function") for one in message.contents)
    ):
        return None
    first, *rest = message.contents
    joined = (
        [Content.from_text(f"{text}\n\n{first.text}")] if first.type == "text" else [Content.from_text(text), first]
    )
    return with_contents(message, [*joined, *rest])  # type: ignore[no-any-return]


def _unsigned(message: Message) -> Message:
    """A stream gives the signature as a content of its own. OpenAI's reasoning must stay with its tool calls."""
    thoughts = [
        one for one in message.contents if one.type == "text_reasoning" and not (one.id or "").startswith("rs_")
    ]
    signed = any(one.protected_data for one in thoughts)
    kept = [one for one in message.contents if not signed or one not in thoughts]
    return with_contents(message, kept)  # type: ignore[no-any-return]


# No client says whether its model takes a system message in the middle of a conversation.
FORM = MessageForm[Message](
    lambda one: to_openai([one]), lambda text: Message("user", [text]), _prefixed, None, _unsigned
)
