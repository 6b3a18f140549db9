"""Every private attribute of AutoGen that we depend on. Checked against autogen-agentchat 0.7.5."""

import copy
import hashlib
import inspect
import json
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent, MessageFilterAgent, SocietyOfMindAgent
from autogen_agentchat.base import TerminationCondition
from autogen_agentchat.conditions import ExternalTermination, TextMentionTermination
from autogen_agentchat.teams import BaseGroupChat, SelectorGroupChat
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_core import FunctionCall
from autogen_core.models import ChatCompletionClient, CreateResult, FunctionExecutionResult
from autogen_core.tools import FunctionTool, StaticWorkbench
from pydantic import BaseModel

from coevo_plugins import SetupError, ToolCall, as_text
from coevo_plugins.kit import unshaped, without_provider_tools

_STOCK = (AssistantAgent, CodeExecutorAgent, MessageFilterAgent, SocietyOfMindAgent)
_STOCK_PROMPT: str = inspect.signature(AssistantAgent).parameters["system_message"].default
_SEARCHING_MODEL = re.compile(r"-search|deep-research|:online|(^|/)(sonar|compound)")
_schemas: WeakKeyDictionary[Any, Mapping[str, Any]] = WeakKeyDictionary()


class ForwardingClient(ChatCompletionClient):
    """A client of ours around the user's."""

    inner: ChatCompletionClient


@contextmanager
def checked() -> Iterator[None]:
    try:
        yield
    except AttributeError as error:
        if not (error.name or "").startswith("_"):
            raise
        raise SetupError(
            f"autogen-agentchat {version('autogen-agentchat')} has no {error.name} on {type(error.obj).__name__}, "
            "which coevo_autogen relies on. Install a version from 0.7.5 up to, not including, 0.8."
        ) from error


def is_stock(agent: Any) -> bool:
    """Whether we know all of an agent's state. A subclass with methods of its own may keep more."""
    base = next((kind for kind in _STOCK if isinstance(agent, kind)), None)
    own = [kind for kind in type(agent).__mro__ if base and kind not in base.__mro__]
    methods = [name for kind in own for name, value in vars(kind).items() if inspect.isfunction(value)]
    return base is not None and not set(methods) - {"__init__"}


def client_of(agent: Any) -> ChatCompletionClient | None:
    if isinstance(agent, MessageFilterAgent):
        return client_of(agent._wrapped_agent)
    client = getattr(agent, "_model_client", None)
    return client if isinstance(client, ChatCompletionClient) else None


def prompt_of(agent: Any) -> str:
    return "\n".join(message.content for message in getattr(_unfiltered(agent), "_system_messages", []))


def has_stock_ending(agent: Any) -> bool:
    """Whether its prompt has the last sentence of AutoGen's default one, which tells it to end with TERMINATE."""
    return _STOCK_PROMPT.rpartition(". ")[2] in prompt_of(agent)


def output_type(agent: Any) -> str | None:
    return getattr(getattr(agent, "_output_content_type", None), "__name__", None)


def output_class(agent: Any) -> type[BaseModel] | None:
    return getattr(_unfiltered(agent), "_output_content_type", None)


def has_tools(agent: Any) -> bool:
    if isinstance(agent, MessageFilterAgent):
        return has_tools(agent._wrapped_agent)
    if isinstance(agent, AssistantAgent):
        return any(not isinstance(bench, StaticWorkbench) or bench._tools for bench in agent._workbench)
    return isinstance(agent, CodeExecutorAgent)


def lists_its_tools(agent: Any) -> bool:
    """Whether `own_tools` names all that it can run."""
    agent = _unfiltered(agent)
    return isinstance(agent, AssistantAgent) and all(isinstance(bench, StaticWorkbench) for bench in agent._workbench)


def own_tools(agent: Any) -> tuple[str, ...]:
    """The names of its tools and handoffs, but for those that only a running workbench can list."""
    return (*(tool.name for tool in _static_tools(_unfiltered(agent))), *handoff_names(agent))


def model_of(agent: Any, client: ChatCompletionClient | None) -> str:
    """The names of its models, and a hash of what else they are told beside the system prompt."""
    names = ((getattr(one, "_create_args", None) or {}).get("model") for one in _clients_in(client, []))
    agent = _unfiltered(agent)
    told = [getattr(agent, name, "") for name in ("_instruction", "_response_prompt")]
    told += [one.content for one in preloaded(agent) if isinstance(one.content, str)]
    return " ".join(filter(None, (*names, hashlib.sha256(repr(told).encode()).hexdigest()[:12] * any(told))))


