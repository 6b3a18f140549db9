"""Serving one task: classify, select a team, choose a structure, brief, run, record."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress

from pydantic import JsonValue

from coevo_plugins.engine.agents import Binding
from coevo_plugins.engine.cast import Cast, Take
from coevo_plugins.engine.clock import timed
from coevo_plugins.engine.core import Core
from coevo_plugins.engine.hooks import PluginError
from coevo_plugins.engine.loops import run_sync
from coevo_plugins.engine.population import enrol
from coevo_plugins.engine.registry import suggest
from coevo_plugins.engine.saving import save
from coevo_plugins.engine.step import SERVE, Step
from coevo_plugins.engine.threads import is_async
from coevo_plugins.engine.tracing import Span
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.adapter import Adapter, Call, Outcome
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.base import Usage, explain, new_id
from coevo_plugins.records.episode import Episode, Run
from coevo_plugins.records.errors import CoevoError, SetupError, StoreUnavailable
from coevo_plugins.records.insight import Briefing
from coevo_plugins.records.limits import TEXT_CHARS
from coevo_plugins.records.policy import Policy
from coevo_plugins.records.profile import Member, Profile
from coevo_plugins.records.task import Task
from coevo_plugins.store import history

_AMENDABLE = {"plugins", "without", "settings"}


class Turn:
    """A task that is planned and ready to run.

    `solve()` does the rest. Where one run is all it takes, `call` says what to run, and an integration may
    do that itself, on its own thread and with live streaming, and then hand the outcome to `finish()`.
    """

    def __init__(
        self, core: Core, bindings: Sequence[Binding], knowledge: Knowledge, task: Task, wake: Callable[[], None]
    ) -> None:
        self.id = new_id()
        self.task = task
        self._core = core
        self._bindings = bindings
        self._wake = wake
        self._step = Step(core, bindings, SERVE, self.id, task.scope, knowledge)
        self._native = len(bindings) == 1 and bindings[0].adapter.native
        self._structure = "native" if self._native else "solo"
        self._team: list[Profile] = []
        self._take: Take | None = None
        self._amendment: dict[str, JsonValue] | None = None
        self._oversized = len(task.text) + len(task.instructions or "") > TEXT_CHARS
        self._span = Span("coevo.serve")
        if not knowledge.frozen:
            core.open[self.id] = self

    @property
    def call(self) -> Call | None:
        return self._take.call if self._take else None

    @property
    def adapter(self) -> Adapter | None:
        """The adapter that `call` is for."""
        return self._take.binding.adapter if self._take else None

    async def solve(self) -> Episode:
        """Run the team and record the episode. An agent's own exception is raised unchanged."""
        try:
            run = await (self._take.perform("answer") if self._take else self._collaborate())
        except Exception as error:
            await self.abandon(error)
            raise
        return await self._record(run)

    def solve_sync(self) -> Episode:
        """Like `solve`. A lone sync agent runs on the caller's thread."""
        take = self._take
        if take is None or is_async(take.binding.adapter.run):
            return run_sync(self.solve())
        try:
            outcome = take.binding.adapter.run(take.call)
        except Exception as error:
            run_sync(self.abandon(error))
            raise
        assert isinstance(outcome, Outcome)
        return run_sync(self.finish(outcome))

    async def finish(self, outcome: Outcome) -> Episode:
        """Record the outcome of `call`."""
        assert self._take is not None, "This turn has no single call. Use solve()."
        return await self._record(self._take.conclude(outcome, "answer"))

    async def abandon(self, error: BaseException | None = None, usage: Usage | None = None) -> None:
        """End with no episode, so that an outage counts against nobody. Only the cost is kept."""
        step = self._step
        step.usage += usage or Usage()
        if error is not None:
            step.note("abandoned", f"the run ended with {type(error).__name__}")
        await self._save(None)

    async def _prepare(self) -> None:
        step = self._step
        try:
            await self._plan(await self._catch_up())
        except Exception as error:
            step.failed(error)
            binding = self._bindings[0]
            roots = {seat.name: Profile(id=f"{seat.name}#1", agent=seat.name) for seat in binding.adapter.seats}
            self._team, step.cast = [roots[binding.lead]], Cast(step, self.task)
            self._structure = "native" if self._native else "solo"
            call = Call(self.id, self.task, {seat: Briefing() for seat in roots})
            self._take = Take(step, binding, roots[binding.lead], roots, call)

    async def _catch_up(self) -> Episode | None:
        if self._oversized:
            raise CoevoError(f"The task is over the limit of {TEXT_CHARS:,} characters, so it is only answered.")
        if self._step.knowledge.frozen:
            return None
        patience = self._core.look_ups
        if looked := await patience.attempt(self._look_up):
            return looked.result()
        raise StoreUnavailable(f"The store {self._core.database.name} hasn't replied in {patience.seconds:g} seconds.")

    def _look_up(self) -> Episode | None:
        """Catch up with the store, and find the turn before this one."""
        step, task = self._step, self.task
        enrol(self._core, step.seats.values())
        with self._core.database.read() as tx:
            step.knowledge.catch_up(tx)
            step.number = self._core.ticket(history.last_number(tx))
            if task.earlier or task.conversation:
                return history.last_in_thread(tx, history.thread_of(task, list(step.seats), task.earlier))
        return None

    async def _plan(self, previous: Episode | None) -> None:
        step = self._step
        await self._classify(previous)
        cast = step.cast = Cast(step, self.task)
        if previous:
            cast.follow(previous.plan, insights=True)
            leads = (step.context("").profile(id) for id in previous.plan.leads)
            self._team = list({lead.id: lead for lead in leads if lead}.values())
        if self._native:
            await cast.seat(self._bindings[0])
            self._team = [cast.seated(self._bindings[0].lead)]
        elif not self._team:
            size = None if any(binding.repeatable for binding in self._bindings) else 1
            self._team = await cast.select(step.profiles(*(binding.lead for binding in self._bindings)), size)
        # An agent that must run only once can't be one voice among several.
        repeatable = [profile for profile in self._team if step.bindings[profile.agent].repeatable]
        self._team = repeatable if self._team[0] in repeatable else self._team[:1]
        if repeatable and self._team == repeatable:
            self._structure = previous.structure if previous else await self._choose_structure()
        if self._structure not in self._step.hooks.structures:
            self._team = self._team[:1]
            self._take = await cast.prepare(self._team[0])

    async def _classify(self, previous: Episode | None) -> None:
        step, task = self._step, self.task
        if previous:
            step.variant = previous.variant
            with suppress(SetupError):  # the application's policy has changed since
                self._amend(previous.plan.amendment)
            earlier = task.earlier or (*previous.task.earlier, previous.task.text)
            kind = {} if task.type else {"type": previous.task.type, "discovered": previous.task.discovered}
            self.task = task.model_copy(update={"earlier": earlier, **kind})
            return
        step.variant = await step.first("coevo_choose_variant", task=task)
        await step.first("coevo_amend_policy", self._accept, task=task)
        self.task = await step.typed(task)

    def _accept(self, policy: Policy) -> str | None:
        # It is stored, so that whichever process learns from the episode uses the same plugins.
        amendment = {name: value for name in sorted(_AMENDABLE) if (value := getattr(policy, name))}
        if policy.model_fields_set <= _AMENDABLE:
            try:
                self._amend(json.loads(json.dumps(amendment)))
                return None
            except SetupError as error:
                return str(error)
            except TypeError:
                pass
        return "an amendment holds only plugins= by name, without= and settings= as plain data."

    def _amend(self, amendment: dict[str, JsonValue] | None) -> None:
        self._step.hooks, self._amendment = self._core.hooks_for(amendment), amendment or None

    async def _choose_structure(self) -> str:
        known = self._step.context("").structures

        def check(name: str) -> str | None:
            return None if name in known else f"no plugin here registers a structure {name!r}. {suggest(name, known)}"

        chosen = await self._step.first("coevo_choose_structure", check, task=self.task, team=self._team)
        if chosen is None and len(self._team) > 1:
            chosen = next(iter(self._step.hooks.structures), None)
        return self._structure if chosen in (None, "solo") else str(chosen)

    async def _collaborate(self) -> Run:
        step, name = self._step, self._structure
        plugin, structure = self._step.hooks.structures[name]
        ctx = step.context(plugin)
        staged = len(step.entries)
        try:
            run = await timed(structure(ctx, self.task, list(self._team)), self._core.hooks.seconds)
            if not isinstance(run, Run) or run.number >= len(step.runs):
                raise TypeError("a structure must be async, and return one of the runs that ctx.run gave it")
            return run.model_copy(update={"answer": as_json(run.answer)})
        except Exception as error:
            del step.entries[staged:]
            given = [run for run in step.runs if run.answers]
            if all(error is not own for _, own in step.raised):
                step.failed(PluginError(plugin, f"the structure {name!r}", explain(error)))
            elif not given:
                raise
        # The user still gets an answer: the first that was given, or else the leader's alone.
        return given[0] if given else await ctx.run(self._team[0], self.task)

    async def _record(self, run: Run) -> Episode:
        step = self._step
        took_part = [Member(agent=a.agent, profile=a.profile) for one in step.runs for a in one.attempts]
        chosen = [Member(agent=p.agent, profile=p.id) for p in self._team if p.id not in dict(step.raised)]
        episode = Episode(
            id=self.id,
            number=step.number,
            task=self.task,
            policy=self._core.policy.name,
            variant=step.variant,
            pool=tuple(step.seats),
            team=list(dict.fromkeys(took_part if self._native else chosen + took_part)),
            structure=self._structure,
            plan=step.cast.plan(self._team).model_copy(update={"amendment": self._amendment}),
            runs=tuple(step.runs),
            chosen=run.number,
            answer=run.answer,
            usage=step.usage,
            data=step.data,
            result=run.result,
        )
        return episode.model_copy(update={"number": await self._save(episode) or episode.number})

    async def _save(self, episode: Episode | None) -> int | None:
        team = " ".join(profile.id for profile in self._team)
        self._span.end(self._step.usage, episode=self.id if episode else None, structure=self._structure, team=team)
        return (
            None
            if self._step.knowledge.frozen
            else await save(self, self._step, None if self._oversized else episode, self._wake)
        )
