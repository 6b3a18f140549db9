"""The `Adapter` through which the engine calls an agent or a workflow, and their chat clients."""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from agent_framework import (
    Agent,
    AgentResponse,
    AgentResponseUpdate,
    BaseChatClient,
    ChatContext,
    ChatMiddleware,
    ChatMiddlewareLayer,
    FunctionTool,
    Message,
    WorkflowRunResult,
)
from pydantic import JsonValue

from coevo_agent_framework.briefing import Briefer, is_stored
from coevo_agent_framework.messages import (
    Chat,
    final_text,
    from_openai,
    instructions_of,
    is_responses_client,
    reply_of,
    to_openai,
)
from coevo_agent_framework.workflows import agents_in, participants_in, with_agents
from coevo_plugins import Model, Seat, SetupError, Usage, as_json
from coevo_plugins.kit import ChatAdapter, ChatRequest, is_cut_short, unshaped, without_provider_tools

_PER_REQUEST = ("instructions", "tools", "tool_choice", "allow_multiple_tool_calls", "conversation_id", "background")


class AgentAdapter(ChatAdapter):
    """`agents` has the briefed copy of each seat's agent."""

    def __init__(self, seats: Sequence[Seat], agents: dict[str, Any], workflow: Any = None, **options: Any) -> None:
        super().__init__(seats, team=workflow is not None, **options)
        self.agents = agents
        self._workflow = workflow

    def runnable(self) -> Any:
        """The agent, or a new copy of the workflow."""
        if self._workflow is None:
            return self.agents[self.seats[0].name]
        return with_agents(self._workflow, list(self.agents.values()))

    async def complete(self, seat: str, request: ChatRequest, *, as_agent: bool) -> tuple[dict[str, Any], Usage]:
        client, own = self.agents[seat].client, self.agents[seat].default_options
        options = {name: value for name, value in own.items() if name not in _PER_REQUEST}
        options = without_provider_tools(options) | dict(request.settings) if as_agent else unshaped(options)
        options |= request.briefing.sampling(options.get("temperature"))
        options |= {"store": False} if is_stored(client, own) else {}
        options |= {"instructions": request.instructions} if request.instructions else {}
        if tools := request.tools:  # declared without a function, so that none can run
            options["tools"] = [
                FunctionTool(name=t.name, description=t.description, input_model=t.parameters) for t in tools
            ]
        else:
            options = {name: value for name, value in options.items() if name not in _PER_REQUEST[1:]}
        try:
            response = await client.get_response(
                from_openai(request.messages, client), options=options, client_kwargs={"middleware": [_FirstReply()]}
            )
        except _Replied as replied:
            response = replied.args[0]
        reply, usage = reply_of(response)
        parts = [part for message in response.messages for part in message.contents]
        signed = any(one.type == "text_reasoning" or one.protected_data for one in parts)
        return reply | {
            "truncated": is_cut_short([response.finish_reason]),
            "signed": signed,
            "native": response,
        }, usage

    async def invoke(self, messages: Sequence[dict[str, Any]], arguments: Mapping[str, Any]) -> Any:
        return await self.runnable().run(messages[-1]["content"] if self.native else from_openai(messages), **arguments)

    def read(self, result: Any) -> tuple[JsonValue, Chat]:
        if isinstance(result, WorkflowRunResult):
            return self.read(next(reversed(result.get_outputs()), None))
        if isinstance(result, list) and all(isinstance(one, Message) for one in result):
            result = AgentResponse(messages=result)
        if not isinstance(result, AgentResponse):
            return None if isinstance(result, AgentResponseUpdate) else as_json(result), []
        chat = to_openai(result.messages)
        try:
            value = as_json(result.value)
        except ValueError:  # a reply that doesn't parse is a wrong answer
            value = None
        said = chat[-1]["content"] if chat and chat[-1]["role"] == "assistant" else None
        return (said and final_text(result)) or said or None if value is None else value, chat


class _Replied(Exception):
    """Leaves the client's tool loop, which would ask again after a call of an unknown tool."""


class _FirstReply(ChatMiddleware):
    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        await call_next()
        raise _Replied(context.result)