def has_memory(agent: Any) -> bool:
    return bool(getattr(_unfiltered(agent), "_memory", None))


def handoff_names(agent: Any) -> Collection[str]:
    """The names of the tools with which it hands off."""
    found = getattr(_unfiltered(agent), "_handoffs", None)
    return found if isinstance(found, dict) else ()


def tool_loop(agent: Any) -> tuple[int, bool] | None:
    """The most rounds of tool calls in a turn, and whether the model then words the results. None if unknown."""
    agent = _unfiltered(agent)
    known = isinstance(agent, AssistantAgent) and is_stock(agent)
    return (agent._max_tool_iterations, agent._reflect_on_tool_use) if known else None


def summary_of(agent: Any, calls: Sequence[ToolCall]) -> str:
    """The reply of an `AssistantAgent` that passes its tools' results on."""
    agent = _unfiltered(agent)
    done = [
        (
            FunctionCall(id="", name=call.name, arguments=json.dumps(call.arguments)),
            FunctionExecutionResult(
                content=call.error or as_text(call.result), name=call.name, call_id="", is_error=bool(call.error)
            ),
        )
        for call in calls
    ]
    form, formatter = agent._tool_call_summary_format, agent._tool_call_summary_formatter
    return AssistantAgent._summarize_tool_use(done, [], {}, form, formatter, agent.name).chat_message.to_text()


def schema_of(tool: Any) -> Mapping[str, Any]:
    """AutoGen builds a tool's schema anew each time that it is read, which is slow."""
    if isinstance(tool, Mapping):
        return tool
    if not isinstance(tool, FunctionTool):  # another kind may change its schema
        return dict(tool.schema)
    if tool not in _schemas:
        _schemas[tool] = tool.schema
    return _schemas[tool]


def preloaded(agent: Any) -> list[Any]:
    """The few-shot messages that an agent's context was made with."""
    return list(getattr(getattr(agent, "_model_context", None), "_initial_messages", None) or [])


def was_told_more(agent: Any) -> bool:
    """Whether an agent's context holds anything but its few-shot messages."""
    held = getattr(getattr(_unfiltered(agent), "_model_context", None), "_messages", [])
    return held not in ([], preloaded(_unfiltered(agent)))


def copy_agent(
    agent: Any,
    client: Callable[[ChatCompletionClient], ChatCompletionClient],
    inner: Callable[[Any, str, str], Any],
    clean: bool,
) -> Any:
    """A stock agent with a context of its own.

    `inner` copies what it holds, and is given its role ("filtered", "team" or "tool") and its name.
    """
    copied = copy.copy(agent)
    if isinstance(agent, MessageFilterAgent):
        copied._wrapped_agent = inner(agent._wrapped_agent, "filtered", agent.name)
        return copied
    copied._model_context = _copy_context(agent._model_context, clean)
    copied._model_client = agent._model_client and client(agent._model_client)
    if isinstance(agent, SocietyOfMindAgent):
        copied._team = inner(agent._team, "team", agent.name)
    if isinstance(agent, AssistantAgent):
        copied._workbench = [_copy_workbench(bench, inner) for bench in agent._workbench]
    return copied


def held_by(runner: Any) -> Iterator[Any]:
    """The agents and teams inside its tools, at any depth. Resetting it doesn't reach them."""
    runner = _unfiltered(runner)
    for part in runner._participants if isinstance(runner, BaseGroupChat) else ():
        yield from held_by(part)
    if isinstance(runner, SocietyOfMindAgent):
        yield from held_by(runner._team)
    for tool in _static_tools(runner):
        if isinstance(tool, AgentTool | TeamTool):
            yield tool._task_runner
            yield from held_by(tool._task_runner)


def share_history(agent: Any, other: Any) -> None:
    """Make two copies of a stock agent read and write one history."""
    _unfiltered(agent)._model_context = _unfiltered(other)._model_context


def participants(team: BaseGroupChat) -> list[Any]:
    return list(team._participants)


def has_run(team: BaseGroupChat) -> bool:
    return team._initialized


