"""A team on an agent that must run only once: a structure settles each model step, and only that one is acted on."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from pydantic import JsonValue

from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.engine.runtime.threads import call as call_function
from coevo_plugins.engine.work.step import Proposing, Runs, Step
from coevo_plugins.records.adapter import Adapter, Call, Outcome, Proposal, Propose
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.errors import ModelError
from coevo_plugins.records.profile import Profile, agent_of
from coevo_plugins.records.run import Attempt, Run
from coevo_plugins.records.trace import ToolCall


class Steps:
    """One seat's `StepTeam` in one turn. `collaborate` runs the structure, whose `ctx.run` is then one model call."""

    def __init__(self, step: Step, team: Sequence[Profile], collaborate: Callable[[], Awaitable[Run]]) -> None:
        self.team, self._step, self._collaborate = team, step, collaborate
        self.outvoted: set[str] = set()
        """The profiles that proposed another step than the one that was taken."""
        self.agreed: set[str] = set()
        """Those that proposed the step that was taken, or were consulted on it."""
        self.settled = 0
        self.overruled: list[JsonValue] = []
        """For the task's story: each step at which another proposal was taken than a member's own."""
        self._seen = 0

    async def settle(self, propose: Propose) -> Proposal | None:
        step, meter = self._step, self._step.meter
        if step.proposing:
            return None  # another seat's team is at work

        async def run(adapter: Adapter, call: Call) -> Outcome:
            return _as_outcome(call, await call_function(propose, adapter, call))

        self._seen += 1
        own, step.runs, step.proposing = step.runs, Runs(), Proposing(self.team[0], self._seen, run)
        try:
            if not await meter.can_afford(max(1, len(self.team) - 1)):
                return None
            meter.granted += 1  # the winner's call is the agent's own
            try:
                winner, runs, consulted = await self._collaborate(), step.runs.finished, step.runs.consulted
            finally:
                meter.granted -= 1
        except Exception as error:  # the agent's own call shows whether its model is down
            step.staged.failed(ModelError(f"The team couldn't settle a step: {type(error).__name__}"))
            return None
        finally:
            for id, failure in step.runs.errors:
                step.staged.failed(ModelError(f"{id} proposed no step: {type(failure).__name__}"))
            step.runs, step.proposing = own, None
            meter.base += 1
        signed = any(one.result.signed for one in runs if one.profile == self.team[0].id)
        models = {step.seats[agent_of(id)].model for id in (winner.profile, self.team[0].id)}
        if signed and len(models) > 1 and winner.result.step.tool_calls:  # its provider would refuse the next step
            winner = next(one for one in runs if one.profile == self.team[0].id)
        meter.usage -= winner.usage
        firsts = {one.profile: one for one in reversed(runs)}
        agreed = {id for id, one in firsts.items() if one.key == winner.key and one.passed == winner.passed}
        self.outvoted |= firsts.keys() - agreed
        self.agreed |= agreed | consulted
        self.settled += 1
        for id in sorted(firsts.keys() - agreed):
            proposed = _described(firsts[id].result) if step.core.traces else None
            self.overruled.append({"step": self._seen, "profile": id, "proposed": proposed, "taken": winner.profile})
        proposal: Proposal = winner.result
        return replace(proposal, also=self._look_ups(proposal, [one.result for one in runs]))

    def settle_sync(self, propose: Propose) -> Proposal | None:
        return run_sync(self.settle(propose))

    def _look_ups(self, winner: Proposal, proposals: Sequence[Proposal]) -> tuple[ToolCall, ...]:
        """While the winner only reads, every member may read what it wants, for all to see at the next step."""
        harmless, made = self._step.core.read_only, list(winner.step.tool_calls)
        if not made or winner.signed or any(one.name not in harmless for one in made):
            return ()
        for call in (call for one in proposals for call in one.step.tool_calls):
            if call.name in harmless and not call.error and not any(map(call.matches, made)):
                made.append(call)
        return tuple(made[len(winner.step.tool_calls) :])


def _described(proposal: Proposal) -> str:
    return ", ".join(map(str, proposal.step.tool_calls)) or as_text(proposal.step.output)


def _as_outcome(call: Call, proposal: Proposal) -> Outcome:
    """Members agree on a step with tool calls if the calls are the same, whatever they say beside them."""
    step = proposal.step
    calls = sorted(step.tool_calls, key=str)
    if not (answer := as_json([one.model_dump(include={"name", "arguments"}) for one in calls]) or step.output):
        raise ModelError("The reply was empty.")
    attempt = Attempt(agent=next(iter(call.briefings)), answer=answer, usage=step.usage, trace=(step,))
    return Outcome(answer, [attempt], step.usage, proposal)
