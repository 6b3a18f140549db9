"""One model call of a chat agent, in OpenAI's form, and the briefing that goes with it."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from pydantic import JsonValue

from coevo_plugins import Briefing, Insight, Task, Tool, ToolCall, TraceStep, Usage, as_text
from coevo_plugins.records.briefing import unchecked
from coevo_plugins.records.chat import Message, call_messages, read_call, recorded_messages, text_only
from coevo_plugins.records.checks import marked
from coevo_plugins.records.providers import AS_TEXT, meeting
from coevo_plugins.records.run import Attempt

_PARTICULARS = ("settings", "structured", "stored")


@dataclass(frozen=True)
class ChatRequest:
    """A model call as the agent made it, before any briefing.

    Attributes:
        instructions: The agent's system prompt.
        messages: The conversation after that, in OpenAI's form. One that the application added as context, and nobody
            said, has `"injected": True`.
        tools: The tools that the model may call.
        output_tools: Tools that never run, since their arguments are the agent's structured answer.
        settings: Anything else that `ChatAdapter.complete` needs in order to ask it again. It is stored.
        structured: Whether the reply must fit a schema.
        stored: Whether the provider keeps the messages for later calls. Examples then go in the instructions.
        takes_system: False if a system message wouldn't reach the model, as beside Gemini's cached content.
        rehearsable: False if asking it again would not be faithful, or could make the provider run a tool.
        opens_turn: Whether the agent has just been given the word. Set it if an agent may speak twice with no news.
        validate: Raises `ValueError` for a reply's text that the agent couldn't take. No such reply is recalled.
        briefing: In `complete`, the briefing that has been added to it. Only its `sampling` is left to apply.
    """

    instructions: str = ""
    messages: Sequence[Message] = ()
    tools: Sequence[Tool] = ()
    output_tools: Sequence[Tool] = ()
    settings: Mapping[str, JsonValue] = field(default_factory=dict)
    structured: bool = False
    stored: bool = False
    takes_system: bool = True
    rehearsable: bool = True
    opens_turn: bool = False
    validate: Callable[[str], object] | None = None
    briefing: Briefing = field(default_factory=Briefing)

    @property
    def prompt(self) -> list[Any]:
        """All of its text, for `Briefing.fitting`."""
        return [self.instructions, *self.messages]


def particulars(request: ChatRequest, instructions: str, tools: Sequence[Tool]) -> dict[str, JsonValue]:
    """What a trace step stores of a request, beside the seat's usual instructions and tools."""
    data: dict[str, Any] = {name: value for name in _PARTICULARS if (value := getattr(request, name))}
    if request.output_tools:
        data["output_tools"] = [tool.model_dump() for tool in request.output_tools]
    if request.instructions != instructions:
        data["instructions"] = request.instructions
    if list(request.tools) != list(tools):
        data["tools"] = [tool.name for tool in request.tools]
    return data


def recorded_request(attempt: Attempt) -> ChatRequest:
    """The request of an attempt's last step."""
    data: dict[str, Any] = attempt.trace[-1].data
    return ChatRequest(
        instructions=data.get("instructions", attempt.setup.instructions if attempt.setup else ""),
        messages=recorded_messages(attempt.trace),
        tools=[tool for tool in attempt.tools_offered if tool.name in data.get("tools", [tool.name])],
        output_tools=[Tool.model_validate(tool) for tool in data.get("output_tools", ())],
        **{name: data[name] for name in _PARTICULARS if name in data},
    )


def advice_for(request: ChatRequest, briefing: Briefing, task: Task) -> tuple[str, list[Message]]:
    """The text to add to the instructions, and the messages to put before the conversation."""
    briefing = briefing.offered([tool.name for tool in request.tools])
    if request.structured:  # a schema has no room for a check
        briefing = briefing.model_copy(update={"examples": [unchecked(one) for one in briefing.examples]})
    briefing = briefing.meeting(frozenset([AS_TEXT] * request.stored))
    return briefing.system(task=task), meeting(briefing.demands, _example_messages(briefing.example_turns))


