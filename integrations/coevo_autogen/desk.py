"""What the copies of one agent or team share while they work on an episode."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from autogen_agentchat.messages import BaseChatMessage

from coevo_plugins import Call, Usage


@dataclass(frozen=True)
class Speech:
    """One turn of one participant."""

    seat: str | None
    heard: Sequence[BaseChatMessage]
    said: BaseChatMessage
    tools: bool


class Desk:
    def __init__(self) -> None:
        self.on_user: Callable[[BaseChatMessage | None], Awaitable[None]] | None = None
        """Told when a person is asked for input (with None), and then what they said."""
        self.start(None)

    def start(self, call: Call | None) -> None:
        self.call = call
        self.speeches: list[Speech] = []
        self.usage: defaultdict[str | None, Usage] = defaultdict(Usage)

    @property
    def episode(self) -> str | None:
        return self.call.episode if self.call else None

    @property
    def total(self) -> Usage:
        return sum(self.usage.values(), Usage())
