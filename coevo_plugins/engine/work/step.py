"""One unit of work: a served task or a learning job."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar, cast

from pydantic import JsonValue

from coevo_plugins.engine.agents.binding import Binding
from coevo_plugins.engine.runtime.hook_timeout import paused
from coevo_plugins.engine.runtime.loops import OwnerLoop
from coevo_plugins.engine.runtime.threads import call, in_thread
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.work.hook_caller import HookCaller
from coevo_plugins.engine.work.meter import Meter
from coevo_plugins.engine.work.provenance import Provenance
from coevo_plugins.engine.work.staged import StagedWrites
from coevo_plugins.engine.work.trials import Trials
from coevo_plugins.memory.embedder import NotInMemory, from_memory
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.adapter import Adapter, Call, Outcome
from coevo_plugins.records.feedback import Feedback
from coevo_plugins.records.insight import ANY, Insight
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.rulebook import in_force
from coevo_plugins.records.run import Run, Score
from coevo_plugins.records.task import Task

T = TypeVar("T")

SERVE = "serve"


@dataclass
class Runs:
    """The agent runs of one step."""

    started: list[str] = field(default_factory=list)
    """The lead profile of each run that has begun."""
    finished: list[Run] = field(default_factory=list)
    errors: list[tuple[str, Exception]] = field(default_factory=list)
    """The agents' own exceptions, each with its lead profile."""
    consulted: set[str] = field(default_factory=set)
    """The profiles whose models were asked for advice, as a critic's is."""


class Proposing(NamedTuple):
    """A model step that a team is settling."""

    lead: Profile
    """The profile whose agent runs."""
    number: int
    """Which of that seat's steps it is, from 1."""
    run: Callable[[Adapter, Call], Awaitable[Outcome]]
    """Stands in for running an adapter."""