def with_briefing(request: ChatRequest, briefing: Briefing, task: Task, own: str = "") -> ChatRequest:
    """A request for `complete`. `own` is the prompt of an agent that stands in for the one that made it."""
    advice, examples = advice_for(request, briefing.fitting(request.prompt), task)
    instructions = "\n\n".join(filter(None, (request.instructions, own, advice)))
    system = [{"role": "system", "content": instructions}] * bool(instructions)
    messages = meeting(briefing.demands, [*system, *examples, *request.messages])
    kept = int(bool(system) and messages[0]["role"] == "system")
    return replace(request, instructions=instructions * kept, messages=messages[kept:], briefing=briefing)


def _example_messages(examples: Sequence[Insight]) -> list[Message]:
    """An example from a team may say in its data who said what ("heard"), and how the agent ended ("closing")."""
    messages: list[Message] = []
    upcoming = iter(examples)
    for message in Briefing(examples=list(examples)).example_messages():
        if message["role"] == "user":
            example = next(upcoming)
            heard: Any = example.data.get("heard", ())
            messages += [{"role": "user", "name": one["source"], "content": one["text"]} for one in heard] or [message]
        elif example.tool_calls:
            messages.append(message)
        else:
            # Without the agent's usual closing word, the example would teach it never to stop.
            said = _as_reply(example.output) if isinstance(example.output, dict) else as_text(example.output)
            messages.append(message | {"content": f"{marked(example.check)}{said}{example.data.get('closing', '')}"})
    return messages


def step_of(request: ChatRequest, reply: Message, usage: Usage) -> TraceStep:
    """What the model replied, without what it was asked."""
    output: JsonValue = text_in(reply) or None
    if request.structured and isinstance(output, str):
        with suppress(ValueError):  # a reply that doesn't parse is a wrong answer
            output = json.loads(output)
    calls = [read_call(call) for call in reply.get("tool_calls", ())]
    answering = {tool.name for tool in request.output_tools}
    output = next((call.arguments for call in calls if call.name in answering), output)
    return TraceStep(output=output, tool_calls=tuple(one for one in calls if one.name not in answering), usage=usage)


def reply_with(request: ChatRequest, answer: JsonValue, calls: Sequence[ToolCall] = ()) -> Message:
    """The message that a model would send to give an answer, or to make these calls."""
    if request.output_tools and isinstance(answer, dict) and not calls:
        calls = [ToolCall(name=request.output_tools[0].name, arguments=answer)]
    if calls:
        return call_messages(calls, None, uuid4().hex[:4], 0)[0]
    if request.structured and not isinstance(answer, dict):
        raise ValueError("The answer doesn't fit the schema.")
    if request.validate:
        request.validate(_as_reply(answer))
    return {"role": "assistant", "content": _as_reply(answer)}


def _as_reply(answer: JsonValue) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def is_said(message: Message) -> bool:
    """Whether it is the user's own."""
    return message["role"] == "user" and not message.get("injected")


def apart(message: Message, said: str) -> list[Message]:
    """Split a message in which middleware has put text of its own around the user's words, and mark that text.

    Args:
        message: As the model is sent it.
        said: The user's words. A message that doesn't hold them is returned as it is.
    """
    if not said or not isinstance(text := message.get("content"), str) or said not in text:
        return [message]
    before, _, after = text.rpartition(said)
    parts: list[Message] = [
        {"content": before.strip(), "injected": True},
        {"content": said},
        {"content": after.strip(), "injected": True},
    ]
    return [message | one for one in parts if one["content"]]


def this_turn(messages: Sequence[Message]) -> int:
    """The position of the user's last message, or 0."""
    return max((at for at, message in enumerate(messages) if is_said(message)), default=0)


def turn_start(messages: Sequence[Message]) -> int:
    """The position of the first of the user's messages that no reply has come between."""
    last = this_turn(messages)
    replied = max((at for at in range(last) if messages[at]["role"] in ("assistant", "tool")), default=-1)
    return next((at for at in range(replied + 1, last) if is_said(messages[at])), last)


def text_in(message: Message) -> str:
    return text_only(message).get("content") or ""


def has_media(messages: Sequence[Message]) -> bool:
    parts = (part for one in messages if isinstance(one.get("content"), list) for part in one["content"])
    return any(part.get("type") not in ("text", "reasoning", "thinking", "redacted_thinking") for part in parts)
