"""Between AutoGen's model messages and OpenAI's form, which traces and examples use."""

from collections.abc import Sequence
from typing import Any

from autogen_core import FunctionCall
from autogen_core.models import (
    AssistantMessage,
    FunctionExecutionResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    SystemMessage,
    UserMessage,
)

from coevo_plugins.kit import MessageForm

Message = dict[str, Any]


def to_openai(message: LLMMessage) -> list[Message]:
    """An image leaves only a mark. A message with several tool results becomes one message for each."""
    if isinstance(message, SystemMessage):
        return [{"role": "system", "content": message.content}]
    if isinstance(message, FunctionExecutionResultMessage):
        return list(map(result_of, message.content))
    if isinstance(message, UserMessage):
        parts = [message.content] if isinstance(message.content, str) else message.content
        text = "\n".join(part for part in parts if isinstance(part, str))
        images = [{"type": "image"} for part in parts if not isinstance(part, str)]
        content = [{"type": "text", "text": text}, *images] if images else text
        return [{"role": "user", "name": message.source, "content": content}]
    if isinstance(message.content, str):
        return [{"role": "assistant", "name": message.source, "content": message.content}]
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.content
    ]
    return [{"role": "assistant", "name": message.source, "content": message.thought, "tool_calls": calls}]


def from_openai(messages: Sequence[Message], speaker: str = "assistant") -> list[LLMMessage]:
    """`speaker` is the source of the assistant messages that have no name."""
    made: list[LLMMessage] = []
    tools: dict[str, str] = {}
    for message in messages:
        role, text, name = message.get("role"), message.get("content") or "", message.get("name")
        if role == "system":
            made.append(SystemMessage(content=text))
        elif role == "tool":
            id = message["tool_call_id"]
            result = FunctionExecutionResult(content=text, name=tools.get(id, ""), call_id=id, is_error=False)
            if made and isinstance(made[-1], FunctionExecutionResultMessage):
                made[-1].content.append(result)
            else:
                made.append(FunctionExecutionResultMessage(content=[result]))
        elif role == "assistant":
            calls = [FunctionCall(id=call["id"], **call["function"]) for call in message.get("tool_calls", ())]
            tools |= {call.id: call.name for call in calls}
            thought = text if calls and text else None
            made.append(AssistantMessage(content=calls or text, thought=thought, source=name or speaker))
        else:
            made.append(UserMessage(content=text, source=name or "user"))
    return made


def result_of(result: FunctionExecutionResult) -> Message:
    failed = {"is_error": True} if result.is_error else {}
    return {"role": "tool", "tool_call_id": result.call_id, "content": result.content, **failed}


def split(messages: Sequence[LLMMessage]) -> tuple[list[SystemMessage], list[LLMMessage]]:
    """The system messages that open a request, and the conversation. A later one, such as a memory, is part of that."""
    start = next((at for at, one in enumerate(messages) if not isinstance(one, SystemMessage)), len(messages))
    return [one for one in messages[:start] if isinstance(one, SystemMessage)], list(messages[start:])


def with_advice(system: Sequence[SystemMessage], advice: str, chat: Sequence[LLMMessage]) -> list[LLMMessage]:
    """With no system message the advice goes in the first user message, since some models have no system role."""
    if not advice:
        return [*system, *chat]
    if system:  # several providers refuse a second one
        return [SystemMessage(content=f"{system[0].content}\n\n{advice}"), *system[1:], *chat]
    for at, message in enumerate(chat):
        if first := prefixed(message, advice):
            return [*chat[:at], first, *chat[at + 1 :]]
    return [UserMessage(content=advice, source="user"), *chat]


def prefixed(message: LLMMessage, text: str) -> LLMMessage | None:
    """A user message with text put in front of it, or None for any other message."""
    if not isinstance(message, UserMessage):
        return None
    own = message.content
    return message.model_copy(update={"content": f"{text}\n\n{own}" if isinstance(own, str) else [text, *own]})


# AutoGen's clients refuse a system message in the middle of a conversation, or move it to the start.
FORM = MessageForm[LLMMessage](to_openai, lambda text: UserMessage(content=text, source="user"), prefixed)
