"""Practice: rounds in which a plugin generates a task for the agents, outside of serving."""

import random
from collections.abc import Sequence
from functools import partial

from coevo_plugins.engine.agents.binding import Binding
from coevo_plugins.engine.learning.handlers import stamp
from coevo_plugins.engine.learning.worker import Worker
from coevo_plugins.engine.plugins.redaction import redacted
from coevo_plugins.engine.runtime.loops import JobDeferred
from coevo_plugins.engine.runtime.threads import in_thread
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.work.context import Context
from coevo_plugins.engine.work.meter import OverBudget
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes import feedback, ratings
from coevo_plugins.engine.writes.changes import commit
from coevo_plugins.engine.writes.prepared import Prepared, prepare
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.base import new_id
from coevo_plugins.records.changes import AddInsight, Change, Event, RecordPractice
from coevo_plugins.records.episode import Episode, Plan
from coevo_plugins.records.errors import ModelError, SetupError
from coevo_plugins.records.feedback import Feedback
from coevo_plugins.records.profile import Member, agent_of
from coevo_plugins.records.status import Practiced
from coevo_plugins.records.task import Task
from coevo_plugins.records.trace import bounded
from coevo_plugins.store import history, spending, switches
from coevo_plugins.store.database import Transaction

_PAST_SEEDS = 500
_NO_ROOM = "the budget is used up. Grant more with calls= (--calls), unless it is daily_tokens that ran out"


