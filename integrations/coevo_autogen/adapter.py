"""The `Adapter` through which the engine runs an AutoGen agent or team."""

import asyncio
import inspect
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from itertools import takewhile
from math import inf
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import ChatAgent, Team
from autogen_agentchat.messages import BaseChatMessage, MessageFactory, TextMessage
from autogen_agentchat.teams import BaseGroupChat, RoundRobinGroupChat, SelectorGroupChat
from autogen_core import CancellationToken

from coevo_autogen import answers, custom, internals
from coevo_autogen.client import as_model
from coevo_autogen.messages import Message
from coevo_autogen.requests import ask
from coevo_autogen.working_copy import WorkingCopy, takes_a_seat
from coevo_plugins import Attempt, Call, Model, Outcome, Seat, SetupError, TraceStep, Usage
from coevo_plugins.kit import ChatRehearser, ChatRequest, ChatRun, never_failing

_GRACE_SECONDS = 0.25


@dataclass
class Request:
    """A wrapper's task where several members answer, each on its own copy of the conversation."""

    token: CancellationToken
    messages: dict["AutoGenAdapter", Sequence[BaseChatMessage]] = field(default_factory=dict)
    states: dict["AutoGenAdapter", Mapping[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class MemberRun:
    """One member's run, for the wrapper to pass on if it wins."""

    adapter: "AutoGenAdapter"
    items: list[Any]
    state: Mapping[str, Any]


class AutoGenAdapter(ChatRehearser):
    def __init__(
        self,
        original: ChatAgent | Team,
        *,
        name: str | None = None,
        answer: answers.Choice = None,
        interchangeable: bool | Collection[str] = False,
        team_size: int | None = None,
    ) -> None:
        self.original = original
        self.answer = answer
        self.native = isinstance(original, Team)
        self.lock = asyncio.Lock()
        """Held while a custom agent runs, since there is only the one."""
        self._name = name
        self._warned = False
        self._group = _group(original, interchangeable, team_size)
        self.live = WorkingCopy(original, name, self._group, fresh=False)
        """The newest copy that serves a conversation."""
        self.repeatable = self.live.repeatable
        if not self.live.seated:
            raise SetupError(
                f"{original.name} has no participant with a model, so there is nothing that could learn. Add one."
            )
        speakers = [seated.agent.name for seated in self.live.seated.values() if not seated.in_tool]
        if isinstance(answer, str) and answer not in speakers:
            raise SetupError(f"answer= names {answer!r}, who is not a participant. Use one of: {', '.join(speakers)}.")
        alone = len(speakers) == 1 and not self.native
        self.seats = [
            Seat(
                name=seat,
                description=_description(seated.agent),
                signature=(internals.output_type(seated.agent) or "chat") if alone and not seated.in_tool else seat,
                tools=seated.tools,
                tool_names=internals.own_tools(seated.agent),
                model=internals.model_of(seated.agent, seated.client),
                hides_checks=seated.client is not None and not internals.output_type(seated.agent),
                proposes=not seated.in_tool
                and (alone or self.native)
                and internals.tool_loop(seated.agent) is not None
                and self.can_rehearse(seat),
                only_tools_act=self.live.only_tools_act,
                recalls=seated.client is not None and not self.native and not self.live.remembers,
                places=(team_size or 1) if seat.removeprefix(self.live.prefix) in self._group else None,
            )
            for seat, seated in self.live.seated.items()
        ]
        self.seats += [
            Seat(name=seat, signature=seat, model=internals.model_of(None, seated.client), selects=True)
            for seat, seated in self.live.selectors.items()
        ]

    def model(self, episode: str, seat: str) -> Model | None:
        seated = self.live.seats[seat]
        if seated.client is None or internals.runs_provider_tools(internals.for_writing(seated.client)):
            return None
        # An agent may have no system message because its model has no such role.
        return as_model(seated.client, bool(internals.prompt_of(seated.agent)))

    def can_rehearse(self, seat: str) -> bool:
        client = self.live.seats[seat].client if seat in self.live.seats else None
        return client is not None and not internals.runs_provider_tools(client)

    async def complete(self, seat: str, request: ChatRequest, *, as_agent: bool) -> tuple[Message, Usage]:
        seated = self.live.seats[seat]
        assert seated.client is not None
        if as_agent:
            return await ask(seated.client, request, seated.agent)
        return await ask(internals.for_writing(seated.client), request)

    async def rehearse(self, call: Call, attempt: Attempt) -> TraceStep:
        """A rehearsal may go on past the recorded steps, and must end where the agent's own turn would."""
        agent, (*done, asked) = self.live.seats[attempt.agent].agent, attempt.trace
        rounds = len(list(takewhile(lambda step: step.input is None, reversed(attempt.trace[1:]))))
        most, reflects = internals.tool_loop(agent) or (inf, False)
        if rounds >= most and not any(one.name in internals.handoff_names(agent) for one in done[-1].tool_calls):
            if not reflects:
                return TraceStep(output=internals.summary_of(agent, done[-1].tool_calls))
            data: dict[str, Any] = asked.data
            data = data | {"tools": [], "settings": data.get("settings", {}) | {"tool_choice": "none"}}
            attempt = attempt.model_copy(update={"trace": (*done, asked.model_copy(update={"data": data}))})
        step = await super().rehearse(call, attempt)
        return step.model_copy(update={"output": answers.as_answered(self.live, agent, step.output)})

    async def run(self, call: Call) -> Outcome:
        request = call.task.input if isinstance(call.task.input, Request) else None
        token = linked(request.token if request else None)
        async with AsyncExitStack() as stack:
            working = await self._fork(stack, call.replay)
            if request:
                await working.root.load_state(request.states[self])
            working.transcript.start(ChatRun(self, call))
            messages = request.messages[self] if request else _messages(call)

            async def collect() -> list[Any]:
                return [item async for item in working.stream(messages, token, echo=request is None)]

            items = await until_cancelled(asyncio.ensure_future(collect()), token)
            result = MemberRun(self, items, await working.root.save_state()) if request else items[-1]
            found, _ = self.outcome(working, items[-1])
            return replace(found, result=result)

    def outcome(self, working: WorkingCopy, result: Any) -> tuple[Outcome, str | None]:
        """As `answers.outcome`, and the first time that the answer is a guess, it warns."""
        found, doubt = answers.outcome(working, result, self.answer)
        if doubt and not self._warned:
            self._warned = True
            with never_failing("A warning"):  # a filter may turn it into an error
                warnings.warn(doubt, stacklevel=1)  # one place, so that a server's wrappers say it once
        return found, doubt

    def renew(self) -> WorkingCopy:
        """A copy with no history. Resetting one is not enough: AutoGen leaves an agent in a tool as it was."""
        self.live = working = WorkingCopy(self.original, self._name, self._group, fresh=False, clean=True)
        return working

    async def _fork(self, stack: AsyncExitStack, replay: bool) -> WorkingCopy:
        clients = {}
        if replay:
            own = (seated.client for seated in self.live.seats.values() if seated.client)
            clients = {id(client): await stack.enter_async_context(internals.opened(client)) for client in own}
        working = WorkingCopy(self.original, self._name, self._group, fresh=True, clients=clients)
        if working.custom:
            await stack.enter_async_context(self.lock)
        for agent in working.custom:
            stack.push_async_callback(agent.load_state, await agent.save_state())
            await custom.reset(agent)
        return working


def linked(outer: CancellationToken | None) -> CancellationToken:
    """A token that we may cancel, and that follows the user's."""
    token = CancellationToken()
    if outer is not None:
        outer.add_callback(token.cancel)
    return token


async def until_cancelled(work: "asyncio.Future[Any]", token: CancellationToken) -> Any:
    """A team that is cancelled waits for its speaker, whom only the token can interrupt."""
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await stop(work, token)
        raise


async def stop(work: "asyncio.Future[Any]", token: CancellationToken) -> None:
    """Cancel the token, and then the task itself if a client or a tool ignores that."""
    token.cancel()
    await asyncio.wait([work], timeout=_GRACE_SECONDS)
    work.cancel()
    await asyncio.gather(work, return_exceptions=True)


def _messages(call: Call) -> Sequence[BaseChatMessage]:
    given, data = call.task.input, call.task.data
    if isinstance(given, BaseChatMessage):
        return [given]
    if isinstance(data, dict) and isinstance(dumps := data.get("messages"), list):
        made = [MessageFactory().create(dump) for dump in dumps if isinstance(dump, dict)]
        return [message for message in made if isinstance(message, BaseChatMessage)]
    return [TextMessage(content=call.task.text, source="user")]


def _group(team: Any, interchangeable: bool | Collection[str], size: int | None) -> list[str]:
    if not interchangeable and size is None:
        return []
    if not isinstance(team, BaseGroupChat):
        raise SetupError("interchangeable= and team_size= are only for a group chat. Remove them here.")
    if not isinstance(team, RoundRobinGroupChat | SelectorGroupChat):
        why = {
            "Swarm": "its agents hand off to each other by name",
            "GraphFlow": "its edges say who runs after whom",
            "MagenticOneGroupChat": "its orchestrator plans for the whole team",
        }
        reason = next(
            (why[kind.__name__] for kind in type(team).__mro__ if kind.__name__ in why),
            "it chooses its speakers in its own way",
        )
        raise SetupError(
            f"Nobody can be left out of a {type(team).__name__}: {reason}. Drop team_size= and interchangeable=."
        )
    able = [one.name for one in internals.participants(team) if isinstance(one, ChatAgent) and takes_a_seat(one)]
    names = able if isinstance(interchangeable, bool) else list(dict.fromkeys(interchangeable))
    if unknown := [name for name in names if name not in able]:
        raise SetupError(f"interchangeable= names {unknown[0]!r}, which is not among the agents: {', '.join(able)}.")
    if not 1 <= (1 if size is None else size) <= len(names):
        raise SetupError(f"team_size= must be from 1 to {len(names)}, the number of interchangeable agents.")
    return names


_STOCK = inspect.signature(AssistantAgent).parameters["description"].default


def _description(agent: Any) -> str:
    """Its own description if the user wrote one, then its prompt."""
    return f"{'' if agent.description == _STOCK else agent.description}\n{internals.prompt_of(agent)}".strip()
