"""Between LangChain's messages and OpenAI's form."""

import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from coevo_plugins import Usage
from coevo_plugins.kit import MessageForm

Message = dict[str, Any]

_MEDIA = ("image", "audio", "video", "file", "text-plain")
# HumanInTheLoopMiddleware says this of a call that a reviewer edited, and leaves the model's own in the thread.
_REPLACED = re.compile(r" Executed instead: \S+ with arguments \{")
_EDITED, _SAID = "coevo_edited", "coevo_said"
_SIGNED = ("thinking", "redacted_thinking", "reasoning")


def to_openai(message: BaseMessage) -> Message:
    """Media stay as LangChain's own blocks. Reasoning is left out."""
    if isinstance(message, ToolMessage):
        edited = _EDITED in message.response_metadata or _REPLACED.search(message.text)
        failed = {"is_error": True} if message.status == "error" or edited else {}
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": str(message.text), **failed}
    if not isinstance(message, AIMessage):
        role = "system" if isinstance(message, SystemMessage) else getattr(message, "role", "user")
        media = isinstance(message, HumanMessage) and any(block["type"] in _MEDIA for block in message.content_blocks)
        return {"role": role, "content": message.content_blocks if media else str(message.text)}
    made = [(call["id"], call["name"], json.dumps(call["args"], default=str)) for call in message.tool_calls]
    made += [(call["id"], call["name"] or "", call["args"] or "") for call in message.invalid_tool_calls]
    calls = [{"id": id or "", "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in made]
    return {"role": "assistant", "content": _final_text(message), **({"tool_calls": calls} if calls else {})}


def _final_text(message: AIMessage) -> str:
    """A reply of the Responses API may begin with commentary, which is no part of its answer."""
    texts = [one for one in message.content if isinstance(one, dict) and one.get("type") == "text"]
    phases = [one.get("phase") or one.get("extras", {}).get("phase") for one in texts]
    answer = "".join(one.get("text", "") for one, phase in zip(texts, phases, strict=True) if phase != "commentary")
    return answer if answer and "commentary" in phases else str(message.text)


def is_signed(message: AIMessage) -> bool:
    """Providers' reasoning and signatures come as blocks, or as extra arguments."""
    blocks = (one for one in message.content if isinstance(one, dict))
    extras = message.additional_kwargs.keys() - {"refusal", "parsed", "tool_calls", "function_call"}
    return bool(extras) or any(one.get("type") in _SIGNED or "signature" in one.get("extras", ()) for one in blocks)


def replaced(result: Any) -> Any:
    """A tool's result, marked as that of another call than the model made."""
    return _with_metadata(result, result.response_metadata | {_EDITED: True})


def from_thread(messages: Sequence[Any], thread: Sequence[BaseMessage]) -> list[Any]:
    """Marks the user's own messages, so that those which middleware adds to a request can be told from them."""
    said = [one for one in thread if one.type == "human"]
    text = str(said[-1].text) if said else ""
    humans = [one for one in messages if getattr(one, "type", None) == "human"]
    holding = (one for one in reversed(humans) if text and text in one.text and one not in said)
    last = said[-1] if said and said[-1] in humans else next(holding, None)
    if last is None:
        return list(messages)  # it has been rewritten, so which is the user's isn't known
    return [
        _with_metadata(one, one.response_metadata | {_SAID: one == last and (text or True)})
        if one in (*said, last)
        else one
        for one in messages
    ]


def words_in(message: BaseMessage) -> str:
    """The user's own, in the message that `from_thread` found to hold the task."""
    return said if isinstance(said := message.response_metadata.get(_SAID), str) else ""


def added_among(chat: Sequence[BaseMessage]) -> list[bool] | None:
    """For each message, whether middleware added it. None if `from_thread` couldn't tell."""
    if not any(one.response_metadata.get(_SAID) for one in chat):
        return None
    return [one.type in ("human", "system") and _SAID not in one.response_metadata for one in chat]


def unmarked(message: BaseMessage) -> BaseMessage:
    own = {name: value for name, value in message.response_metadata.items() if name != _SAID}
    return _with_metadata(message, own) if _SAID in message.response_metadata else message


def _with_metadata(message: BaseMessage, metadata: dict[str, Any]) -> BaseMessage:
    return message.model_copy(update={"response_metadata": metadata})


def usage_of(message: AIMessage) -> Usage:
    if (used := message.usage_metadata) is None:
        return Usage(calls=1)
    return Usage.of_call(used["input_tokens"], used["output_tokens"], used["total_tokens"])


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


def form_for(model: Any) -> MessageForm[BaseMessage]:
    """For other models, LangChain moves a later system message to the front, or refuses it."""
    system = (model.profile or {}).get("mid_conversation_system_messages")
    return MessageForm(_plain, HumanMessage, _prefixed, SystemMessage if system else None, _unsigned)


def _plain(message: BaseMessage) -> Message:
    return to_openai(message) | {"is_error": None}  # only one turn knows that a call was edited


def _prefixed(message: BaseMessage, text: str) -> BaseMessage | None:
    if not isinstance(message, HumanMessage):
        return None
    own = message.content
    content = f"{text}\n\n{own}" if isinstance(own, str) else [{"type": "text", "text": text}, *own]
    return message.model_copy(update={"content": content})


def _unsigned(message: BaseMessage) -> BaseMessage:
    def is_thought(block: Any) -> bool:
        block = block.get("value", block) if isinstance(block, dict) else {}
        return block.get("type") in _SIGNED and (block["type"] != "reasoning" or "signature" in block.get("extras", ()))

    if not isinstance(message, AIMessage) or isinstance(message.content, str):
        return message
    return message.model_copy(update={"content": [one for one in message.content if not is_thought(one)]})
