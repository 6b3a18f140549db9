"""What the engine needs from a framework, and from a model."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, runtime_checkable

from pydantic import Field, JsonValue

from coevo_plugins.records import providers
from coevo_plugins.records.base import Record, Usage
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.chat import recorded_messages
from coevo_plugins.records.conversation import Addition
from coevo_plugins.records.run import Attempt
from coevo_plugins.records.task import Task
from coevo_plugins.records.trace import Tool, ToolCall, TraceStep

T = TypeVar("T")

_DROPPED = ("examples", "routes", "comments", "lessons", "notes")


class Reply(Record):
    """A model's text and its cost. A model or a function agent may return this instead of a string."""

    text: str
    """The text of the reply."""
    usage: Usage = Field(default_factory=lambda: Usage(calls=1))
    """What the reply cost. By default, one call with an unknown number of tokens."""
    truncated: bool = False
    """Whether the reply was cut off, at the model's token limit or by a content filter."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The tools that the model asked for in this reply. With an empty `text`, they are a function agent's answer."""
    messages: Sequence[Any] = ()
    """From a function agent: the chat that led to this reply, in OpenAI's form, with its tool calls and results.

    The trace is made from it, and the briefing is taken out.
    """
    tools: tuple[Tool, ...] | None = None
    """From a function agent: the tools that its model was offered, as `Tool` objects or in OpenAI's form."""


Model = Callable[[list[dict[str, str]]], str | Reply | Awaitable[str | Reply]]
"""Any function, sync or async, from chat messages to a reply."""


class Seat(Record):
    """One agent as an adapter exposes it, such as a team member or a predictor. One profile fills it in each run."""

    name: str = Field(min_length=1, pattern="^[^#]*$")
    """The agent's identity in the store. It can't contain `#`."""
    description: str = ""
    """What the agent does, usually its prompt or docstring."""
    signature: str = "chat"
    """A label for the shape of its input and output. Seats share examples only if their signatures are equal."""
    tools: bool = False
    """Whether the agent has tools."""
    tool_names: tuple[str, ...] = ()
    """The names of its tools, as far as they are known before it runs."""
    hides_tools: bool = False
    """Whether it may have tools that the adapter can't see, because something has hidden them from a request."""
    model: str = ""
    """What else decides its answers, such as the model's name. Recall starts afresh when it changes."""
    unnamed: bool = False
    """Whether the user gave it no name, so that `name` is a default which quite another agent may have too."""
    version: str | None = None
    """The agent's version. When it changes, the measured skills of the agent's profiles become uncertain again."""
    hides_checks: bool = False
    """Whether the adapter takes a model's check out of the seat's replies. Only then is it shown worked examples."""
    places: int | None = None
    """Set only on interchangeable seats: how many of them take part in each task."""
    selects: bool = False
    """Whether its only job is to choose who speaks, as a group chat's selector does."""
    proposes: bool = False
    """Whether the adapter lets a team settle each of the seat's model steps. See `Call.teams`."""
    only_tools_act: bool = False
    """Whether running it has no side effect but through the tools in `tool_names`. The `read_only` option needs it."""
    recalls: bool = False
    """Whether the adapter can give a recalled answer in place of the seat's model call. See `Call.take_recalled`."""


@dataclass(frozen=True)
class Proposal:
    """One member's next step: the reply to one model call, whose tools have not run."""

    step: TraceStep
    """The reply's `output`, `tool_calls` and `usage`, and the `input` that a critic needs to judge it."""
    reply: Any = None
    """The framework's own reply."""
    signed: bool = False
    """Whether the reply has reasoning that its provider may want back. Its tool calls are then never recomposed."""
    also: tuple[ToolCall, ...] = ()
    """On the winner: calls of read-only tools that other members asked for, which may be made as well."""


Propose = Callable[["Adapter", "Call"], Proposal | Awaitable[Proposal]]
"""Makes the pending model call on a member's adapter, with the one briefing in its `Call`, and runs no tool."""


class StepTeam(Protocol):
    """A team that works on an agent's model steps, one at a time, so that the agent's tools run only once."""

    async def settle(self, propose: Propose) -> Proposal | None:
        """Return the step that the team settled on, or None if the agent should call its own model.

        Record the winner's usage as the seat's own. The engine counts the others.
        """

    def settle_sync(self, propose: Propose) -> Proposal | None:
        """The same as `settle`, for synchronous code."""