class Practice:
    def __init__(self, core: Core, worker: Worker, bindings: Sequence[Binding], calls: int | None) -> None:
        if not core.hooks.impls("coevo_practice"):
            raise SetupError(
                f"No plugin of the policy {core.policy.name!r} sets practice tasks. "
                'Add "mae", "challenger" or "world" to plugins= where the agents are wrapped.'
            )
        if once := next((binding.lead for binding in bindings if not binding.repeatable), None):
            raise SetupError(
                f"Practice runs {once!r} on made-up tasks, and it might have side effects. "
                "If running it does no harm, pass repeatable=True (--repeatable)."
            )
        self._core, self._worker, self._bindings, self._calls = core, worker, bindings, calls
        self._seeds: list[Task] = []
        self._origins: dict[int, str] = {}
        """By the identity of a seed, the episode that it came from."""
        self._done = Practiced()

    async def run(self, seeds: Sequence[Task], rounds: int) -> Practiced:
        await self._gather(seeds)
        while self._done.rounds < rounds and not self._done.stopped:
            await self._round()
            await self._worker.settle(None, False)
        return self._done

    async def _gather(self, given: Sequence[Task]) -> None:
        core = self._core
        if any(seed.scope is not None for seed in given):
            raise SetupError("What practice teaches is shown in every scope, so a seed task can't have a scope.")
        step, _ = await self._begin()
        for seed in given:
            if seed.data is None and isinstance(seed.input, dict):
                seed = seed.model_copy(update={"data": as_json(seed.input)})
            self._seeds.append(await step.classify(await redacted(core.hooks, seed)))
        await core.write(partial(commit, writes=await prepare(step)))
        if not given:
            past = await core.read(lambda tx: history.recent_episodes(tx, _PAST_SEEDS, scopes=[None], purpose="live"))
            past = [one for one in past if not one.task.earlier and not step.seats.keys().isdisjoint(one.pool)]
            past = [one for one in past if not one.from_customer]  # what practice teaches is shown to everyone
            self._seeds, self._origins = [one.task for one in past], {id(one.task): one.id for one in past}

    async def _begin(self) -> tuple[Step, list[Event]]:
        def start(tx: Transaction) -> tuple[int, int, list[Event]]:
            if switches.is_on(tx, "frozen"):
                raise SetupError("The store is frozen, so nothing can be learned from practice. Unfreeze it first.")
            return tx.count("practice.rounds"), history.last_number(tx), _last_undoing(tx)

        count, last, fence = await self._core.write(start)
        await in_thread(self._core.knowledge.refresh)
        step = Step(self._core, self._bindings, f"practice {count}", new_id(), None, Context)
        step.number, step.practising = last + 1, True
        step.meter.allowance = None if self._calls is None else self._calls - self._done.usage.calls
        return step, fence

    async def _round(self) -> None:
        step, fence = await self._begin()
        try:
            changes = await self._ask(step)
        except OverBudget:
            changes = None
            step.staged.events.clear()
            step.staged.note("note", _NO_ROOM)
        except JobDeferred:
            raise ModelError(
                "Practice can't reach a model now: its provider asked for a pause, or its event loop is busy."
            ) from None
        finally:
            await self._core.write(lambda tx: self._charge(tx, step))
        reasons = [event.reason for event in step.staged.events if event.kind == "note"]
        if changes is None:
            step.staged.entries.clear()
        kept = next((change for change in changes or () if isinstance(change, RecordPractice)), None)
        rest, episode = [(step.judge or "", one) for one in changes or () if one is not kept], None
        if kept:
            kept = await redacted(self._core.hooks, kept)  # before its trace is cut, which might split a secret
            episode = await redacted(self._core.hooks, _episode(step, kept))
            step.staged.note("practiced", kept.reason, step.judge)
        writes = await prepare(step, rest)
        added, events = await self._core.write(lambda tx: self._commit(tx, writes, episode, fence))
        await self._core.announce(events)
        stopped = None if changes is not None else reasons[-1] if reasons else "no plugin generated a task"
        done = {"rounds": self._done.rounds + (changes is not None), "tasks": self._done.tasks + added}
        self._done = self._done.model_copy(update={**done, "stopped": stopped})

    async def _ask(self, step: Step) -> list[Change] | None:
        def known(seed: Task) -> str | None:
            return None if any(seed is one for one in self._seeds) else "it chose a task that is not among the seeds."

        seed = None
        if self._seeds:
            rng = random.Random(f"{self._core.seed}/{step.stage}")
            seed = await step.caller.first("coevo_choose_seed", known, seeds=self._seeds) or rng.choice(self._seeds)
            if origin := self._origins.get(id(seed)):
                if not await self._core.read(lambda tx: history.get_episode(tx, origin)):  # forgotten since
                    self._seeds = [one for one in self._seeds if one is not seed]
                    return await self._ask(step)
                step.provenance.insights[origin] = None
        changes: list[Change] | None = await step.caller.first("coevo_practice", seed=seed)
        if changes is None:
            return None
        step.judge = plugin = step.caller.deciders["coevo_practice"]
        read = step.provenance.sources
        for at, change in enumerate(changes):
            if isinstance(change, AddInsight):
                own = stamp(step, plugin, change.insight, ())
                origin_read = own.origin.model_copy(update={"read": (*own.origin.read, *read)})
                changes[at] = change.model_copy(update={"insight": own.model_copy(update={"origin": origin_read})})
        return changes

    def _charge(self, tx: Transaction, step: Step) -> None:
        spending.add(tx, "learning", step.meter.usage)
        if self._calls is not None:
            tx.count(spending.GRANTED, step.meter.usage.calls)
        self._done = self._done.model_copy(update={"usage": self._done.usage + step.meter.usage})

    def _commit(
        self, tx: Transaction, writes: Prepared, episode: Episode | None, fence: list[Event]
    ) -> tuple[bool, list[Event]]:
        if _last_undoing(tx) != fence or switches.is_on(tx, "frozen"):
            return False, []
        if episode and (given := episode.feedback):
            unrated, judge = episode.model_copy(update={"feedback": None}), writes.step.judge
            unrated = history.add_episode(tx, unrated, episode.id, feedback.needs(self._core, episode))
            history.add_judgement(tx, episode.id, judge or "", given)
            ratings.rate(tx, unrated, given, judge=judge)
        return episode is not None, commit(tx, writes)


def _last_undoing(tx: Transaction) -> list[Event]:
    """A round that a rollback or an erasure overtakes commits nothing, like a learning job."""
    return history.read_events(tx, ["forgotten", "rolled_back"], limit=1)


def _episode(step: Step, kept: RecordPractice) -> Episode:
    attempts = (
        one.model_copy(update={"trace": bounded(one.trace)} if step.core.traces else {"trace": (), "setup": None})
        for one in kept.run.attempts
    )
    run = kept.run.model_copy(update={"number": 0, "attempts": tuple(attempts)})
    return Episode(
        id=step.episode,
        number=step.number,
        task=kept.task.model_copy(update={"scope": None, "key": None, "conversation": None}),
        purpose="practice",
        sources=step.provenance.sources,
        policy=step.core.policy.name,
        pool=tuple(step.seats),
        team=list(dict.fromkeys(Member(agent=attempt.agent, profile=attempt.profile) for attempt in run.attempts)),
        structure="native" if step.bindings[agent_of(run.profile)].adapter.native else "solo",
        plan=Plan(fingerprints={binding.lead: binding.fingerprint for binding in step.bindings.values()}),
        runs=(run,),
        chosen=0,
        answer=run.answer,
        usage=run.usage,
        data=step.staged.data,
        feedback=Feedback(score=kept.score, expected=kept.expected),
    )
