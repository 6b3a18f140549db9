"""A candidate's way from proposal to verdict: `screen` when it is proposed, and `review` after each live task."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext
from inspect import iscoroutinefunction
from statistics import fmean
from typing import cast

from coevo_plugins.engine.experiments.past_tasks import Experiment, Rehearse, Replay
from coevo_plugins.engine.plugins.hooks import PluginError
from coevo_plugins.engine.services.stages import POPULATION, SHARING
from coevo_plugins.engine.work.all_scopes import AllScopes
from coevo_plugins.engine.work.context import Context
from coevo_plugins.engine.work.hook_caller import blamed_on
from coevo_plugins.engine.work.meter import OverBudget
from coevo_plugins.engine.work.state import State
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.work.trials import SWITCHED_OFF, draws_of, is_record, trial_in
from coevo_plugins.engine.writes.candidates import Decided, Screened
from coevo_plugins.gates import SequentialGate, fall, figures
from coevo_plugins.records.base import new_id
from coevo_plugins.records.candidate import Candidate, Draw, Gate, Pair, Trial, Verdict
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import ModelError
from coevo_plugins.records.faults import is_bad_request, is_overflow
from coevo_plugins.records.insight import TRIAL_KEPT, Insight
from coevo_plugins.store import history

_FALL = 8.0  # the log-likelihood ratio at which scores count as having dropped
_PAST = 50  # episodes
_AT_ONCE = 4  # for one plugin and type; each one makes prompts longer, and the others' scores noisier


async def chosen_gate(step: Step, candidate: Candidate) -> Gate | None:
    gate: Gate | None = await step.caller.first("coevo_choose_gate", candidate=candidate)
    return gate


async def screen(step: Step, plugin: str, candidate: Candidate) -> list[Screened]:
    """Test a new candidate on past tasks, as far as the budget goes. What passes goes on to live tasks."""
    holders = tuple(dict.fromkeys(name for one in candidate.insights for name in one.holders))
    sources = (*candidate.sources, *(id for one in candidate.insights for id in one.origin.episodes))
    filled = {"seats": candidate.seats or holders or tuple(step.seats), "sources": tuple(dict.fromkeys(sources))}
    candidate, pairs = candidate.model_copy(update=filled | {"plugin": plugin}), list[Pair]()
    known = {name for one in step.knowledge.profiles() for name in (one.id, one.agent)}
    if unknown := set(candidate.seats) - known - set(holders):
        raise PluginError(plugin, "its candidate", f"the seat {min(unknown)!r} is neither a profile nor an agent.")
    gate = await chosen_gate(step, candidate) or SequentialGate()
    verdict = _decide(gate, candidate, pairs)
    ctx = cast(Context, step.caller.context(plugin))
    running = [one for one in ctx.trials(limit=_PAST) if one.verdict.outcome == "continue"]
    superseded = tuple(one.id for one in running if one.id in candidate.supersedes)
    others = [one for one in running if one.candidate.type == candidate.type and one.id not in superseded]
    if verdict.outcome == "continue" and len(others) >= _AT_ONCE:
        step.staged.note("insight_rejected", f"{_AT_ONCE} of its candidates are already on trial for this type", plugin)
        return []
    candidate, step.trials.left_out = candidate.model_copy(update={"supersedes": superseded}), superseded
    lacking: list[int] = []
    try:
        if verdict.outcome == "continue":
            async for pair in _observe(step, ctx, candidate, lacking):
                pairs.append(pair)
                if (verdict := _decide(gate, candidate, pairs)).outcome != "continue":
                    break
    except OverBudget:
        pass  # a try cost more than it did when it was served
    except ModelError as error:
        if not (is_bad_request(error) or is_overflow(error)):
            raise
        verdict = Verdict(outcome="reject", reason=f"the model refused a prompt with it: {error}")
    finally:
        step.trials.left_out = ()
    verdict = _concluded(verdict, pairs, lacking)
    trial = Trial(id=new_id(), number=step.number, candidate=candidate, pairs=tuple(pairs), verdict=verdict)
    return [Screened(trial=trial, reason=verdict.reason)]


async def review(step: Step, episode: Episode) -> list[tuple[str, Decided]]:
    """Ask the gate again about each trial that a rated task took part in. Each verdict comes with its plugin."""
    found = []
    for id in dict.fromkeys(id for attempt in episode.attempts for id in attempt.trials):
        record = step.knowledge.insight(id)
        if record is None or record.status not in ("trial", "proven") or record.is_order or record.pinned:
            continue
        if record.candidate and (whole := step.knowledge.insight(record.candidate)) and whole.in_use:
            continue
        trial, shown = trial_in(record), [one.score for one in draws_of(record) if one.shown]
        if at := fall(shown, _FALL):
            reason = f"the score with it fell from {fmean(shown[:at]):.2f} to {fmean(shown[at:]):.2f}"
            verdict = Verdict(outcome="continue", reason=f"{reason}, so its trial starts again")
            found.append(
                (record.origin.plugin, Decided(record=id, verdict=verdict, afresh=True, reason=verdict.reason))
            )
        elif record.status == "trial":
            gate = await chosen_gate(step, trial.candidate) or SequentialGate()
            verdict = _concluded(_across_scopes(step, gate, trial, record, episode))
            if verdict.outcome != "continue" or (is_record(record) and verdict.chance != trial.verdict.chance):
                found.append((record.origin.plugin, Decided(record=id, verdict=verdict, reason=verdict.reason)))
    return found


def _across_scopes(step: Step, gate: Gate, trial: Trial, record: Insight, episode: Episode) -> Verdict:
    """A scope's own ratings can switch a shared change off there. What becomes of it for all rests on no one scope."""
    scopes, draws = record.evidence.trial_scopes, draws_of(record)

    def on(some: Sequence[Draw], pairs: Sequence[Pair] = trial.pairs) -> Verdict:
        return _decide(gate, trial.candidate, [*pairs, *some])

    if record.scope != episode.task.scope and episode.number in scopes:
        here = on([one for one in draws if scopes.get(one.episode) == scopes[episode.number]], pairs=())
        if here.outcome == "reject":
            State(step, SWITCHED_OFF).set(record.id, True)
            message = f"A shared change is switched off, since {here.reason}. Its trial is {record.id}."
            cast(Context, step.caller.context(SWITCHED_OFF)).warn(record.id, message)
    verdict = on(draws)
    for left_out, _ in Counter(scopes.values()).most_common() if verdict.outcome != "continue" else ():
        rest = on([one for one in draws if scopes.get(one.episode) != left_out])
        # The rows that are kept can be too few for the rest ever to reach the gate's limit.
        if rest.outcome != verdict.outcome and not (verdict.outcome == "reject" and len(draws) >= TRIAL_KEPT):
            return trial.verdict
    return verdict


