"""The record of the current episode, shared by the participants and model clients of one working copy."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from autogen_agentchat.messages import BaseChatMessage

from coevo_autogen.tracing import Tracer
from coevo_plugins import Call
from coevo_plugins.kit import RunLog


@dataclass(frozen=True)
class Contribution:
    """One turn of one participant: the messages that it received, and its reply."""

    seat: str | None
    heard: Sequence[BaseChatMessage]
    said: BaseChatMessage
    tools: bool


class Transcript:
    def __init__(self) -> None:
        self.on_user: Callable[[BaseChatMessage | None], Awaitable[None]] | None = None
        """Called with None when a person is asked for input, and again with their reply."""
        self.start(None)

    def start(self, call: Call | None) -> None:
        """Begin an empty record. With None, no episode is open and nobody is briefed."""
        self.log = RunLog(call)
        self.tracer = Tracer()
        self.contributions: list[Contribution] = []

    @property
    def episode(self) -> str | None:
        return (self.log.call.episode or None) if self.log.call else None
