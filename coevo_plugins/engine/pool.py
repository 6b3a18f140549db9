"""A set of agents that serve tasks together."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from coevo_plugins.engine.agents.binding import Binding
from coevo_plugins.engine.learning.practice import Practice
from coevo_plugins.engine.learning.worker import Worker
from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.engine.runtime.threads import in_thread
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.serving.planning import is_native
from coevo_plugins.engine.serving.turn import Turn
from coevo_plugins.engine.writes.profiles import register_seats
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.errors import SetupError, StoreError, StoreUnavailable
from coevo_plugins.records.insight import ANY, Insight
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.records.status import Practiced
from coevo_plugins.records.task import Task
from coevo_plugins.store import tombstones


class Pool:
    """What `Evolution.bind` returns, and what an integration serves through."""

    def __init__(self, core: Core, worker: Worker, bindings: Sequence[Binding], knowledge: Knowledge) -> None:
        self._core = core
        self._worker = worker
        self._bindings = bindings
        self._knowledge = knowledge

    async def begin(self, task: Task) -> Turn:
        """Plan a task. This never fails: at worst, the plan is to run the first agent unbriefed."""
        if not self._knowledge.frozen:
            self._worker.start()
            self._core.loop.bind()
            for binding in self._bindings:
                binding.loop.bind()
            self._core.agents.serving(self._bindings, task.scope)
        turn = Turn(self._core, self._bindings, self._knowledge, task, self._worker.wake)
        await turn._prepare()
        return turn

    def begin_sync(self, task: Task) -> Turn:
        return run_sync(self.begin(task))

    def frozen(self) -> "Pool":
        """A pool that serves from what is known now, and records nothing."""
        if not self._knowledge.frozen:
            self._register_seats()
        return Pool(self._core, self._worker, self._bindings, self._knowledge.snapshot())

    def profiles(self) -> list[Profile]:
        """The active profiles of this pool's agents."""
        if not self._knowledge.frozen:
            self._register_seats()
        self._knowledge.refresh()
        seats = {seat.name for binding in self._bindings for seat in binding.adapter.seats}
        return [profile for profile in self._knowledge.profiles() if profile.active and profile.agent in seats]

    def skills(self) -> list[Skill]:
        return [skill for profile in self.profiles() for skill in self._knowledge.skills(profile.id).values()]

    def insights(self) -> list[Insight]:
        """The insights in use that this pool's profiles hold, from every scope."""
        alone = any(len(binding.adapter.seats) == 1 for binding in self._bindings)
        holders = [name for profile in self.profiles() for name in (profile.id, profile.agent)]
        return self._knowledge.insights(holder=[*holders, *[ANY] * alone])

    async def forgotten(self, episodes: Collection[str]) -> set[str]:
        """Return which of these episode ids `forget` has reached, so that a chat which holds them can be dropped.

        It never raises. While the store can't be read, none are returned.
        """
        core = self._core
        with suppress(StoreError):
            if episodes and (
                found := await core.lookups.attempt(lambda: core.read_now(partial(tombstones.among, marks=episodes)))
            ):
                return set(found.result())
        return set()

    async def _practice(self, seeds: Sequence[Task], rounds: int, calls: int | None) -> Practiced:
        practice = Practice(self._core, self._worker, self._bindings, calls)
        self._core.bind_loops()
        await in_thread(self._register_seats)
        return await practice.run(seeds, rounds)

    def _share_across_scopes(self) -> None:
        """For the agents that an `Evolution` was made with."""
        self._offer_to_learning(common=True)
        with suppress(StoreUnavailable):  # each task tries again, and says why it can't
            self._register_seats()

    def _register_seats(self) -> None:
        seats = [seat for binding in self._bindings for seat in binding.adapter.seats]
        register_seats(self._core, seats, native=is_native(self._bindings))

    def _offer_to_learning(self, *, common: bool) -> None:
        self._core.agents.add(self._bindings, common=common)
        if self._core.learning != "manual" and self._core.hooks.impls("coevo_rank_insights"):
            self._knowledge.embedder.preload()
        self._worker.start()

    def _check_read_only(self) -> None:
        """A misspelt name can be told only where all the tools are known before they run."""
        known = {name for binding in self._bindings for name in binding.tool_names}
        complete = all(seat.only_tools_act for binding in self._bindings for seat in binding.adapter.seats)
        if complete and (unknown := self._core.read_only - known):
            name = min(unknown)
            raise SetupError(f"read_only= names {name!r}, which is not one of the tools. {suggest(name, known)}")

    def _check(self) -> None:
        policy = self._core.policy
        once = [binding.lead for binding in self._bindings if not binding.repeatable]
        if policy.requires_repeatable and once:
            raise SetupError(
                f"The policy {policy.name!r} runs an agent more than once for a task, and {once[0]!r} might have side "
                "effects. If running it again does no harm, pass repeatable=True. Otherwise use policy='adaptive'."
            )
        own = (b.adapter.model("", seat.name) for b in self._bindings for seat in b.adapter.seats)
        if policy.requires_model and not self._core.models and not any(model is not None for model in own):
            raise SetupError(
                f"The policy {policy.name!r} needs a language model, and these agents don't provide one. Pass model=."
            )
        seats = [seat for binding in self._bindings for seat in binding.adapter.seats]
        if any(seat.unnamed for seat in seats):  # now, since a task that has begun is never refused
            with suppress(StoreUnavailable):
                self._register_seats()
        for seat in seats:
            self._core.agents.claim(seat)
