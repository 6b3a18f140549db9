"""What each learning job does: credit, then propose, vet and route insights, periodic hooks and population changes."""

import inspect
import weakref
from collections.abc import Callable
from contextlib import suppress

import pluggy

from coevo_plugins.engine.experiments import lab
from coevo_plugins.engine.plugins.hooks import Hooks, PluginError
from coevo_plugins.engine.plugins.redaction import redacted
from coevo_plugins.engine.runtime.threads import is_async
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.services.job_requirements import BUDGET, ROOM
from coevo_plugins.engine.services.stages import ERRORS, IN_PASS, INSIGHTS, JUDGE, PERIODIC, POPULATION, SHARING, TRIM
from coevo_plugins.engine.work.all_scopes import AllScopes
from coevo_plugins.engine.work.context import Context
from coevo_plugins.engine.work.scoring import UNREADABLE, is_comparable, score_answer
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes import ratings, trust
from coevo_plugins.engine.writes.changes import commit
from coevo_plugins.engine.writes.prepared import Prepared, prepare
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.candidate import Candidate
from coevo_plugins.records.changes import AddInsight, Change, Event
from coevo_plugins.records.episode import Blame, Episode
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.feedback import corrects
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import agent_of
from coevo_plugins.records.run import Score
from coevo_plugins.store import credits, history, jobs, retention
from coevo_plugins.store.database import Transaction

Commit = Callable[[Transaction], list[Event]]

_HOOKS = {
    INSIGHTS: "coevo_propose_insights",
    PERIODIC: "coevo_periodic",
    POPULATION: "coevo_evolve_population",
    SHARING: "coevo_share_insights",
}
_FROM_ERRORS, _TOOL_ERROR = "coevo_learn_from_errors", "a tool's error"
_PARTS: weakref.WeakKeyDictionary[Hooks, list[jobs.Job]] = weakref.WeakKeyDictionary()


def step_for(core: Core, job: jobs.Job, episode: Episode, knowledge: Knowledge) -> Step:
    # Personas are shown in every scope, so population changes work from unscoped text alone.
    scope = None if job.stage in (POPULATION, SHARING) else episode.task.scope
    agents = core.agents.for_all_scopes(episode) if job.stage == SHARING else core.agents.for_episode(episode, scope)
    step = Step(core, agents, job.stage, episode.id, scope, Context, knowledge)
    step.number, step.variant = episode.number, episode.variant
    step.task = None if job.stage == POPULATION else episode.task
    if job.stage == ERRORS:
        step.judge = _TOOL_ERROR
    elif job.stage not in (POPULATION, JUDGE, TRIM):
        step.judge, step.feedback = episode.judge, episode.feedback
        if episode.plan.amendment:
            with suppress(SetupError):  # the application's policy has changed since
                step.amend(episode.plan.amendment)
    return step


async def perform(step: Step, job: jobs.Job, episode: Episode) -> Commit | Prepared:
    """Ask the plugins. Nothing is written until the result is committed, or called."""
    if job.stage == jobs.CREDIT:
        return await _credit(step, job, episode)
    if job.stage == JUDGE:
        return await _judge(step, episode)
    if job.stage == ERRORS:
        return await _from_errors(step, job.plugin, episode)
    if job.stage == TRIM:
        return lambda tx: _trim(tx, step, job)
    if not job.plugin:
        return await _run_sync_periodic_hooks(step, job, episode)
    return await prepare(step, await _ask(step, job.plugin, episode))


async def _judge(step: Step, episode: Episode) -> Commit | Prepared:
    result = None if episode.feedback else await step.caller.first("coevo_judge", episode=episode)
    verdict = await redacted(step.core.hooks, result if isinstance(result, Score) else Score(value=result))
    step.meter.usage += verdict.usage
    writes = await prepare(step)
    if verdict.value is None:
        return writes
    name = verdict.judge or step.caller.deciders["coevo_judge"]
    return lambda tx: ratings.judge(tx, episode.id, verdict, name) + commit(tx, writes)


