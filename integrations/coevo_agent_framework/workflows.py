"""Copying a built workflow with other agents in it, for which the framework has no method."""

import copy
from collections.abc import Iterator, Sequence
from types import MethodType
from typing import Any

from agent_framework import (
    Agent,
    AgentMiddleware,
    BaseAgent,
    BaseChatClient,
    ChatMiddleware,
    ContextProvider,
    Executor,
    FunctionMiddleware,
    FunctionTool,
    Workflow,
)

# An agent's parts stay with the agent, also where an executor refers to one, as for handoffs.
_SHARED = (
    BaseAgent,
    BaseChatClient,
    FunctionTool,
    ContextProvider,
    AgentMiddleware,
    ChatMiddleware,
    FunctionMiddleware,
    type,
)
_GROUP_CHATS = ("GroupChatOrchestrator", "AgentBasedGroupChatOrchestrator")


def agents_in(workflow: Workflow) -> list[Any]:
    """The agents that its executors hold, and those of the workflows nested in it."""
    found = {id(one): one for part, _ in _parts(workflow) if isinstance(part, Executor) for one in _held(part)}
    return list(found.values())


def participants_in(workflow: Workflow) -> list[Any]:
    """The agents that take part in a group chat, without the one that leads it. Empty for any other workflow."""

    def leads(executor: Executor) -> bool:
        # By name, since the package of orchestrations may not be installed.
        return any(kind.__name__ in _GROUP_CHATS for kind in type(executor).__mro__)

    executors = workflow.executors.values()
    return [agent for one in executors if not leads(one) for agent in _held(one)] if any(map(leads, executors)) else []


def with_agents(workflow: Workflow, agents: Sequence[Any]) -> Any:
    """The framework's own objects are copied. The user's are shared, unless they are executors that hold an agent."""
    memo: dict[int, Any] = {id(part): part for part, copied in _parts(workflow) if not copied}
    memo |= {id(old): new for old, new in zip(agents_in(workflow), agents, strict=True)}
    return copy.deepcopy(workflow, memo)


def _held(executor: Executor) -> list[Any]:
    return [one for one in vars(executor).values() if isinstance(one, Agent)]


def _parts(workflow: Workflow) -> Iterator[tuple[Any, bool]]:
    """Each object that can be reached through the copied ones, and whether it is copied."""
    seen, waiting = set(), list[Any]([workflow])
    for part in waiting:
        if id(part) not in seen:
            seen.add(id(part))
            inside = _inside(part)
            yield part, inside is not None
            waiting += inside or ()


def _inside(part: Any) -> list[Any] | None:
    if isinstance(part, dict):
        return list(part.values())
    if isinstance(part, list | tuple | set):
        return list(part)
    if isinstance(part, MethodType):
        return [part.__self__]
    stores = hasattr(part, "list_checkpoints")  # the user reads checkpoints from their own storage
    if isinstance(part, _SHARED) or stores or not hasattr(part, "__dict__"):
        return None
    own = type(part).__module__.startswith(("agent_framework", "asyncio.queues", "asyncio.locks"))
    copied = own or isinstance(part, Workflow) or (isinstance(part, Executor) and _held(part))
    return list(vars(part).values()) if copied else None
