"""Planning one task: classify it, select a team, choose a structure, and brief the agents."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from pydantic import JsonValue

from coevo_plugins.engine.agents.binding import Binding
from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.engine.work.seating import PreparedRun, Seating
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes.profiles import register_seats
from coevo_plugins.records.adapter import Call
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import CoevoError, SetupError, StoreUnavailable
from coevo_plugins.records.limits import TEXT_CHARS
from coevo_plugins.records.policy import Policy
from coevo_plugins.records.profile import Profile, profile_id
from coevo_plugins.records.task import Task
from coevo_plugins.store import history

_AMENDABLE = {"plugins", "without", "settings"}


@dataclass(frozen=True)
class TurnPlan:
    seating: Seating
    """It holds the task, now with its type and its earlier turns."""
    team: list[Profile]
    structure: str
    run: PreparedRun | None
    """None where a structure runs the team."""
    steps: Sequence[tuple[list[Profile], str]] = ()
    """The teams that work on the model steps of `run`, each with its structure and for its leader's seat."""
    previous: Episode | None = None
    """The conversation's last turn."""


def is_native(bindings: Sequence[Binding]) -> bool:
    return len(bindings) == 1 and bindings[0].adapter.native


def is_oversized(task: Task) -> bool:
    return len(task.text) + len(task.instructions or "") > TEXT_CHARS


async def plan(step: Step, bindings: Sequence[Binding], task: Task, seatings: list[Seating]) -> TurnPlan:
    """This never fails: at worst, the first agent gets only people's rules. `seatings` is shared with each `ctx`."""
    try:
        previous = await _previous_turn(step, task)
        task = await step.classify(_continue(step, task, previous) if previous else await _begin(step, task))
        seatings.append(seating := Seating(step, task))
        return replace(await _choose(step, bindings, seating, previous), previous=previous)
    except Exception as error:
        step.staged.failed(error)
        roots = {seat.name: Profile(id=profile_id(seat.name), agent=seat.name) for seat in bindings[0].adapter.seats}
        lead, seating = roots[bindings[0].lead], Seating(step, task)
        briefings = {seat: seating.with_rules(profile, Briefing()) for seat, profile in roots.items()}
        run = PreparedRun(step, bindings[0], lead, roots, Call(step.episode, task, briefings))
        return TurnPlan(seating, [lead], "native" if is_native(bindings) else "solo", run)


async def _previous_turn(step: Step, task: Task) -> Episode | None:
    """Catch up with the store, and find the turn before this one."""
    if is_oversized(task):
        raise CoevoError(f"The task is over the limit of {TEXT_CHARS:,} characters, so it is answered, not recorded.")
    if step.knowledge.frozen:
        return None
    core = step.core

    def look_up() -> Episode | None:
        register_seats(core, step.seats.values(), native=is_native(list(set(step.bindings.values()))))
        with core.database.read() as tx:
            step.knowledge.catch_up(tx)
            step.revision = step.knowledge.revision
            step.number = core.next_number(history.last_number(tx))
            if task.earlier or task.conversation:
                return history.last_in_thread(tx, history.thread_of(task, list(step.seats), task.earlier))
        return None

    if looked := await core.lookups.attempt(look_up):
        return looked.result()
    raise StoreUnavailable(f"The store {core.database.name} hasn't replied in {core.lookups.seconds:g} seconds.")


def _continue(step: Step, task: Task, previous: Episode) -> Task:
    step.variant = previous.variant
    with suppress(SetupError):  # the application's policy has changed since
        step.amend(previous.plan.amendment)
    resumed = previous.task.text == task.text  # as after a pause for approval
    earlier = task.earlier or (*previous.task.earlier, *[previous.task.text] * (not resumed))
    # A type that the user gave holds for the conversation. A discovered one may have come from a mere greeting.
    type = task.type or (None if previous.task.discovered else previous.task.type)
    return task.model_copy(update={"earlier": earlier, "type": type})


async def _begin(step: Step, task: Task) -> Task:
    step.variant = await step.caller.first("coevo_choose_variant", task=task)
    await step.caller.first("coevo_amend_policy", partial(_accept, step), task=task)
    return task


def _accept(step: Step, policy: Policy) -> str | None:
    # It is stored, so that whichever process learns from the episode uses the same plugins.
    amendment: dict[str, JsonValue] = {name: value for name in sorted(_AMENDABLE) if (value := getattr(policy, name))}
    if policy.model_fields_set <= _AMENDABLE:
        try:
            step.amend(json.loads(json.dumps(amendment)))
            return None
        except SetupError as error:
            return str(error)
        except TypeError:
            pass
    return "an amendment can hold only plugins= by name, and without= and settings= as plain data."


async def _choose(step: Step, bindings: Sequence[Binding], seating: Seating, previous: Episode | None) -> TurnPlan:
    team, structure = list[Profile](), "native" if is_native(bindings) else "solo"
    if previous:
        seating.follow(previous.plan)
        team = list({lead.id: lead for lead in map(step.profile, previous.plan.leads) if lead}.values())
    if is_native(bindings):
        await seating.seat(bindings[0])
        if not bindings[0].repeatable:
            return await _by_steps(step, bindings[0], seating)
        first = bindings[0].adapter.seats[0]
        team = [seating.seated(first.name)] if first.places else await seating.team_of(first.name)
    elif not team:
        size = None if any(binding.repeatable or binding.takes_steps for binding in bindings) else 1
        team = await seating.select(step.profiles(*(binding.lead for binding in bindings)), size)
    if (answer := await _recall(step, seating.task, team[0])) is not None:
        return TurnPlan(seating, team[:1], structure, await seating.prepare(team[0], recalled=answer))
    lead, again = team[0], step.bindings[team[0].agent].repeatable
    team = [lead, *(other for other in team[1:] if step.can_team_up(lead, other))]
    if again or step.can_team_up(lead, lead):
        structure = previous.structure if previous else await _choose_structure(step, seating.task, team) or structure
    if structure not in step.caller.hooks.structures or not (again or step.can_team_up(lead, lead)):
        return TurnPlan(seating, [lead], structure, await seating.prepare(lead))
    if again:
        return TurnPlan(seating, team, structure, None)
    return TurnPlan(seating, team, structure, await seating.prepare(lead), [(team, structure)])


async def _by_steps(step: Step, binding: Binding, seating: Seating) -> TurnPlan:
    """A native team that must run only once. The profiles of each seat may still work together on its steps."""
    lead, steps = seating.seated(binding.lead), []
    run = await seating.prepare(lead)
    for seat in (one.name for one in binding.adapter.seats if one.proposes and one.name not in run.call.benched):
        team = await seating.team_of(seat)
        if structure := await _choose_structure(step, seating.task, team):
            steps.append((team, structure))
    return TurnPlan(seating, [lead], "native", run, steps)


async def _recall(step: Step, task: Task, lead: Profile) -> JsonValue:
    seat, *others = step.bindings[lead.agent].adapter.seats
    if others or not seat.recalls or seat.tools or task.tools or task.earlier or not task.replayable:
        return None
    answer: JsonValue = await step.caller.first("coevo_recall", task=task, profile=lead)
    return answer


async def _choose_structure(step: Step, task: Task, team: list[Profile]) -> str | None:
    known = step.caller.hooks.structure_names

    def check(name: str) -> str | None:
        return None if name in known else f"no plugin here registers a structure {name!r}. {suggest(name, known)}"

    chosen: str | None = await step.caller.first("coevo_choose_structure", check, task=task, team=team)
    if chosen is None and len(team) > 1:
        chosen = next(iter(step.caller.hooks.structures), None)
    return None if chosen == "solo" else chosen
