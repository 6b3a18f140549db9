"""Recording a served task. No failure here may cost the user their answer."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from coevo_plugins.engine.plugins.redaction import redacted
from coevo_plugins.engine.runtime.loops import in_background
from coevo_plugins.engine.runtime.threads import submit
from coevo_plugins.engine.services import stages
from coevo_plugins.engine.services.core import log
from coevo_plugins.engine.services.job_requirements import same_retention
from coevo_plugins.engine.serving import overtaken
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes import feedback, ratings
from coevo_plugins.engine.writes.changes import commit
from coevo_plugins.engine.writes.prepared import Prepared, prepare_or_drop
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode, with_attempts
from coevo_plugins.records.limits import QUEUED_JOBS
from coevo_plugins.records.trace import bounded
from coevo_plugins.store import costs, history, jobs, retention, spending, switches, tombstones
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.echoes import without_answers

_TURNS_KEPT = 20


class _Saved(NamedTuple):
    number: int | None
    queued: bool
    events: list[Event]
    erased: bool = False


async def save(turn: object, step: Step, episode: Episode | None, wake: Callable[[], None]) -> int | None:
    """Returns the episode's number, unless it wasn't recorded or is being held."""
    core = step.core
    stored = await _storable(step, episode)
    writes = await prepare_or_drop(step)
    # From the text as it was said, which is what the next turn will come with.
    thread = (
        history.thread_of(episode.task, episode.pool, (*episode.task.earlier, episode.task.text)) if episode else ""
    )

    def finished(done: Future[_Saved], turn: object = turn) -> None:
        # Until now this has kept the turn alive, so that its feedback is accepted.
        core.open.pop(step.episode, None)
        if error := done.exception():
            log.error("The episode was not recorded: %s", error)
        elif done.result().queued:
            wake()
        elif done.result().erased:
            submit(core.database.shred)

    write = core.recorder.add(lambda tx: _write(tx, writes, stored, thread))
    write.done.add_done_callback(finished)
    await core.recorder.wait(write)
    if not write.done.done():
        write.done.add_done_callback(
            lambda done: done.exception() or in_background(core.announce(done.result().events))
        )
        return None
    core.open.pop(step.episode, None)
    if write.done.exception():
        return None
    await core.announce(write.done.result().events)
    return write.done.result().number


async def _storable(step: Step, episode: Episode | None) -> Episode | None:
    hooks = step.core.hooks
    try:
        if episode is None:
            return None
        short = episode.task.model_copy(update={"earlier": episode.task.earlier[-_TURNS_KEPT:]})
        episode = episode.model_copy(update={"task": short})
        if not step.core.traces:
            return await redacted(
                hooks, with_attempts(episode, lambda one: one.model_copy(update={"trace": (), "setup": None}))
            )
        if not hooks.impls("coevo_redact"):
            return await redacted(hooks, _bounded(episode))
        # Cut loosely first and exactly last, so that no cut splits a secret before the redactor has seen it whole.
        return _bounded(await redacted(hooks, _bounded(episode, slack=4)))
    except Exception as error:
        step.staged.events, step.staged.entries = [], []
        step.staged.failed(error)
        return None


def _bounded(episode: Episode, slack: int = 1) -> Episode:
    return with_attempts(episode, lambda one: one.model_copy(update={"trace": bounded(one.trace, slack)}))


def _write(tx: Transaction, writes: Prepared, episode: Episode | None, thread: str) -> _Saved:
    step, core = writes.step, writes.step.core
    if writes.entries and switches.is_on(tx, "frozen"):
        writes = writes._replace(entries=[])
    spending.add(
        tx, "serving", step.meter.usage, base=step.runs.finished[0].usage if step.runs.finished else step.meter.usage
    )
    if tombstones.any_since(tx, step.revision):
        if revision := overtaken.forgotten_at(tx, step, episode):
            return _Saved(None, False, [], overtaken.discard(tx, step, episode, revision))
        if episode and overtaken.was_shown_erased_text(tx, step, episode):
            episode, writes = without_answers(episode), writes._replace(entries=[], events=())
            tombstones.add(tx, [episode.id], step.revision)
    if episode is None:
        return _Saved(None, False, commit(tx, writes))
    added = history.add_episode(tx, episode, thread, feedback.needs(core, episode))
    if core.policy.prices or step.caller.hooks.impls("coevo_recall"):
        costs.add(tx, added, core.policy)
    if early := feedback.catch_up(tx, added):
        jobs.date_from_feedback(tx, added.id)
    queued = early or ratings.take_verdict(tx, added) or ratings.queue_judging(tx, core.hooks, added.id)
    queued |= _queue_repairs(tx, step, added)
    if core.retention and retention.is_due(added.number, core.retention):
        jobs.drop_stage(tx, stages.TRIM)
        jobs.add(tx, jobs.Job(stages.TRIM, stages.TRIM, added.id, [same_retention(core.retention)]))
        queued = True
    return _Saved(added.number, queued, commit(tx, writes))


def _queue_repairs(tx: Transaction, step: Step, episode: Episode) -> bool:
    """Like a judge's scores, they must leave the queue to real feedback."""
    plugins = step.core.hooks.plugins("coevo_learn_from_errors")
    if not plugins or not (episode.follows or episode.repairs()) or jobs.at_least(tx, QUEUED_JOBS // 2):
        return False
    for name in plugins:
        jobs.add(tx, jobs.Job(stages.ERRORS, name, episode.id, [*history.needs_of(tx, episode.id), f"plugin:{name}"]))
    return True