async def _from_errors(step: Step, plugin: str, episode: Episode) -> Prepared:
    id = episode.follows
    previous = await step.core.read(lambda tx: history.get_episode(tx, id)) if id else None
    step.provenance.episodes += [previous.id] if previous else []
    changes: list[Change] = []
    for impl in step.caller.hooks.impls(_FROM_ERRORS, plugin) if (repairs := episode.repairs(previous)) else ():
        for item in await step.caller.call(_FROM_ERRORS, impl, episode=episode, repairs=repairs) or ():
            changes += await _admit(step, plugin, episode, item, ())
    return await prepare(step, [(plugin, change) for change in changes])


def _trim(tx: Transaction, step: Step, job: jobs.Job) -> list[Event]:
    assert step.core.retention is not None
    event, more = retention.trim(tx, step.core.retention)
    if more and (latest := history.recent_episodes(tx, 1)):
        jobs.add(tx, jobs.Job(TRIM, TRIM, latest[0].id, job.needs))
    return [history.add_event(tx, event)]


async def _ask(step: Step, plugin: str, episode: Episode) -> list[tuple[str, Change]]:
    hook = _HOOKS[step.stage]
    changes: list[Change] = []
    for impl in step.caller.hooks.impls(hook, plugin):
        items = await step.caller.call(hook, impl, episode=episode, scopes=AllScopes(step)) or ()
        read = tuple(step.provenance.insights)  # before vetting reads more
        for item in items:
            changes += await _admit(step, plugin, episode, item, read)
    return [(plugin, change) for change in changes]


async def _run_sync_periodic_hooks(step: Step, job: jobs.Job, episode: Episode) -> Commit | Prepared:
    changes, failed = list[tuple[str, Change]](await lab.review(step, episode)), []
    for plugin in step.caller.hooks.plugins(_HOOKS[PERIODIC]):
        if f"plugin:{plugin}" in job.needs:
            try:
                changes += await _ask(step, plugin, episode)
            except PluginError as error:
                step.staged.failed(error)
                failed.append(plugin)

    writes = await prepare(step, changes)

    def write(tx: Transaction) -> list[Event]:
        for plugin in failed:
            jobs.add(tx, job._replace(plugin=plugin, lease=""), parked=True)
        return commit(tx, writes)

    return write if failed else writes


def parts_of(core: Core, job: jobs.Job, episode: Episode) -> list[jobs.Job]:
    """What is left of learning from an episode: a part for each plugin and stage. Any other job is its only part."""
    if job.stage != jobs.LEARN:
        return [job]
    hooks = core.hooks
    with suppress(SetupError):
        hooks = core.hooks_for(episode.plan.amendment)
    if hooks not in _PARTS:
        _PARTS[hooks] = _parts(hooks, core.hooks.names)
    shares = episode.rated and episode.task.scope is not None
    wanted = [one for one in _PARTS[hooks] if (shares or one.stage != SHARING) and one.name not in job.done]
    count = len(job.done) + len(wanted)
    return [
        jobs.Job(stage, plugin, job.episode, [*job.needs, *needs], job.failures, job.lease, job.rating, parts=count)
        for stage, plugin, _, needs, *_ in wanted
    ] or [job._replace(stage=PERIODIC)]  # the policy has lost the plugins that were left


def _parts(hooks: Hooks, usual: list[str]) -> list[jobs.Job]:
    """Synchronous periodic hooks make no model calls, so they run together in one part."""
    waits = {impl.plugin_name for hook in _HOOKS.values() for impl in hooks.impls(hook) if _may_wait(hook, impl)}
    quick = [one for one in hooks.plugins(_HOOKS[PERIODIC]) if one not in waits and one in usual]
    # One that an amendment added is loaded by name wherever the job runs.
    return [jobs.Job(PERIODIC, "", "", [f"plugin:{one}" for one in quick])] + [
        jobs.Job(stage, one, "", [f"plugin:{one}"] * (one in usual))
        for stage in IN_PASS
        for one in hooks.plugins(_HOOKS[stage])
        if one not in quick
    ]


