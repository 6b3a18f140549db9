"""Between LangChain's messages and OpenAI's form."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from coevo_plugins import Usage

Message = dict[str, Any]

_MEDIA = ("image", "audio", "video", "file", "text-plain")


def to_openai(message: BaseMessage) -> Message:
    """Media stay as LangChain's own blocks. Reasoning is left out."""
    if isinstance(message, ToolMessage):
        failed = {"is_error": True} if message.status == "error" else {}
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": str(message.text), **failed}
    if not isinstance(message, AIMessage):
        role = "system" if isinstance(message, SystemMessage) else getattr(message, "role", "user")
        media = isinstance(message, HumanMessage) and any(block["type"] in _MEDIA for block in message.content_blocks)
        return {"role": role, "content": message.content_blocks if media else str(message.text)}
    made = [(call["id"], call["name"], json.dumps(call["args"], default=str)) for call in message.tool_calls]
    made += [(call["id"], call["name"] or "", call["args"] or "") for call in message.invalid_tool_calls]
    calls = [{"id": id or "", "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in made]
    return {"role": "assistant", "content": str(message.text), **({"tool_calls": calls} if calls else {})}


def usage_of(message: AIMessage) -> Usage:
    if (used := message.usage_metadata) is None:
        return Usage(calls=1)
    return Usage(calls=1, prompt_tokens=used["input_tokens"], completion_tokens=used["output_tokens"])


def split(messages: Sequence[BaseMessage]) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """The system messages that open a request, and the conversation after them."""
    start = next((at for at, one in enumerate(messages) if not isinstance(one, SystemMessage)), len(messages))
    return list(messages[:start]), list(messages[start:])


def with_advice(system: list[BaseMessage], advice: str) -> list[BaseMessage]:
    """The agent's own blocks are kept as they are, since they may mark a provider's prompt cache."""
    if not advice or not system:
        return [SystemMessage(advice)] if advice else system
    own = system[-1].content
    content = f"{own}\n\n{advice}" if isinstance(own, str) else [*own, {"type": "text", "text": advice}]
    return [*system[:-1], system[-1].model_copy(update={"content": content})]
