"""Handling the arguments of an integration's `coevolve`."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, Literal, TypedDict, TypeVar

from coevo_plugins import Adapter, Evolution, Model, Policy, Pool, SetupError, as_json
from coevo_plugins.engine.options import check_wrapper_options
from coevo_plugins.kit.chat.adapter import ChatAdapter
from coevo_plugins.memory.embedder import Encoder

M = TypeVar("M")

# By the top-level package that an object's class comes from.
_OLD_AUTOGEN = "It comes from AG2 or AutoGen 0.2, which have another API. Use the agents of autogen-agentchat 0.7"
_ADVICE = {
    "autogen": _OLD_AUTOGEN,
    "ag2": _OLD_AUTOGEN,
    "autogen_agentchat": "For an AutoGen agent or team, use coevo_autogen.coevolve",
    "dspy": "For a DSPy program, use coevo_dspy.coevolve",
    "langgraph": "For a LangChain agent or a compiled LangGraph graph, use coevo_langchain.coevolve",
    "agent_framework": "For an Agent Framework agent or workflow, use coevo_agent_framework.coevolve",
}

_SHAPING = {"response_format", "format", "stop", "stop_sequences", "logit_bias", "n", "tools", "tool_choice"}
# Each makes a provider run tools of its own, or names a stored prompt, agent or conversation that may have some.
_PROVIDER_TOOLS = {
    *("tools", "builtin_tools", "mcp_servers", "connectors", "plugins", "data_sources", "compound_custom"),
    *("web_search_options", "search_parameters", "enable_search", "enable_code_interpreter"),
    *("container", "reuse_last_container", "environment", "agent", "agent_config", "agent_reference"),
    *("prompt", "cached_content", "conversation", "previous_response_id"),
}
_NESTED = ("options", "model_kwargs", "model_extras", "extra_body", "additional_properties")
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_SAMPLING = ("temperature", "top_p", "top_k", "seed", "stop", "parallel_tool_calls", "reasoning_effort", *_CAPS)
# They change what a call costs or how it is logged, and not its reply.
_IRRELEVANT = {
    *("cache_control", "prompt_cache_key", "prompt_cache_retention", "service_tier", "timeout", "max_retries"),
    *("user", "safety_identifier", "metadata", "stream_options", "stream_usage"),
}
_ROOM = 2048  # tokens; more would overflow a small model's context


class Options(TypedDict, Generic[M], total=False):
    """The options that every `coevolve` takes: those of `Evolution`, or `evolution=` to share an existing one.

    Declare them as `**options: Unpack[Options[Client]]`, where `Client` is the framework's class of models.
    """

    evolution: Evolution | None
    store: str | os.PathLike[str]
    policy: str | os.PathLike[str] | Policy
    plugins: Sequence[Any]
    scorer: Callable[..., Any] | None
    verifier: Callable[..., Any] | None
    extract: Callable[[Any], Any] | None
    model: str | Model | M | Mapping[str, str | Model | M] | None
    embedder: str | Encoder | None
    seed: int
    repeatable: bool | Collection[str] | None
    read_only: Collection[str]
    learning: Literal["background", "manual", "off"]
    retention: int | None
    traces: bool


def members_of(given: Any, kinds: Any, expected: str) -> list[Any]:
    """Check the first argument of `coevolve`, and return it as a list.

    Args:
        given: One agent, or a list or tuple of them.
        kinds: The classes that can be wrapped, as for `isinstance`.
        expected: Those classes in words, for the error, such as "a dspy.Module".

    Raises:
        SetupError: The list is empty, or an object is of another class. The message says what to use for it.
    """
    members = list(given) if isinstance(given, list | tuple) else [given]
    if not members:
        raise SetupError(f"coevolve was given an empty list. Pass {expected}, or a list of them.")
    for member in (member for member in members if not isinstance(member, kinds)):
        packages = (kind.__module__.partition(".")[0] for kind in type(member).__mro__)
        advice = next(
            (_ADVICE[p] for p in packages if p in _ADVICE), "For a plain function, use coevo_plugins.Evolution"
        )
        advice = "Pass an instance, not the class" if isinstance(member, type) else advice
        raise SetupError(f"This coevolve takes {expected}, not a {type(member).__name__}. {advice}.")
    return members


def connect(
    coevolve: Callable[..., Any],
    adapters: Sequence[Adapter],
    options: Mapping[str, Any],
    *,
    version: str | int | None = None,
    as_model: Callable[[Any], Model | None] | None = None,
) -> tuple[Evolution, Pool]:
    """Make an engine from the options, or use the one in `evolution=`, and bind the adapters to it.

    Args:
        coevolve: The calling function. Its own keyword arguments are among those suggested for a misspelt option.
        adapters: One for each member.
        options: The caller's `**options`.
        version: The user's `version=`, which is put on every seat.
        as_model: Turns one of the framework's models into a `Model`, and returns None for anything else. It is
            applied to `model=`, or to each role's model if that is a dict.

    Returns:
        The engine, and the pool to begin turns on.

    Raises:
        SetupError: An option is unknown or invalid, or there is neither `store=` nor `evolution=`.
    """

    def convert(model: Any) -> Any:
        if isinstance(model, Mapping):
            return {role: convert(one) for role, one in model.items()}
        return (as_model and as_model(model)) or model

    for adapter in adapters if options.get("repeatable") else ():
        if isinstance(adapter, ChatAdapter) and (why := adapter._never_repeated):
            raise SetupError(f"repeatable= can't be used here: {why}. Drop it: rules are still tested by rehearsal.")
    for adapter in adapters if version is not None else ():
        adapter.seats = [seat.model_copy(update={"version": str(version)}) for seat in adapter.seats]
    converted = {name: convert(value) if name == "model" else value for name, value in options.items()}
    own = [one.name for one in inspect.signature(coevolve).parameters.values() if one.kind is one.KEYWORD_ONLY]
    check_wrapper_options(Evolution, options, own)
    return Evolution.for_wrapper(adapters, converted)


def unshaped(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's settings without those that shape an agent's own answers, for the calls that learning makes.

    Stop words, tools, also those that the provider runs, and output formats are left out. A low cap on tokens is
    raised.
    """
    free = {name: value for name, value in without_provider_tools(settings).items() if name not in _SHAPING}
    low = [name for name in _CAPS if isinstance(free.get(name), int) and 0 <= free[name] < _ROOM]
    nested = {name: unshaped(free[name]) for name in _NESTED if isinstance(free.get(name), Mapping)}
    return free | dict.fromkeys(low, _ROOM) | nested


def replay_settings(given: Mapping[str, Any], own: Collection[str] = ()) -> tuple[dict[str, Any], bool]:
    """Return those of a call's arguments that are safe to store, and whether they are enough to ask it again.

    Any argument that isn't known may hold a secret, or make the provider run a tool.

    Args:
        given: The arguments.
        own: More names that are safe to store.
    """
    kept = {name: as_json(value) for name, value in given.items() if value is not None and name in (*_SAMPLING, *own)}
    return kept, all(value is None or name in kept or name in _IRRELEVANT for name, value in given.items())


def without_provider_tools(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's settings without any `tools`, MCP servers, web search or code execution.

    If the result differs from `settings`, the seat has tools: it is not repeatable, and its steps can't be rehearsed.
    """
    return {
        name: without_provider_tools(value) if name in _NESTED and isinstance(value, Mapping) else value
        for name, value in settings.items()
        if name not in _PROVIDER_TOOLS or not (value or (name == "web_search_options" and value is not None))
    }