def copy_team(
    team: Any,
    members: list[Any],
    client: Callable[[ChatCompletionClient], ChatCompletionClient],
    fresh: bool,
    clean: bool,
) -> Any:
    """The same team around other participants. The live copy keeps the user's termination object and runtime."""
    copied = copy.copy(team)
    termination = team._termination_condition
    BaseGroupChat.__init__(
        copied,
        name=team.name,
        description=team.description,
        participants=members,
        group_chat_manager_name=team._group_chat_manager_name,
        group_chat_manager_class=team._base_group_chat_manager_class,
        termination_condition=_copy_termination(termination) if fresh else termination,
        max_turns=team._max_turns,
        runtime=None if fresh or team._embedded_runtime else team._runtime,
        emit_team_events=team._emit_team_events,
    )
    copied._message_factory = team._message_factory
    if own := client_of(team):
        copied._model_client = client(own)
    if isinstance(team, SelectorGroupChat) and team._model_context is not None:
        copied._model_context = _copy_context(team._model_context, clean)
    return copied


def watch_manager(team: Any, seen: Callable[[Any], None]) -> None:
    """A copied team makes its manager when it first runs."""
    make_factory = team._create_group_chat_manager_factory

    def watched(**arguments: Any) -> Callable[[], Any]:
        factory = make_factory(**arguments)

        def make() -> Any:
            seen(manager := factory())
            return manager

        return make

    team._create_group_chat_manager_factory = watched


async def reset_termination(team: BaseGroupChat) -> None:
    if team._termination_condition is not None:
        await team._termination_condition.reset()


def skip_benched(manager: Any, benched: Callable[[], Collection[str]]) -> None:
    """For a round robin."""
    select = manager.select_speaker

    async def select_speaker(thread: Any) -> Any:
        while (speaker := await select(thread)) in benched():
            pass
        return speaker

    manager.select_speaker = select_speaker


def narrow_speakers(manager: Any, group: Sequence[str], benched: Callable[[], Collection[str]]) -> None:
    """For a selector. The user's selector_func decides first, and their candidate_func bounds the choice."""
    own, choose = manager._candidate_func, manager._select_speaker

    async def candidates(thread: Any) -> list[str]:
        names = manager._participant_names
        if own is not None:
            names = await found if inspect.isawaitable(found := own(thread)) else found
        playing = [name for name in names if name not in benched()] or names
        # A candidate_func turns off the rule against repeats, so apply it here.
        if own is None and not manager._allow_repeated_speaker:
            return [name for name in playing if name != manager._previous_speaker] or playing
        return list(playing)

    async def select(roles: str, offered: list[str], attempts: int) -> str:
        # Candidates are only advice to the model. If it names a benched one, that one's stand-in speaks.
        speaker: str = await choose(roles, offered, attempts)
        stand_ins = [name for name in offered if name in group] or offered
        return stand_ins[0] if speaker in benched() and speaker not in offered else speaker

    manager._candidate_func, manager._is_candidate_func_async = candidates, True
    manager._select_speaker = select


def report_candidates(manager: Any, prefix: str, into: list[str]) -> None:
    """For a selector. `into` always holds those that its model is being asked to choose from."""
    choose = manager._select_speaker

    async def select(roles: str, offered: list[str], attempts: int) -> Any:
        into[:] = [prefix + name for name in offered]
        return await choose(roles, offered, attempts)

    manager._select_speaker = select


def stop_words(team: BaseGroupChat) -> list[str]:
    found = _conditions(team._termination_condition)
    return [condition._termination_text for condition in found if isinstance(condition, TextMentionTermination)]


def external_stops(team: BaseGroupChat) -> list[ExternalTermination]:
    return [one for one in _conditions(team._termination_condition) if isinstance(one, ExternalTermination)]


def bare(client: ChatCompletionClient) -> ChatCompletionClient:
    """The client that reaches the model, from inside ours and any `ChatCompletionCache`."""
    if isinstance(client, ForwardingClient):
        return bare(client.inner)
    # By name, since autogen-ext may not be installed.
    cache = any(kind.__name__ == "ChatCompletionCache" for kind in type(client).__mro__)
    return bare(vars(client)["client"]) if cache else client


def came_from_cache(client: ChatCompletionClient, result: CreateResult) -> bool:
    """AutoGen's `ReplayChatCompletionClient` stands in for a model, and marks all its replies as cached."""
    if isinstance(client, ForwardingClient):
        return came_from_cache(client.inner, result)
    return result.cached and not hasattr(client, "_cached_bool_value")


