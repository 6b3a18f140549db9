"""A working copy of the user's agent or team, with a briefed client in each seat."""

import threading
import warnings
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from autogen_agentchat.agents import AssistantAgent, BaseChatAgent, CodeExecutorAgent, UserProxyAgent
from autogen_agentchat.base import ChatAgent, Team
from autogen_agentchat.messages import BaseChatMessage
from autogen_agentchat.teams import BaseGroupChat, RoundRobinGroupChat, SelectorGroupChat
from autogen_core import CancellationToken
from autogen_core.models import ChatCompletionClient

from coevo_autogen import internals
from coevo_autogen.client import BriefedClient
from coevo_autogen.participant import Participant
from coevo_autogen.transcript import SeatedAgent, Transcript


def takes_a_seat(agent: Any) -> bool:
    """People and bare code executors have nothing to learn."""
    bare = isinstance(agent, CodeExecutorAgent) and internals.client_of(agent) is None
    return not bare and not isinstance(agent, UserProxyAgent)


def _can_be_seated_in_tool(runner: Any) -> bool:
    """A wrapper learns by itself, and a `Participant` would bypass an agent's own way to run a task."""
    if isinstance(runner, BaseGroupChat):
        return True
    usual = all(getattr(type(runner), name, None) is getattr(BaseChatAgent, name) for name in ("run", "run_stream"))
    return usual and not hasattr(type(runner), "unwrapped")


