"""The record of the current episode, shared by the participants and model clients of one working copy."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autogen_agentchat.messages import BaseChatMessage
from autogen_core.models import ChatCompletionClient, FunctionExecutionResult

from coevo_autogen.messages import result_of
from coevo_plugins import Call
from coevo_plugins.kit import ChatRun


@dataclass(frozen=True)
class SeatedAgent:
    """The user's agent in one seat, its model client, and whether it has tools."""

    agent: Any
    client: ChatCompletionClient | None
    tools: bool
    in_tool: bool
    """Whether it works inside an `AgentTool` or a `TeamTool`, and so never gives the answer."""


@dataclass(frozen=True, eq=False)
class Contribution:
    """One turn of one participant: the messages that it received, and its reply."""

    seat: str | None
    heard: Sequence[BaseChatMessage]
    said: BaseChatMessage
    tools: bool


class Transcript:
    def __init__(self, seated: Mapping[str, SeatedAgent], selectors: Mapping[str, SeatedAgent]) -> None:
        self.seated = seated
        self.selectors = selectors
        self.offered: dict[str, list[str]] = {}
        """By selector, the participants that it may choose from just now, named as seats are."""
        self.on_user: Callable[[BaseChatMessage | None], Awaitable[None]] | None = None
        """Called with None when a person is asked for input, and again with their reply."""
        self.start(None)

    def start(self, run: ChatRun | None) -> None:
        """Begin an empty record. With None, no episode is open and nobody is briefed."""
        self.run = run
        self.contributions: list[Contribution] = []
        self.opening: set[str | None] = set()
        """The seats that have been given the word, and have yet to call their model."""
        self.asked: dict[str, int] = {}
        """By selector, how many contributions there were when it was first asked."""
        self._events: set[str] = set()

    @property
    def call(self) -> Call | None:
        return self.run.call if self.run else None

    @property
    def episode(self) -> str | None:
        return (self.call.episode or None) if self.call else None

    def add_results(self, seat: str | None, event: str, results: Sequence[FunctionExecutionResult]) -> None:
        """An inner agent's event also passes through the agents around it, so the first to report it owns it."""
        if self.run and event not in self._events:
            self._events.add(event)
            self.run.record_results(seat, [result_of(one) | {"name": one.name} for one in results])
