"""A team on an agent that must run only once: a structure settles each model step, and only that one is acted on."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.engine.runtime.threads import call as call_function
from coevo_plugins.engine.work.step import Runs, Step
from coevo_plugins.records.adapter import Adapter, Call, Outcome, Proposal, Propose
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.episode import Attempt, Run
from coevo_plugins.records.errors import ModelError
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.trace import ToolCall


class Steps:
    """The `StepTeam` of one turn. `collaborate` runs the structure, whose `ctx.run` then makes one model call."""

    def __init__(self, step: Step, team: Sequence[Profile], collaborate: Callable[[], Awaitable[Run]]) -> None:
        self._step, self._team, self._collaborate = step, team, collaborate
        self.outvoted: set[str] = set()
        """The profiles that proposed another step than the one that was taken, or none."""
        self.settled = 0

    async def settle(self, propose: Propose) -> Proposal | None:
        step = self._step

        async def run(adapter: Adapter, call: Call) -> Outcome:
            return _as_outcome(adapter, await call_function(propose, adapter, call))

        own = step.runs
        try:
            if step.proposing or not await step.meter.can_afford(len(self._team) - 1):
                return None
            step.runs, step.proposing = Runs(), run
            try:
                winner, runs = await self._collaborate(), step.runs.finished
            finally:
                for id, failure in step.runs.errors:
                    step.staged.failed(ModelError(f"{id} proposed no step: {type(failure).__name__}"))
                step.runs, step.proposing = own, None
        except Exception as error:  # the agent's own call shows whether its model is down
            step.staged.failed(ModelError(f"The team couldn't settle a step: {type(error).__name__}"))
            return None
        step.meter.usage -= winner.usage
        firsts = {one.profile: one for one in reversed(runs)}
        agreed = {id for id, one in firsts.items() if one.key == winner.key}
        self.outvoted |= {one.id for one in self._team} - agreed
        self.settled += 1
        proposal: Proposal = winner.result
        return replace(proposal, also=self._look_ups(proposal, [one.result for one in runs]))

    def settle_sync(self, propose: Propose) -> Proposal | None:
        return run_sync(self.settle(propose))

    def _look_ups(self, winner: Proposal, proposals: Sequence[Proposal]) -> tuple[ToolCall, ...]:
        """While the winner only reads, every member may read what it wants, for all to see at the next step."""
        harmless, made = self._step.core.read_only, list(winner.step.tool_calls)
        if not made or any(one.name not in harmless for one in made):
            return ()
        for call in (call for one in proposals for call in one.step.tool_calls):
            if call.name in harmless and not call.error and not any(map(call.matches, made)):
                made.append(call)
        return tuple(made[len(winner.step.tool_calls) :])


def _as_outcome(adapter: Adapter, proposal: Proposal) -> Outcome:
    """Members agree on a step with tool calls if the calls are the same, whatever they say beside them."""
    step = proposal.step
    calls = sorted(step.tool_calls, key=str)
    if not (answer := as_json([one.model_dump(include={"name", "arguments"}) for one in calls]) or step.output):
        raise ModelError("The reply was empty.")
    attempt = Attempt(agent=adapter.seats[0].name, answer=answer, usage=step.usage)
    return Outcome(answer, [attempt], step.usage, proposal)