@dataclass(frozen=True)
class Call:
    """Everything that an adapter needs to run its agent once."""

    episode: str
    """The id of the episode that the run belongs to."""
    task: Task
    """The task to answer."""
    briefings: dict[str, Briefing]
    """What to add to each prompt, by seat name. A seat with no briefing runs as the user wrote it."""
    benched: frozenset[str] = frozenset()
    """The names of the interchangeable seats that should not take part in this task."""
    samples: dict[str, str] = field(default_factory=dict)
    """By seat name, a label to add to reply-cache keys, so that this run doesn't reuse another's reply.

    A plain first attempt has no label.
    """
    replay: bool = False
    """True if the run is for learning, and no user is waiting for its answer."""
    recalled: dict[str, JsonValue] = field(default_factory=dict)
    """By seat name, an answer to give without calling the model. Only a seat with `recalls` is offered one."""
    additions: dict[str, list[Addition]] = field(default_factory=dict, repr=False)
    """By seat name, what briefings have added to its conversation so far. `kit.RunLog` keeps it up to date."""
    teams: dict[str, StepTeam] = field(default_factory=dict, repr=False)
    """By seat name, and only for seats with `proposes`. Ask the seat's team before each of its model calls."""
    repeatable: bool = False
    """Whether the agent may be run again, as after its provider has refused the briefing."""

    def take_recalled(self, seat: str | None, convert: Callable[[Any], T]) -> T | None:
        """Accept a seat's recalled answer in place of a model call. It can be taken once.

        Args:
            seat: The name of the seat that is about to call its model.
            convert: Turns the answer into the framework's own reply. It raises `ValueError` if the answer doesn't fit.

        Returns:
            The reply, or None if the model must be called.
        """
        if seat is None or seat not in self.recalled:
            return None
        try:
            reply = convert(self.recalled[seat])
        except ValueError:
            return None
        del self.recalled[seat]
        return reply

    def lighten(self, seat: str | None, error: BaseException) -> bool:
        """Change a seat's briefing, in place, after an error that it may have caused. `Briefing.lighter` lists them.

        Args:
            seat: The name of the seat whose model call failed.
            error: The exception from that call.

        Returns:
            True if the briefing was changed, so the model call is worth repeating.
        """
        if seat is None or seat not in self.briefings or (less := self.briefings[seat].lighter(error)) is None:
            return False
        how, self.briefings[seat] = left_out(self.briefings[seat], less), less
        logging.getLogger("coevo_plugins").warning("After %s, %s is asked again %s.", type(error).__name__, seat, how)
        return True

    def adapt(self, seat: str, error: BaseException) -> bool:
        """Like `lighten`, for a conversation that we replay. It drops nothing, and only meets the provider's demand."""
        before = self.briefings.get(seat, Briefing())
        self.briefings[seat] = before.meeting(providers.after_refusal(before.demands, error))
        return self.briefings[seat] is not before

    def rehearsal_messages(self, attempt: Attempt) -> list[dict[str, Any]]:
        """Build the chat messages, in OpenAI's form, that ask the last step of an attempt's trace again.

        They hold the seat's recorded instructions, its briefing in this call, and the recorded conversation.
        """
        own, messages = attempt.setup.instructions if attempt.setup else None, recorded_messages(attempt.trace)
        briefing = self.briefings.get(attempt.agent, Briefing()).fitting([own, messages])
        briefing = briefing.offered([tool.name for tool in attempt.tools_offered])
        system = [{"role": "system", "content": text}] if (text := briefing.system(own, self.task)) else []
        return providers.meeting(briefing.demands, [*system, *briefing.example_messages(), *messages])


def left_out(full: Briefing, less: Briefing) -> str:
    counts = {name: len(getattr(full, name)) - len(getattr(less, name)) for name in _DROPPED}
    dropped = [f"{count} of its {name}" for name, count in counts.items() if count]
    dropped += ["its persona"] * (full.persona != less.persona)
    return f"without {', '.join(dropped)}" if dropped else "with its briefing in another form"


@dataclass(frozen=True)
class Outcome:
    """The result of one run, as an adapter reports it."""

    answer: JsonValue
    """The run's answer, as text or a dict of fields."""
    attempts: Sequence[Attempt]
    """What each seat did in the run."""
    usage: Usage
    """The model calls and tokens of the whole run."""
    result: Any = None
    """The framework's own output, unchanged."""
    error: Exception | None = None
    """A failure caused by the agent itself, such as an unparsable reply. Raise outages instead of setting this."""


@runtime_checkable
class Adapter(Protocol):
    """The interface through which the engine runs one agent, team or program."""

    seats: Sequence[Seat]
    """The agents inside it, at least one. The first represents the whole adapter in a pool."""
    native: bool
    """Whether it keeps its own control flow, as an AutoGen team or a DSPy program does."""
    repeatable: bool
    """Whether it is known to be safe to run more than once on a task."""

    def run(self, call: Call) -> Outcome | Awaitable[Outcome]:
        """Run the agent once, on its own copy of any state, so that runs can overlap.

        It may be sync or async. An async method is always called on the event loop where the agent serves tasks.
        """

    def model(self, episode: str, seat: str) -> Model | None:
        """Return the model that a seat used in an episode, so that learning can call it, or None if there is none."""


@runtime_checkable
class Rehearser(Protocol):
    """Two more methods that an `Adapter` may have, so that a recorded step can be asked again with no tool running."""

    def can_rehearse(self, seat: str) -> bool:
        """Return whether this seat's model can be called on its own."""

    def rehearse(self, call: Call, attempt: Attempt) -> TraceStep | Awaitable[TraceStep]:
        """Make exactly one model call, and run no tool. It may be sync or async.

        Args:
            call: The task, and the briefing to try for the seat `attempt.agent`.
            attempt: The last step of its trace has only an input, and is the one to ask. The steps before it are what
                the seat has done so far. Its `setup` has the instructions and tools.

        Returns:
            A step with the model's `output` (without stop words), its `tool_calls`, and the call's `usage`.
        """