def _concluded(verdict: Verdict, pairs: Sequence[Pair] = (), lacking: Sequence[int] = ()) -> Verdict:
    """A candidate that its gate shows on no live task can get no more scores. The reason says what was tested."""
    reason = verdict.reason
    if pairs and not verdict.tasks:
        reason += f": {figures(pairs)}"
    elif lacking and not pairs:
        reason += f". The budget had no room for the {min(lacking)} model calls that past tasks take"
    if verdict.outcome == "continue" and not verdict.chance:
        return verdict.model_copy(update={"outcome": "reject", "reason": f"its test was cut short: {reason}"})
    return verdict.model_copy(update={"reason": reason})


def _decide(gate: Gate, candidate: Candidate, seen: Sequence[Pair | Draw]) -> Verdict:
    with blamed_on(type(gate).__name__, "decide"):
        if iscoroutinefunction(gate.decide):
            raise TypeError("it must be a plain def, since a gate only weighs the scores that it is given")
        return Verdict.model_validate(gate.decide(candidate, seen))


async def _observe(step: Step, ctx: Context, candidate: Candidate, lacking: list[int]) -> AsyncIterator[Pair]:
    """The scores of the first experiment that can test it, plugins' own first. `lacking` gets the costs of those that
    the budget has no room for."""
    hook = "coevo_register_experiments"
    impls, episode = step.caller.hooks.impls(hook), None
    if impls and step.stage not in (POPULATION, SHARING):  # those have no scope, and the episode may have one
        episode = await step.core.read(lambda tx: history.get_episode(tx, step.episode))
    offers: list[tuple[str | None, Experiment]] = [
        (impl.plugin_name, one) for impl in impls for one in await step.caller.call(hook, impl, episode=episode) or ()
    ]
    past = await _past_tasks(step, ctx, candidate)
    for plugin, experiment in (*offers, (None, Replay(past)), (None, Rehearse(past))):
        own, name = cast(Context, step.caller.context(plugin)) if plugin else ctx, type(experiment).__name__
        with blamed_on(plugin, f"async {name}.cost") if plugin else nullcontext():
            cost = await experiment.cost(own, candidate)
        if cost and not await own.can_afford(cost):
            lacking.append(cost)
        elif cost is not None:
            with blamed_on(plugin, f"the async generator {name}.observe") if plugin else nullcontext():
                async for pair in experiment.observe(own, candidate):
                    yield Pair.model_validate(pair)
            return


async def _past_tasks(step: Step, ctx: Context, candidate: Candidate) -> list[Episode]:
    """Rated tasks that the candidate wasn't written from, since the right answers last seemed to change."""
    read = list(step.provenance.episodes)
    if step.stage == SHARING:
        found = await AllScopes(step).episodes(type=candidate.type)
    else:
        found = await ctx.episodes(type=candidate.type, limit=4 * _PAST if candidate.tasks else _PAST)
    step.provenance.episodes[:] = read  # only their scores are kept, so forgetting one needn't erase the candidate
    found = [one for one in found if one.id not in candidate.sources]
    if candidate.tasks:
        return sorted(
            (one for one in found if one.id in candidate.tasks), key=lambda one: candidate.tasks.index(one.id)
        )
    scored = [one for one in reversed(found) if one.score is not None]
    changed = fall([one.score or 0 for one in scored], _FALL)
    return [one for one in found if not changed or one.number >= scored[changed].number]