def _queue(tx: Transaction, core: Core, job: jobs.Job, rated: Episode) -> None:
    """Store what a credit job worked out: on its episode, or on the next jobs if the episode has newer feedback."""
    if job.rating is None:
        history.update_episode(tx, rated)
    redactors = [f"plugin:{name}" for name in core.hooks.plugins("coevo_redact")]
    needs = [one for one in job.needs if one in redactors or not one.startswith(("plugin:", BUDGET, ROOM))]
    following = jobs.Job(jobs.LEARN, "", job.episode, needs, rating=job.rating and jobs.rating_of(rated))
    jobs.add(tx, following)
    if history.first_time_learned(tx, job.episode) and tx.count("rated") % core.policy.evolve_every == 0:
        for plugin in core.hooks.plugins(_HOOKS[POPULATION]):
            jobs.add(tx, following._replace(stage=POPULATION, plugin=plugin, needs=[*needs, f"plugin:{plugin}"]))


def _may_wait(hook: str, impl: pluggy.HookImpl) -> bool:
    """A plugin with a job of its own at any stage always runs in its own, so that its state has one writer."""
    return hook != _HOOKS[PERIODIC] or is_async(impl.function) or inspect.isasyncgenfunction(impl.function)


async def _credit(step: Step, job: jobs.Job, episode: Episode) -> Commit:
    assert episode.feedback is not None
    score = await score_answer(step, episode, episode.answer)
    if score.comment or score.seats:
        score = await redacted(step.core.hooks, score)
    step.meter.granted = step.meter.usage.calls  # the user asked for this score, whatever their scorer spends on it
    if score.value is None:  # a later correction that the scorer can't compare leaves the score that was given
        score = score.model_copy(update={"value": episode.feedback.score})
    if outage := episode.runs[episode.chosen].outage:
        step.staged.note("note", "the model was down, so the answer has no score, and nobody is marked down")
        score = Score(value=None)
    scored = {"score": score.value, "critique": score.comment or episode.critique, "seat_scores": score.seats}
    episode = episode.model_copy(update=scored)
    episode = episode.model_copy(update={"blame": None if outage else await _blame(step, episode)})
    members = {member.profile for member in episode.team}

    def check(shares: dict[str, float]) -> str | None:
        unknown = shares.keys() - members
        return f"it credited {min(unknown)}, who was not in the team." if unknown else None

    shares = await step.caller.first("coevo_assign_credit", check, episode=episode)
    if shares is None:  # an insight's evidence is counted from credits, so those that were shown one need theirs
        shown = [one.profile for one in episode.attempts if one.insights or one.trials]
        shares = {} if score.value is None else dict.fromkeys(shown, score.value)
    if seat := episode.feedback.seat if episode.feedback else None:
        shares = {id: share for id, share in shares.items() if agent_of(id) == seat or episode.only_routed}
    if episode.recalled or outage:  # it shows nothing of a profile's skill
        shares = {}
    rated = episode.model_copy(update={"credits": shares})
    unscored = score.value is None and not outage
    if unscored and step.core.scorer is None and is_comparable(episode.expected):
        step.staged.note("note", UNREADABLE)
    elif unscored and (given := episode.feedback) and corrects(given):
        step.staged.note("note", "the feedback gives no score, and none can be worked out from it. Pass score=")
    if not step.caller.hooks.impls(_HOOKS[INSIGHTS]) and not await step.core.read(_has_notes):
        step.staged.note("note", f"the policy {step.core.policy.name!r} keeps no insights")
    if shares:
        reason = f"{episode.judge} scored it" if episode.judge else "feedback came in"
        step.staged.note("credited", reason, score=score.value, credits=shares, type=episode.task.type)
    writes = await prepare(step)

    def write(tx: Transaction) -> list[Event]:
        credits.grant(tx, rated)
        _queue(tx, step.core, job, rated)
        return commit(tx, writes)

    return write