class WorkingCopy:
    def __init__(
        self,
        original: ChatAgent | Team,
        name: str | None,
        group: Sequence[str] = (),
        *,
        fresh: bool,
        clean: bool = False,
        clients: Mapping[int, ChatCompletionClient] | None = None,
    ) -> None:
        """A `clean` copy lacks the original's history. A `fresh` one also has its own runtime and termination state."""
        self.running = threading.Lock()
        self.seated: dict[str, SeatedAgent] = {}
        self.selectors: dict[str, SeatedAgent] = {}
        """The seats of the models that choose who speaks. Each one's `agent` is its team."""
        self.transcript = Transcript(self.seated, self.selectors)
        self.teams: list[BaseGroupChat] = []
        self.custom: list[Any] = []
        """Custom agents. They can't be copied safely, so these are the user's own objects."""
        self.users: set[str] = set()
        self.only_tools_act = True
        """Whether it would be repeatable if its seats' named tools were harmless."""
        self.remembers = False
        """Whether an agent has a `Memory`, which may say something else, or of someone else, each time it is asked."""
        self.outlasts_reset = False
        """Whether AutoGen's `reset` misses some of its history."""
        self.prefix = f"{name}/" if name else ""
        self._has_tools = False
        self._fresh = fresh
        self._clean = clean or fresh
        self._clients = clients or {}
        self._histories: list[tuple[Team, Team]] = []
        with internals.checked():
            if isinstance(original, BaseGroupChat):
                self.root: ChatAgent | Team = self._team(original, self.prefix)
                if group:
                    self._bench(group)
            else:
                self.root = self._member(original, name or original.name)

    @property
    def repeatable(self) -> bool:
        return self.only_tools_act and not self._has_tools

    @property
    def seats(self) -> dict[str, SeatedAgent]:
        return self.seated | self.selectors

    @property
    def loads_whole(self) -> bool:
        """Whether `load_state` replaces all its history. A selector's, say, is only added to."""
        plain = all(type(one.agent) is AssistantAgent for one in self.seated.values())
        return plain and not (self.outlasts_reset or any(isinstance(one, SelectorGroupChat) for one in self.teams))

    async def take_over_history(self) -> bool:
        """Carry on from where the user's team was. False if it had never run, or this was done before."""
        had_any = bool(self._histories)
        while self._histories:
            original, copied = self._histories.pop()
            await copied.load_state(await original.save_state())
        return had_any

    def stream(
        self, messages: Sequence[BaseChatMessage], token: CancellationToken, echo: bool
    ) -> AsyncGenerator[Any, None]:
        """Events, then a `Response` from an agent or a `TaskResult` from a team."""
        if isinstance(self.root, Team):
            return self.root.run_stream(
                task=list(messages) or None, cancellation_token=token, output_task_messages=echo
            )
        return self.root.on_messages_stream(messages, token)

    async def continue_from(self, broken: "WorkingCopy") -> None:
        await self.root.load_state(await broken.root.save_state())
        for team in self.teams:
            await internals.reset_termination(team)

    def _team(self, team: BaseGroupChat, prefix: str, in_tool: bool = False) -> BaseGroupChat:
        members = [self._member(one, prefix + one.name, in_tool) for one in internals.participants(team)]
        seat = None
        if (own := internals.client_of(team)) and len(members) > 1:
            # Teams seldom have a name of their own, and two on one store must not share a selector.
            named = prefix or f"{members[0].name + '_team' if team.name == type(team).__name__ else team.name}/"
            seat = next(one for one in (f"{named}selector", f"{named}(selector)") if one not in self.seated)
            self.selectors[seat] = SeatedAgent(team, own, False, in_tool)
        copied: BaseGroupChat = internals.copy_team(
            team, members, lambda client: self._client(client, seat), self._fresh, self._clean
        )
        if seat is not None:
            offered = self.transcript.offered.setdefault(seat, [prefix + one.name for one in members])
            if isinstance(copied, SelectorGroupChat):
                internals.watch_manager(copied, partial(internals.report_candidates, prefix=prefix, into=offered))
        self.teams.append(team)
        if internals.has_run(team) and not self._clean:
            self._histories.append((team, copied))
        return copied

    def _member(self, agent: Any, seat: str, in_tool: bool = False) -> Any:
        if isinstance(agent, BaseGroupChat):
            return self._team(agent, f"{seat}/", in_tool)
        tools = internals.has_tools(agent) or bool(internals.handoff_names(agent))
        if not takes_a_seat(agent):
            self.only_tools_act = False
            if isinstance(agent, UserProxyAgent):
                self.users.add(agent.name)
            return agent if in_tool else Participant(agent, self.transcript, None, tools)
        self.seated[seat] = SeatedAgent(agent, internals.client_of(agent), tools, in_tool)
        own: list[BriefedClient] = []
        copied = self._copy(agent, seat, own, in_tool)
        if own:
            self.seated[seat] = SeatedAgent(agent, own[0], tools, in_tool)
        return Participant(copied, self.transcript, seat, tools, own) if isinstance(copied, ChatAgent) else copied

    def _copy(self, agent: Any, seat: str | None, own: list[BriefedClient], in_tool: bool) -> Any:
        self.outlasts_reset |= any(internals.held_by(agent)) or isinstance(agent, CodeExecutorAgent)
        if not internals.is_stock(agent):
            self.only_tools_act = False
            self.custom += [agent, *internals.held_by(agent)]
            own += [value for value in vars(agent).values() if isinstance(value, BriefedClient)]
            if seat and not own and not self._clean and not hasattr(type(agent), "unwrapped"):
                warnings.warn(
                    f"{type(agent).__name__} is a custom agent, so its skill is tracked but it can't be briefed. "
                    "Build it with coevo_autogen.briefed(model_client) to let it learn.",
                    stacklevel=1,  # one place, so that it is said once
                )
            return agent
        self._has_tools |= internals.has_tools(agent)
        self.only_tools_act &= not internals.has_tools(agent) or (seat is not None and internals.lists_its_tools(agent))
        self.remembers |= internals.has_memory(agent)

        def inner(held: Any, role: str, name: str) -> Any:
            if role == "filtered":
                return self._copy(held, seat, own, in_tool)
            if seat and role == "team" and isinstance(held, BaseGroupChat):
                return self._member(held, seat, in_tool)
            if seat and role == "tool" and _can_be_seated_in_tool(held):
                return self._member(held, f"{seat}/{name}", in_tool=True)
            return self._copy(held, None, [], in_tool)

        return internals.copy_agent(agent, lambda client: self._client(client, seat), inner, self._clean)

    def _client(self, client: ChatCompletionClient, seat: str | None) -> BriefedClient:
        made = BriefedClient(self._clients.get(id(client), client), self.transcript, seat)
        self.only_tools_act &= not made.runs_provider_tools
        return made

    def _bench(self, group: Sequence[str]) -> None:
        transcript, prefix = self.transcript, self.prefix

        def benched() -> Collection[str]:
            return {seat.removeprefix(prefix) for seat in transcript.call.benched} if transcript.call else ()

        if isinstance(self.root, RoundRobinGroupChat):
            internals.watch_manager(self.root, lambda manager: internals.skip_benched(manager, benched))
        elif isinstance(self.root, SelectorGroupChat):
            internals.watch_manager(self.root, lambda manager: internals.narrow_speakers(manager, group, benched))