class Step:
    """Says what the work is about, and holds the parts that meter it, call its hooks and collect its writes.

    `context` makes a plugin's `ctx`. It is passed in because a `ctx` can itself call hooks through this step.
    """

    def __init__(
        self,
        core: Core,
        bindings: Sequence[Binding],
        stage: str,
        episode: str,
        scope: str | None,
        context: Callable[["Step", str], object],
        knowledge: Knowledge | None = None,
    ) -> None:
        self.core, self.knowledge = core, knowledge or core.knowledge
        self.stage, self.episode, self.scope, self.serving = stage, episode, scope, stage == SERVE
        self.number, self.practising = 0, False
        self.revision = self.knowledge.revision
        """What the store had learned when the step began. A later `forget` may have overtaken it."""
        self.variant: str | None = None
        self.amendment: dict[str, JsonValue] | None = None
        self.judge: str | None = None
        """Set where what is being learned from isn't real feedback."""
        self.task: Task | None = None
        self.feedback: Feedback | None = None
        """The feedback that is being learned from."""
        self.bindings = {seat.name: binding for binding in bindings for seat in binding.adapter.seats}
        self.seats = {seat.name: seat for binding in bindings for seat in binding.visible_seats}
        self.runs, self.provenance = Runs(), Provenance()
        self.proposing: Proposing | None = None
        self.demands: dict[str, frozenset[str]] = {}
        """By seat, what its provider has been found to demand during this step."""
        self.verdicts: dict[str, Score | None] = {}
        """The verifier's, by task and answer, so that an answer which is given twice is checked once."""
        self.meter = Meter(core, self.serving, recorded=not self.knowledge.frozen)
        self.staged = StagedWrites(episode, stage, self.provenance)
        own = weakref.ref(self)  # a cycle would leave every step to the garbage collector
        self.caller = HookCaller(core.hooks, self.staged, lambda name: context(cast(Step, own()), name), self.serving)

    def amend(self, amendment: dict[str, JsonValue] | None) -> None:
        """Use the policy with these changes for the rest of the step."""
        self.caller.hooks, self.amendment = self.core.hooks_for(amendment), amendment or None

    @cached_property
    def trials(self) -> Trials:
        return Trials(self.knowledge, self.scope, f"{self.core.seed}/{self.number}" if self.serving else None)

    @property
    def customer(self) -> bool:
        return self.feedback is not None and self.feedback.by == "customer"

    @property
    def untrusted(self) -> bool:
        """Whether any of the feedback is a customer's, or is a comment that nobody signed."""
        return self.customer or bool(self.feedback and self.feedback.comment and self.feedback.comment_by != "staff")

    @property
    def names(self) -> set[str]:
        """Those of agents, profiles and task types, which are the application's labels and are seen in every scope."""
        profiles = self.knowledge.profiles()
        types = [type for profile in profiles for type in self.knowledge.skills(profile.id)]
        own = [self.task.type] if self.task and self.task.type else []
        return {*self.seats, *types, *own, *(name for one in profiles for name in (one.id, one.agent))}

    def holders(self, given: Collection[Profile | str] | None) -> list[str] | None:
        """The names that these hold insights under. An agent that answers by itself also holds what is for any."""
        if given is None:
            return None
        names = [name for one in given for name in ((one,) if isinstance(one, str) else (one.id, one.agent))]
        alone = any(name in self.bindings and len(self.bindings[name].adapter.seats) == 1 for name in names)
        return names + [ANY] * alone

    def profiles(self, *agents: str) -> list[Profile]:
        """The active profiles of these agents, or by default of the whole pool."""
        return [p for p in self.knowledge.profiles() if p.active and p.agent in (agents or self.seats)]

    def rules(self, profile: Profile, task: Task) -> list[Insight]:
        """The rules that people have given for a profile's task, in order. Finding them needs no embedder or store."""
        if not self.core.policy.shows_rules:
            return []
        holders, team = [profile.id, *self.seats], self.seats.keys()
        own = [
            one
            for one in self.knowledge.insights(kind=["lesson"], holder=holders, scope=[None, task.scope])
            if one.is_order and one.named_type in (None, task.type)
            # An agent that has joined the team since is no longer a stranger to the team's rules.
            if one.held_by(profile) or (one.except_for is not None and not team.isdisjoint(one.holders))
        ]
        return in_force(own)

    def can_team_up(self, lead: Profile, other: Profile) -> bool:
        """Either both can be run again, or they can take turns at the model steps of one run, with the same tools."""
        first, second = self.bindings[lead.agent], self.bindings[other.agent]
        if first.repeatable:
            return second.repeatable
        if first is second:
            return lead.agent == other.agent and self.seats[lead.agent].proposes
        alike = self.seats[lead.agent].signature == self.seats[other.agent].signature
        return first.takes_steps and second.takes_steps and alike and first.tool_names == second.tool_names

    def profile(self, id: str) -> Profile | None:
        found = self.knowledge.survivor(id)
        return found if found and found.active and found.agent in self.seats else None

    async def classify(self, task: Task) -> Task:
        if task.type is not None:
            return task
        type = await self.caller.first("coevo_classify_task", task=task)
        return task.model_copy(update={"type": type or "general", "discovered": True})

    async def embedding(self, function: Callable[..., T], *args: Any) -> T:
        work = partial(function, *args)
        if self.serving:
            return await self.core.embed_in_time(work)
        with suppress(NotInMemory):  # a task that was just served has its vector, and a thread costs more than a search
            return from_memory(work)
        return await in_thread(work)

    async def call_user_code(
        self, loop: OwnerLoop, function: Callable[..., Any], *args: Any, limited: bool = True
    ) -> Any:
        """Call an agent, a model or a scorer. Serving is already on the user's event loop, and learning goes there."""
        seconds = self.core.policy.model_seconds
        try:
            with paused():
                async with asyncio.timeout(seconds if limited else None) as timeout:
                    return await (call(function, *args) if self.serving else loop.call(function, *args))
        except TimeoutError:
            if timeout.expired():
                raise TimeoutError(f"no reply came in {seconds:g} seconds, the policy's model_seconds") from None
            raise