async def _blame(step: Step, episode: Episode) -> Blame | None:
    if episode.feedback and episode.feedback.seat:
        return Blame(seats=(episode.feedback.seat,), reason="the feedback names this seat")

    def check(blame: Blame) -> str | None:
        strangers = set(blame.seats) - {attempt.agent for attempt in episode.attempts}
        return f"it blamed {min(strangers)!r}, which is not a seat that took part." if strangers else None

    blame: Blame | None = await step.caller.first("coevo_assign_blame", check, episode=episode)
    return blame and await redacted(step.core.hooks, blame)


def _has_notes(tx: Transaction) -> bool:
    return bool(history.read_events(tx, ["note"], limit=1))


def stamp(step: Step, plugin: str, insight: Insight, read: tuple[str, ...]) -> Insight:
    own = {POPULATION: step.provenance.episodes, SHARING: []}.get(step.stage, [step.episode])
    episodes = tuple(dict.fromkeys((*own, *insight.origin.episodes)))
    verbatim = insight.kind in ("example", "comment") or insight.author == "staff"  # no model wrote it
    read = (*insight.origin.read, *(() if verbatim else read))
    judge = step.judge or insight.origin.judge  # a plugin may say that its insight rests on made-up results
    origin = insight.origin.model_copy(
        update={"plugin": plugin, "episodes": episodes, "read": read, "number": step.number, "judge": judge}
    )
    return trust.scoped(step, insight.model_copy(update={"origin": origin}))


async def _admit(
    step: Step, plugin: str, episode: Episode, item: Insight | Change, read: tuple[str, ...]
) -> list[Change]:
    """What is to be written for one thing that a plugin returned. A model's lesson is tested, if there is a gate."""
    if isinstance(item, Candidate):
        changes = [
            await _vetted(step, episode, stamp(step, plugin, one.insight, read)) if isinstance(one, AddInsight) else one
            for one in item.changes
        ]
        whole = item.model_copy(update={"changes": tuple(changes)})
        return [] if None in changes else [*await lab.screen(step, plugin, whole)]
    if isinstance(item, AddInsight):
        insight = stamp(step, plugin, item.insight, read)
        if not insight.holders and insight.kind != "note":
            insight = await _routed(step, episode, insight)
        return [item.model_copy(update={"insight": insight})]
    if not isinstance(item, Insight):
        return [item]
    if (added := await _vetted(step, episode, stamp(step, plugin, item, read))) is None:
        return []
    if item.kind == "lesson" and item.author == "plugin":
        candidate = Candidate(changes=(added,), type=item.named_type, plugin=plugin, reason="a model wrote a rule")
        if await lab.chosen_gate(step, candidate):
            return [*await lab.screen(step, plugin, candidate)]
    return [added]


async def _vetted(step: Step, episode: Episode, insight: Insight) -> AddInsight | None:
    for impl in step.caller.hooks.impls("coevo_vet_insight"):
        verdict = await step.caller.call("coevo_vet_insight", impl, episode=episode, insight=insight)
        if isinstance(verdict, str):
            step.staged.rejected(insight, verdict, impl.plugin_name)
            return None
        insight = verdict or insight
    reason = insight.evidence.vetting or f"a new {insight.kind}"
    return AddInsight(insight=await _routed(step, episode, insight), reason=reason)


async def _routed(step: Step, episode: Episode, insight: Insight) -> Insight:
    known = {name for profile in step.knowledge.profiles() for name in (profile.id, profile.agent)}

    def check(names: list[str]) -> str | None:
        unknown = set(names) - known
        return f"{min(unknown)!r} is neither a profile nor an agent." if unknown else None

    holders = await step.caller.first("coevo_route_insight", check, episode=episode, insight=insight)
    if holders is None:
        holders = insight.holders or (episode.blame.seats if episode.blame else list(step.seats))
    return insight.model_copy(update={"holders": tuple(holders)})