def agent_adapter(agent: Any, name: str | None, answer: Any = None) -> AgentAdapter:
    briefed, seat = _seated(agent, name or agent.name or "agent")
    on_server = is_stored(agent.client, agent.default_options)
    why = "the provider keeps this agent's conversation, unless its default_options have store=False"
    schema = agent.default_options.get("response_format")
    signature = "chat" if schema is None else getattr(schema, "__name__", "structured")
    options = {name: value for name, value in agent.default_options.items() if name != "tools"}
    listed = all(isinstance(one, FunctionTool) for one in agent.default_options.get("tools") or ())
    plain = not (agent.context_providers or agent.middleware or agent.mcp_tools)
    own = {
        "signature": signature,
        "unnamed": not (name or agent.name),
        # A reply that its model didn't give would be missing from the provider's conversation.
        "recalls": not on_server,
        "only_tools_act": plain and listed and not on_server and without_provider_tools(options) == options,
    }
    return AgentAdapter(
        [seat.model_copy(update=own)],
        {seat.name: briefed},
        repeatable=not (seat.tools or agent.context_providers or agent.middleware),
        never_repeated=why if on_server else None,
        answer=answer,
    )


def workflow_adapter(workflow: Any, name: str | None, answer: Any = None) -> AgentAdapter:
    if not (agents := agents_in(workflow)):
        raise SetupError(
            "No executor of this workflow holds an Agent, so there is nothing that could learn. If a function calls "
            "an agent, wrap that agent instead."
        )
    names = [agent.name for agent in agents]
    if None in names or len(set(names)) < len(names):
        raise SetupError("The store tells a workflow's agents apart by name. Give each a name of its own.")
    prefix = f"{name}/" if name else ""
    seated = [_seated(agent, prefix + agent.name) for agent in agents]
    answer = prefix + answer if isinstance(answer, str) and answer in names else answer
    # A group chat's own output only says that it has ended.
    speakers = [prefix + agent.name for agent in participants_in(workflow)]
    briefed = {seat.name: one for one, seat in seated}
    selector = {"selects": True, "proposes": False}
    seats = [seat.model_copy(update=selector) if speakers and seat.name not in speakers else seat for _, seat in seated]
    return AgentAdapter(seats, briefed, workflow, answer=answer, speakers=speakers)


def as_model(given: Any) -> Model | None:
    if not isinstance(given, BaseChatClient):
        return None
    return AgentAdapter([Seat(name="model")], {"model": Agent(client=given)}).model("", "model")


def copy_of(agent: Any) -> Any:
    """A run adds to an agent's providers, and a handoff takes from its options, so those aren't shared."""
    made = copy.copy(agent)
    made.context_providers, made.default_options = list(agent.context_providers), dict(agent.default_options)
    return made


def _seated(agent: Any, name: str) -> tuple[Any, Seat]:
    client, options = agent.client, agent.default_options
    if any(isinstance(one, Briefer) for one in agent.context_providers):
        raise SetupError(f"{name} is already wrapped. Use it as it is, or wrap its `.unwrapped`.")
    if not isinstance(client, ChatMiddlewareLayer):
        raise SetupError(
            f"{name}'s client, a {type(client).__name__}, runs no chat middleware, so it can't be briefed. Use the "
            "provider's full client, or add ChatMiddlewareLayer to the base classes of your own."
        )
    if client.STORES_BY_DEFAULT and is_stored(client, options) and not is_responses_client(client):  # type: ignore[attr-defined]
        raise SetupError(
            f"{name}'s provider keeps the conversation, and might keep a briefing in it. Give the agent "
            'default_options={"store": False}, so that its session keeps the conversation.'
        )
    briefed = copy_of(agent)
    briefed.context_providers.append(Briefer(name))
    tools = (*(options.get("tools") or ()), *agent.mcp_tools)
    seat = Seat(
        name=name,
        description=f"{agent.description or ''}\n{instructions_of(options)}".strip(),
        signature=name,
        tools=bool(agent.mcp_tools) or without_provider_tools(options) != options,
        tool_names=tuple(sorted(filter(None, (getattr(one, "name", None) for one in tools)))),
        model=str(options.get("model") or getattr(client, "model", None) or type(client).__name__),
        hides_checks=options.get("response_format") is None,
        proposes=not is_stored(client, options),
    )
    return briefed, seat
