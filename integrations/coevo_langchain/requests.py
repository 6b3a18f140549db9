"""Describing a model call so that it can be traced, and asked again."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from coevo_langchain.messages import split, to_openai
from coevo_plugins import Tool, as_json
from coevo_plugins.kit import ChatRequest, without_provider_tools

OFFER = "coevo_offer"
"""The key, in a config's `configurable`, of the arguments that `bind_tools` was given."""

# Any other argument may hold a secret, or make the provider run a tool.
_SETTINGS = {"tool_choice", "strict", "response_format", "parallel_tool_calls", "temperature", "top_p", "seed", "stop"}
_PARSED = "ls_structured_output_format"  # set by `with_structured_output`


def describe(
    model: Any,
    messages: Sequence[BaseMessage],
    offer: tuple[list[Any], dict[str, Any]] | None,
    options: dict[str, Any],
    in_agent: bool,
) -> ChatRequest:
    offered, bound = offer or ([], {})
    # `bind_tools` has put its own arguments among the options again, in the provider's form.
    given = {name: value for name, value in options.items() if name not in ("tools", "tool_choice")} | bound
    if isinstance(schema := given.get("response_format"), type):
        function = convert_to_openai_tool(schema)["function"]
        named = {"name": function["name"], "schema": function["parameters"]}
        given["response_format"] = {"type": "json_schema", "json_schema": named}
    specs = [(tool, convert_to_openai_tool(tool)) for tool in offered]
    own = [(_is_output(tool) or _PARSED in given, Tool.model_validate(one)) for tool, one in specs if "function" in one]
    system, chat = split(messages)
    # An agent's state gives each message an id, so one without was added for this call. A node may write its own task.
    saved = (
        in_agent
        and any(one.id and one.type == "human" for one in chat)
        and all(one.id for one in chat if one.type == "ai")
    )
    settings = {name: as_json(value) for name, value in given.items() if value is not None and name != _PARSED}
    faithful = len(own) == len(specs) and set(settings) <= _SETTINGS and (bool(offer) or "tools" not in options)
    return ChatRequest(
        instructions="\n\n".join(one.text for one in system),
        messages=[to_openai(one) | ({"injected": True} if saved and one.id is None else {}) for one in chat],
        tools=[tool for answers, tool in own if not answers],
        output_tools=[tool for answers, tool in own if answers],
        settings={name: value for name, value in settings.items() if name in _SETTINGS},
        structured=any(answers for answers, _ in own) or _PARSED in given or "response_format" in settings,
        stored=bool(options.get("previous_response_id") or options.get("conversation")),
        rehearsable=faithful and not has_provider_tools(model),
    )


def has_provider_tools(model: Any) -> bool:
    settings = [model.kwargs, vars(model.bound)] if isinstance(model, RunnableBinding) else [vars(model)]
    return any(without_provider_tools(one) != one for one in settings)


def name_of(model: Any) -> str:
    model = model.bound if isinstance(model, RunnableBinding) else model
    names = (getattr(model, field, None) for field in ("deployment_name", "model_name", "model", "model_id"))
    return next((name for name in names if name and isinstance(name, str)), type(model).__name__)


def _is_output(tool: Any) -> bool:
    return isinstance(tool, StructuredTool) and tool.func is None and tool.coroutine is None
