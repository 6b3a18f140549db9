"""Giving a compiled agent a briefed model.

LangChain can't add middleware to an agent once it is compiled. So this copies the function of its model node, and
wraps the innermost handler that the function closes over. Middleware gets the model as it was, for calls of its own.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from types import CellType, FunctionType
from typing import Any

from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableBinding

from coevo_langchain.model import briefed, briefed_request
from coevo_langchain.requests import has_provider_tools, name_of
from coevo_plugins import Seat, SetupError

_HANDLERS = ("_execute_model_sync", "_execute_model_async")


def is_agent(graph: Any) -> bool:
    """Whether `create_agent` made it."""
    return bool((graph.config or {}).get("metadata", {}).get("ls_integration") == "langchain_create_agent")


def seated(agent: Any, name: str) -> tuple[Any, Seat, Any]:
    """A copy of the agent whose model is briefed, its seat, and that model."""
    if "CoevolveMiddleware.after_agent" in agent.nodes:
        raise SetupError(f"{name} already learns through CoevolveMiddleware. Use that or coevolve, not both.")
    node = copy.copy(agent.nodes["model"].bound)
    held = [cell.cell_contents for cell in getattr(getattr(node, "func", None), "__closure__", None) or ()]
    models = [one for one in held if isinstance(one.bound if isinstance(one, RunnableBinding) else one, BaseChatModel)]
    if len(models) != 1:
        raise SetupError(
            f"{name} has no chat model of its own to brief, as when the model is configurable. Pass "
            "middleware=[CoevolveMiddleware(name=..., store=...)] to create_agent instead."
        )
    model = briefed(models[0], name)
    node.func, node.afunc = (_closing_over(function, name) for function in (node.func, node.afunc))
    schema = next((one.schema for one in held if isinstance(one, AutoStrategy | ProviderStrategy | ToolStrategy)), None)
    tools = getattr(getattr(agent.nodes.get("tools"), "bound", None), "tools_by_name", ())
    offered = (tool for one in held if isinstance(one, list) for tool in one)
    unlisted = has_provider_tools(model) or any(getattr(tool, "name", None) not in tools for tool in offered)
    seat = Seat(
        name=name,
        description=next((str(one.text) for one in held if isinstance(one, SystemMessage)), ""),
        signature=getattr(schema, "__name__", "structured") if schema else "chat",
        # The provider's tools have no node.
        tools=any(isinstance(one, list) and one for one in held) or has_provider_tools(model),
        tool_names=tuple(sorted(tools)),
        model=name_of(model),
        hides_checks=schema is None,
        proposes=not has_provider_tools(model),
        only_tools_act=set(agent.nodes) <= {"__start__", "model", "tools"} and not unlisted,
        recalls=True,
    )
    return agent.copy({"nodes": agent.nodes | {"model": agent.nodes["model"].copy({"bound": node})}}), seat, model


def _closing_over(function: Any, seat: str) -> Callable[..., Any]:
    def changed(cell: CellType) -> CellType:
        is_handler = getattr(cell.cell_contents, "__name__", "") in _HANDLERS
        return CellType(_briefing(cell.cell_contents, seat)) if is_handler else cell

    cells = tuple(map(changed, function.__closure__))
    if all(new is old for new, old in zip(cells, function.__closure__, strict=True)):
        raise SetupError(
            f"coevolve can't find where langchain {version('langchain')} calls an agent's model. Pass middleware="
            "[CoevolveMiddleware(name=..., store=...)] to create_agent instead, which needs only its public API."
        )
    return FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)


def _briefing(execute: Callable[[Any], Any], seat: str) -> Callable[[Any], Any]:
    """This runs beneath all middleware, which may have swapped in another model, such as a fallback."""

    def briefing(request: Any) -> Any:
        with suppress(SetupError):
            request = briefed_request(request, seat)
        return execute(request)

    return briefing
