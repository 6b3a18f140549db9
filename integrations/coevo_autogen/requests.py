"""Between AutoGen's model calls and the kit's requests and replies."""

from collections.abc import Mapping, Sequence
from typing import Any

from autogen_core.models import AssistantMessage, ChatCompletionClient, CreateResult, LLMMessage, SystemMessage
from pydantic import BaseModel

from coevo_autogen import internals
from coevo_autogen.messages import Message, from_openai, split, to_openai, with_advice
from coevo_plugins import Tool, Usage, as_json
from coevo_plugins.kit import ChatRequest, is_cut_short, replay_settings


def describe(agent: Any, messages: Sequence[LLMMessage], options: Mapping[str, Any]) -> ChatRequest:
    system, chat = split(messages)
    schemas, handoffs = [internals.schema_of(one) for one in options.get("tools") or ()], internals.handoff_names(agent)
    choice, output = options.get("tool_choice", "auto"), options.get("json_output")
    sampling, complete = replay_settings(options.get("extra_create_args") or {})
    kind = output if isinstance(output, type) and issubclass(output, BaseModel) else None
    settings = {
        "strict": [one["name"] for one in schemas if one.get("strict")],
        "tool_choice": choice in ("none", "required") and choice,
        "json_output": output is True,
        "sampling": sampling,
        "no_system": not system,
    }
    faithful = complete and isinstance(choice, str) and kind in (None, internals.output_class(agent))
    return ChatRequest(
        instructions="\n\n".join(one.content for one in system),
        messages=[part for one in chat for part in to_openai(one)],
        tools=[Tool.model_validate({**one, "handoff": one["name"] in handoffs}) for one in schemas],
        settings={name: as_json(value) for name, value in settings.items() if value},
        structured=kind is not None,
        rehearsable=faithful,
        validate=kind.model_validate_json if kind else None,
    )


async def ask(client: ChatCompletionClient, request: ChatRequest, agent: Any = None) -> tuple[Message, Usage]:
    """Make one model call for learning. With `agent`, the reply is asked for in that agent's output type."""
    settings: Mapping[str, Any] = request.settings
    strict, sampling = settings.get("strict", ()), settings.get("sampling", {})
    varied = request.briefing.sampling(sampling.get("temperature", internals.temperature_of(client)))
    options: dict[str, Any] = {
        "tools": [
            tool.as_openai()["function"] | {"description": tool.description, "strict": tool.name in strict}
            for tool in request.tools
        ],
        "tool_choice": settings.get("tool_choice"),
        "json_output": settings.get("json_output") or internals.output_class(agent),
        "extra_create_args": sampling | varied,
    }
    chat = from_openai(request.messages, agent.name if agent else "assistant")
    if request.instructions and not settings.get("no_system"):
        messages = [SystemMessage(content=request.instructions), *chat]
    else:
        messages = with_advice([], request.instructions, chat)
    async with internals.opened(client) as usable:
        result = await usable.create(messages, **{name: value for name, value in options.items() if value})
    reply, usage = reply_of(usable, result)
    return reply | {"truncated": is_cut_short([result.finish_reason]), "native": result}, usage


def reply_of(client: ChatCompletionClient, result: CreateResult) -> tuple[Message, Usage]:
    (reply,) = to_openai(AssistantMessage(content=result.content, thought=result.thought, source="assistant"))
    usage = Usage(calls=1, prompt_tokens=result.usage.prompt_tokens, completion_tokens=result.usage.completion_tokens)
    return reply, Usage() if internals.came_from_cache(client, result) else usage