def runs_provider_tools(client: ChatCompletionClient) -> bool:
    """Whether the client, or one that it holds, is set up so that a model call may itself search, or run a tool."""
    for one in _clients_in(client, []):
        arguments = getattr(one, "_create_args", None) or {}
        if without_provider_tools(arguments) != arguments or _SEARCHING_MODEL.search(str(arguments.get("model"))):
            return True
    return False


def temperature_of(client: ChatCompletionClient) -> object:
    """None unless every client that may answer has one."""
    own = [one._create_args.get("temperature") for one in _clients_in(client, []) if hasattr(one, "_create_args")]
    return None if None in own else min(own, default=None)


def for_writing(client: ChatCompletionClient) -> ChatCompletionClient:
    """A copy without tools, or the settings that shape the agent's own answers. The user's client is not changed."""
    client = bare(client)
    settings = getattr(client, "_create_args", None)
    if not isinstance(settings, dict) or (free := unshaped(settings)) == settings:
        return client
    spare = copy.copy(client)
    spare._create_args = free  # type: ignore[attr-defined]
    return spare


def _clients_in(held: Any, seen: list[Any]) -> list[Any]:
    """A client of the user's may pass calls on to others, as a fallback or a router does."""
    if isinstance(held, ChatCompletionClient) and not any(held is one for one in seen):
        seen.append(held)
        for value in vars(held).values():
            parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            for part in list(parts):
                _clients_in(part, seen)
    return seen


@asynccontextmanager
async def opened(client: ChatCompletionClient) -> AsyncIterator[ChatCompletionClient]:
    """The client for learning, which needs fresh replies and so goes past any cache.

    Learning may come after a request has closed its client. A copy of an OpenAI one reconnects.
    """
    client = bare(client)
    connection = getattr(client, "_client", None)
    is_closed = getattr(connection, "is_closed", None)
    spare = copy.copy(client) if callable(is_closed) and is_closed() else client
    try:
        yield spare
    finally:
        if getattr(spare, "_client", None) is not connection:
            await spare.close()


class _Follower(ExternalTermination):
    """Stops when the user's own is set, and leaves it set for the other copies."""

    def __init__(self, leader: ExternalTermination) -> None:
        super().__init__()
        self._leader = leader

    async def __call__(self, messages: Any) -> Any:
        self._setted = self._leader._setted
        return await super().__call__(messages)


def _unfiltered(agent: Any) -> Any:
    return _unfiltered(agent._wrapped_agent) if isinstance(agent, MessageFilterAgent) else agent


def _static_tools(agent: Any) -> list[Any]:
    benches = agent._workbench if isinstance(agent, AssistantAgent) else ()
    return [tool for bench in benches if isinstance(bench, StaticWorkbench) for tool in bench._tools]


def _conditions(condition: Any) -> Iterator[TerminationCondition]:
    for part in getattr(condition, "_conditions", ()):
        yield from _conditions(part)
    if condition is not None:
        yield condition


def _copy_termination(condition: Any) -> Any:
    if isinstance(condition, ExternalTermination):
        return _Follower(condition)
    copied = _own_containers(condition)
    if hasattr(copied, "_conditions"):
        copied._conditions = [_copy_termination(part) for part in copied._conditions]
    return copied


def _copy_context(context: Any, clean: bool) -> Any:
    copied = _own_containers(context)
    if clean:  # not `clear()`, which would erase the few-shot messages too
        copied._messages = list(context._initial_messages or [])
    return copied


def _own_containers(original: Any) -> Any:
    copied = copy.copy(original)
    for name, value in getattr(copied, "__dict__", {}).items():
        if isinstance(value, list | dict | set):
            setattr(copied, name, copy.copy(value))
    return copied


def _copy_workbench(bench: Any, inner: Callable[[Any, str, str], Any]) -> Any:
    if not isinstance(bench, StaticWorkbench):
        return bench
    copied = copy.copy(bench)
    copied._tools = list(bench._tools)
    for at, tool in enumerate(bench._tools):
        if isinstance(tool, AgentTool | TeamTool):
            own: Any = copy.copy(tool)
            own._task_runner = inner(tool._task_runner, "tool", tool.name)
            setattr(own, "_agent" if isinstance(tool, AgentTool) else "_team", own._task_runner)
            copied._tools[at] = own
    return copied
