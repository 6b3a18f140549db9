"""Describing a model call so that it can be traced, and asked again."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from coevo_langchain.messages import added_among, split, to_openai, words_in
from coevo_plugins import Tool
from coevo_plugins.kit import ChatRequest, ChatRun, apart, replay_settings, without_provider_tools

OFFER = "coevo_offer"
"""The key, in a config's `configurable`, of the arguments that `bind_tools` was given."""

BOUND = "coevo_bound"
"""The key, in the same place, that says that the model was called through `bind`."""

_PARSED = "ls_structured_output_format"  # set by `with_structured_output`


def describe(
    model: Any,
    messages: Sequence[BaseMessage],
    offer: tuple[list[Any], dict[str, Any]] | None,
    options: dict[str, Any],
    run: ChatRun,
) -> ChatRequest:
    offered, bound = offer or ([], {})
    # `bind_tools` has put its own arguments among the options again, in the provider's form.
    given = {name: value for name, value in options.items() if name not in ("tools", "tool_choice")} | bound
    if isinstance(schema := given.get("response_format"), type):
        function = convert_to_openai_tool(schema)["function"]
        named = {"name": function["name"], "schema": function["parameters"]}
        given["response_format"] = {"type": "json_schema", "json_schema": named}
    specs = [(tool, {} if _is_providers(tool) else convert_to_openai_tool(tool)) for tool in offered]
    own = [(_is_output(tool) or _PARSED in given, Tool.model_validate(one)) for tool, one in specs if "function" in one]
    system, chat = split(messages)
    # Failing a mark, a saved thread gives each message an id. A node may write its own task.
    saved = not run.adapter.native and any(one.id and one.type == "human" for one in chat)
    saved = saved and all(one.id for one in chat if one.type == "ai")
    added = added_among(chat) or [saved and one.id is None for one in chat]
    asked = next((one for one in reversed(chat) if one.type == "human"), None)
    settings, complete = replay_settings(given | {_PARSED: None}, ("tool_choice", "strict", "response_format"))
    faithful = len(own) == len(specs) and complete and (bool(offer) or "tools" not in options)
    return ChatRequest(
        instructions="\n\n".join(one.text for one in system),
        messages=[
            part
            for one, own in zip(chat, added, strict=True)
            for part in apart(
                to_openai(one) | ({"injected": True} if own else {}), words_in(one) or run.said * (one is asked)
            )
        ],
        tools=[tool for answers, tool in own if not answers],
        output_tools=[tool for answers, tool in own if answers],
        settings=settings,
        structured=any(answers for answers, _ in own) or _PARSED in given or "response_format" in settings,
        stored=bool(options.get("previous_response_id") or options.get("conversation")),
        takes_system=not (options.get("cached_content") or getattr(model, "cached_content", None)),
        rehearsable=faithful and not has_provider_tools(model),
    )


def has_provider_tools(model: Any) -> bool:
    settings = [model.kwargs, vars(model.bound)] if isinstance(model, RunnableBinding) else [vars(model)]
    return any(without_provider_tools(one) != one for one in settings)


def name_of(model: Any) -> str:
    model = model.bound if isinstance(model, RunnableBinding) else model
    names = (getattr(model, field, None) for field in ("deployment_name", "model_name", "model", "model_id"))
    return next((name for name in names if name and isinstance(name, str)), type(model).__name__)


def _is_providers(tool: Any) -> bool:
    """Such as {"google_search": {}}, or the provider's own class for it. Any of the agent's own tools has a name."""
    if isinstance(tool, dict):
        return not tool.keys() & {"name", "title", "function", "toolSpec"}
    return not (callable(tool) or isinstance(tool, BaseTool))


def is_side_call(configurable: dict[str, Any], options: dict[str, Any]) -> bool:
    """An agent binds its model for each call, and never asks it for parsed output. Middleware asks for itself."""
    return not configurable.get(BOUND) or _PARSED in options


def _is_output(tool: Any) -> bool:
    return isinstance(tool, StructuredTool) and tool.func is None and tool.coroutine is None
