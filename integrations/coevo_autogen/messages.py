"""Between AutoGen's model messages and OpenAI's form, which traces and examples use."""

from collections.abc import Collection, Sequence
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
from pydantic_core import to_json

from coevo_plugins import Briefing, Insight
from coevo_plugins.kit import MessageForm


def to_openai(message: LLMMessage) -> list[dict[str, Any]]:
    """Images are left out. A message with several tool results becomes one message for each."""
    if isinstance(message, SystemMessage):
        return [{"role": "system", "content": message.content}]
    if isinstance(message, FunctionExecutionResultMessage):
        return [{"role": "tool", "tool_call_id": one.call_id, "content": one.content} for one in message.content]
    if isinstance(message, UserMessage):
        parts = [message.content] if isinstance(message.content, str) else message.content
        text = "\n".join(part for part in parts if isinstance(part, str))
        return [{"role": "user", "name": message.source, "content": text}]
    if isinstance(message.content, str):
        return [{"role": "assistant", "name": message.source, "content": message.content}]
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.content
    ]
    return [{"role": "assistant", "name": message.source, "content": message.thought, "tool_calls": calls}]


def from_openai(messages: Sequence[dict[str, Any]], speaker: str = "assistant") -> list[LLMMessage]:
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


def has_image(message: LLMMessage) -> bool:
    parts = message.content if isinstance(message, UserMessage) and isinstance(message.content, list) else ()
    return not all(isinstance(part, str) for part in parts)


def system_text(message: LLMMessage) -> str | None:
    return message.content if isinstance(message, SystemMessage) else None


def prefixed(message: LLMMessage, text: str) -> LLMMessage | None:
    """A user message with text put in front of it, or None for any other message."""
    if not isinstance(message, UserMessage):
        return None
    own = message.content
    return message.model_copy(update={"content": f"{text}\n\n{own}" if isinstance(own, str) else [text, *own]})


# AutoGen's clients refuse a system message in the middle of a conversation, or move it to the start.
FORM = MessageForm[LLMMessage](to_openai, lambda text: UserMessage(content=text, source="user"), prefixed)


def without_system_role(messages: Sequence[LLMMessage]) -> list[LLMMessage]:
    """The system messages' text moves to the first user message."""
    text = "\n\n".join(filter(None, map(system_text, messages)))
    rest: list[LLMMessage] = [message for message in messages if not isinstance(message, SystemMessage)]
    if text and rest and (first := prefixed(rest[0], text)):
        return [first, *rest[1:]]
    return [UserMessage(content=text, source="user"), *rest] if text else rest


def example_turns(briefing: Briefing, tools: Collection[str]) -> dict[str, list[LLMMessage]]:
    """The messages of each example, by its id. One that calls a tool that isn't on offer has none."""
    shown = [one for one in briefing.examples if all(call.name in tools for call in one.tool_calls)]
    replies: list[list[dict[str, Any]]] = []
    for message in briefing.example_messages(tools):
        if message["role"] == "user":
            replies.append([])
        else:
            replies[-1].append(message)
    return {
        example.id: [
            *_heard(example),
            *(from_openai(own) if example.tool_calls else [_answer(example, own[-1]["content"])]),
        ]
        for example, own in zip(shown, replies, strict=True)
    }


def _heard(example: Insight) -> list[LLMMessage]:
    heard: Any = example.data.get("heard") or [{"source": "user", "text": example.task}]
    return [UserMessage(content=turn["text"], source=turn["source"]) for turn in heard]


def _answer(example: Insight, text: str) -> LLMMessage:
    said = to_json(example.output).decode() if isinstance(example.output, dict) else text
    # An example without the agent's usual closing word would teach it never to stop.
    return AssistantMessage(content=f"{said}{example.data.get('closing', '')}", source="assistant")
