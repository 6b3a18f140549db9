"""Running one planned task, and recording it as an episode."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from pydantic import JsonValue

from coevo_plugins.engine.agents.binding import Binding
from coevo_plugins.engine.plugins.hooks import PluginError
from coevo_plugins.engine.runtime.hook_timeout import timed
from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.engine.runtime.telemetry import Span
from coevo_plugins.engine.runtime.threads import is_async
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.serving import additions, planning
from coevo_plugins.engine.serving.saving import save
from coevo_plugins.engine.serving.step_team import Steps
from coevo_plugins.engine.work.context import Context
from coevo_plugins.engine.work.seating import Seating
from coevo_plugins.engine.work.step import SERVE, Step
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.adapter import Adapter, Call, Outcome
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.base import Usage, explain, new_id
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.profile import Member, Profile
from coevo_plugins.records.run import Run
from coevo_plugins.records.task import Task


class Turn:
    """A task that is planned and ready to run.

    `solve()` runs and records it. If one run is enough, `call` is set, and an integration may instead make that run
    itself, for example to stream it, and pass the outcome to `finish()`. `kit.OpenTurn` makes sure that a turn ends.
    """

    def __init__(
        self, core: Core, bindings: Sequence[Binding], knowledge: Knowledge, task: Task, wake: Callable[[], None]
    ) -> None:
        self.id = new_id()
        self.task = task
        self._core = core
        self._bindings = bindings
        self._wake = wake
        self._seatings: list[Seating] = []
        context = partial(Context, seatings=self._seatings)
        self._step = Step(core, bindings, SERVE, self.id, task.scope, context, knowledge)
        self._step.task = task
        self._span = Span("coevo.serve")
        self._ending = threading.Lock()  # taken once, by whichever thread ends the turn first
        if not knowledge.frozen:
            core.open[self.id] = self

    @property
    def call(self) -> Call | None:
        """What to run, or None if the task needs several runs."""
        return self._run.call if self._run else None

    @property
    def adapter(self) -> Adapter | None:
        """The adapter that `call` is for."""
        return self._run.binding.adapter if self._run else None

    @property
    def _ended(self) -> bool:
        """Whether the turn has been finished or abandoned. Only the first of those is recorded."""
        return self._ending.locked()

    async def solve(self) -> Episode:
        """Run the team and record the episode.

        If the agent raises or the task is cancelled, the turn is abandoned and the exception is raised unchanged.

        Returns:
            The episode. Its `result` is the framework's own output.
        """
        plan = self._plan
        try:
            run = await (self._run.perform("answer") if self._run else self._collaborate(plan.team, plan.structure))
        except (Exception, asyncio.CancelledError) as error:
            await asyncio.shield(self.abandon(error))
            raise
        return await self._record(run)

    def solve_sync(self) -> Episode:
        """The same as `solve`, for synchronous code. A single synchronous agent runs on the caller's thread."""
        run = self._run
        if run is None or is_async(run.binding.adapter.run):
            return run_sync(self.solve())
        try:
            outcome = run.binding.adapter.run(run.call)
        except BaseException as error:
            run.failed(error)
            run_sync(self.abandon(error))
            raise
        assert isinstance(outcome, Outcome)
        return run_sync(self.finish(outcome))

    async def finish(self, outcome: Outcome) -> Episode:
        """Record a run that the integration made itself.

        Args:
            outcome: What came of running `call`.

        Returns:
            The episode, even if the store could not record it.
        """
        assert self._run is not None, "This turn has no single call. Use solve()."
        return await self._record(await self._run.conclude(outcome, "answer"))

    async def abandon(self, error: BaseException | None = None, usage: Usage | None = None) -> None:
        """End the turn without an episode, so that an outage counts against no agent. Only its cost is kept.

        Args:
            error: Why it ended. If given, an "abandoned" event is recorded.
            usage: What the integration's own run had used so far.
        """
        if not self._ending.acquire(blocking=False):
            return
        step = self._step
        step.meter.usage += usage or Usage()
        if error is not None:
            step.staged.note("abandoned", f"the run ended with {type(error).__name__}")
        await self._save(None)

    async def _prepare(self) -> None:
        self._plan = await planning.plan(self._step, self._bindings, self.task, self._seatings)
        self.task, self._run = self._plan.seating.task, self._plan.run
        self._steps = [
            (Steps(self._step, team, partial(self._collaborate, team, name)), name) for team, name in self._plan.steps
        ]
        if self._run:
            self._run.call.teams.update({steps.team[0].agent: steps for steps, _ in self._steps})
        self._additions = self._run.call.additions if self._run else {}
        if previous := self._plan.previous:
            self._additions |= await additions.restored(self._step, previous.plan.additions)

    async def _go_alone(self) -> None:
        """Plan one run of the leader in place of several, for a task that must run only once."""
        lead = self._plan.team[0]
        self._run = await self._plan.seating.prepare(lead)
        self._plan = replace(self._plan, team=[lead], structure="solo", run=self._run)
        self._run.call.additions.update(self._additions)
        self._additions = self._run.call.additions

    async def _collaborate(self, team: Sequence[Profile], name: str) -> Run:
        step = self._step
        plugin, structure = self._step.caller.hooks.structures[name]
        ctx = cast(Context, step.caller.context(plugin))
        staged = len(step.staged.entries)
        try:
            run = await timed(structure(ctx, self.task, list(team)), self._core.hooks.seconds)
            if not isinstance(run, Run) or run.number >= len(step.runs.finished):
                raise TypeError("a structure must be async, and return one of the runs that ctx.run gave it")
            return run.model_copy(update={"answer": as_json(run.answer)})
        except Exception as error:
            del step.staged.entries[staged:]
            given = [run for run in step.runs.finished if run.answers]
            if all(error is not own for _, own in step.runs.errors):
                step.staged.failed(PluginError(plugin, f"the structure {name!r}", explain(error)))
            elif not given:
                raise
        # The user still gets an answer: the first that was given, or else the leader's alone.
        return given[0] if given else await ctx.run(team[0], self.task)

    async def _record(self, run: Run) -> Episode:
        step = self._step
        took_part = [Member(agent=a.agent, profile=a.profile) for one in step.runs.finished for a in one.attempts]
        worked = {*step.runs.started, *step.runs.consulted} - dict(step.runs.errors).keys()
        helpers = [one for one in self._plan.team if one.id in worked]
        for steps, name in self._steps:  # only those who would have done the same share in the outcome
            helpers += [one for one in steps.team if one.id in steps.agreed - steps.outvoted]
            facts: dict[str, JsonValue] = {"seat": steps.team[0].agent, "structure": name, "settled": steps.settled}
            facts |= {"outvoted": [*sorted(steps.outvoted)], "overruled": steps.overruled}
            step.staged.data.setdefault(DataKey.STEPS, []).append(facts)
        chosen = [Member(agent=one.agent, profile=one.id) for one in helpers]
        native = planning.is_native(self._bindings)
        added = tuple(one for own in self._additions.values() for one in own)
        plan = self._plan.seating.plan(self._plan.team)
        before = self._plan.previous
        failed_before = before and any(call.error for one in before.attempts for call in one.tool_calls)
        episode = Episode(
            id=self.id,
            number=step.number,
            task=self.task,
            policy=self._core.policy.name,
            variant=step.variant,
            pool=tuple(step.seats),
            team=list(dict.fromkeys(took_part + chosen[1:] if native else chosen + took_part)),
            structure=self._plan.structure,
            plan=plan.model_copy(update={"amendment": step.amendment, "additions": added}),
            runs=tuple(step.runs.finished),
            chosen=run.number,
            answer=run.answer,
            usage=step.meter.usage,
            follows=before.id if before and failed_before else None,
            data=step.staged.data,
            result=run.result,
        )
        if not self._ending.acquire(blocking=False):  # it was cancelled, and its thread ran on
            return episode
        return episode.model_copy(update={"number": await self._save(episode) or episode.number})

    async def _save(self, episode: Episode | None) -> int | None:
        team = " ".join([one.profile for one in episode.team] if episode else [one.id for one in self._plan.team])
        self._span.end(
            self._step.meter.usage, episode=self.id if episode else None, structure=self._plan.structure, team=team
        )
        return (
            None
            if self._step.knowledge.frozen
            else await save(self, self._step, None if planning.is_oversized(self.task) else episode, self._wake)
        )
