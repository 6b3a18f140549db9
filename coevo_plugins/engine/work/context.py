"""`ctx`: all that a hook or a structure can see and do."""

import random
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import cached_property
from typing import Any, TypeVar

from pydantic import BaseModel, JsonValue

from coevo_plugins.engine.runtime.loops import JobDeferred
from coevo_plugins.engine.runtime.threads import call
from coevo_plugins.engine.services.job_requirements import BUDGET
from coevo_plugins.engine.services.stages import POPULATION
from coevo_plugins.engine.work import asking, rehearsal, trials
from coevo_plugins.engine.work.scoring import score_answer
from coevo_plugins.engine.work.seating import Seating
from coevo_plugins.engine.work.state import State
from coevo_plugins.engine.work.step import Step
from coevo_plugins.memory.catalog import Filter
from coevo_plugins.memory.embedder import Vectors
from coevo_plugins.models import replies
from coevo_plugins.records.adapter import Call, Seat
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.candidate import Trial
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import CoevoError
from coevo_plugins.records.insight import ANY, Insight, Kind
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.policy import Policy
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.records.run import Attempt, Run
from coevo_plugins.records.status import WARNINGS
from coevo_plugins.records.task import Task
from coevo_plugins.records.trace import Rehearsal, ToolCall
from coevo_plugins.store import history, learned

T = TypeVar("T", bound=BaseModel)


class Context:
    """The `ctx` argument of hooks and structures: one plugin's access to profiles, insights, agents and models.

    It lasts for one step, which is a served task or a learning job. It shows only the episodes of its own scope, and
    the insights that are open to that scope.
    """

    def __init__(self, step: Step, plugin: str, seatings: Sequence[Seating] = ()) -> None:
        self._step = step
        self._seatings = seatings  # planned while serving, and reused by runs of the same task
        self._plugin = plugin
        self.state = State(step, plugin)
        """The plugin's own persistent key-value state."""

    @cached_property
    def rng(self) -> random.Random:
        """A reproducible random generator, seeded from the `seed` option, the episode's number and the plugin."""
        return self.draw("")

    def draw(self, label: str) -> random.Random:
        """Return a new generator like `rng`. Within a step, the same label always gives the same numbers.

        Use it to make one random choice for a whole team, for example.
        """
        step = self._step
        return random.Random(f"{step.core.seed}/{step.number}/{step.stage}/{self._plugin}/{label}")

    @property
    def scope(self) -> str | None:
        """The scope whose episodes, insights and state the step sees, or None."""
        return self._step.scope

    @property
    def variant(self) -> str | None:
        """The episode's label from `coevo_choose_variant`, or None."""
        return self._step.variant

    @property
    def policy(self) -> Policy:
        """The engine's policy, whose `plugins` are objects with their settings."""
        return self._step.core.policy

    @property
    def has_verifier(self) -> bool:
        """Whether there is a verifier. Each run in serving or practice then has its score in `Run.verified`."""
        return self._step.core.verifier is not None

    @property
    def structures(self) -> list[str]:
        """The names that `coevo_choose_structure` may return."""
        return self._step.caller.hooks.structure_names

    def note(self, reason: str, **data: JsonValue) -> None:
        """Write a "note" event to the log, typically to say why the plugin did nothing. `data` is stored with it."""
        self._step.staged.note("note", reason, self._plugin, **data)

    def reject(self, insight: Insight, reason: str) -> None:
        """Log an "insight_rejected" event, for an insight that the plugin wrote and then chose not to propose."""
        self._step.staged.rejected(insight, reason, self._plugin)

    def warn(self, topic: str, message: str | None) -> None:
        """Have `status` and the report show a warning, until the next one on this topic. None takes it away.

        Every scope's warnings are shown to the operator. Name insights by their ids, and quote no task.
        """
        warnings, key = State(self._step, WARNINGS), f"{self._plugin}/{topic}"
        if warnings.get(key) != message:
            warnings.set(key, message)

    def record(self, **data: JsonValue) -> None:
        """While serving, add an entry to `episode.data[plugin]`."""
        entry = as_json(data)
        assert isinstance(entry, dict)
        if (at := self._step.proposing) and entry.get(DataKey.WHY):
            entry[DataKey.WHY] = f"{at.lead.agent}, step {at.number}: {entry[DataKey.WHY]}"
        self._step.staged.data.setdefault(self._plugin, []).append(entry)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a slow function, sync or async, without blocking the event loop or counting against `hook_seconds`."""
        return await call(function, *args)

    # The population

    @property
    def seats(self) -> dict[str, Seat]:
        """The pool's agents, by name."""
        return dict(self._step.seats)

    @property
    def profiles(self) -> list[Profile]:
        """The pool's active profiles, oldest first."""
        return self._step.profiles()

    def profile(self, id: str) -> Profile | None:
        """Return the pool's active profile with this id, or the one that it was merged into, or None."""
        return self._step.profile(id)

    def skills(self, profile: Profile | str, *, shared: bool = False) -> dict[str, Skill]:
        """Return a profile's skills by task type, as they count in this step's scope (see `Skill.seen_from`).

        Args:
            profile: A profile or its id. An agent's name gives the unwrapped agent's skills, from control runs.
            shared: Favour no scope's own scores. Use it for a decision that holds in every scope.
        """
        own = self._step.knowledge.skills(profile if isinstance(profile, str) else profile.id)
        return {type: skill.seen_from(None if shared else self.scope) for type, skill in own.items()}

    def skill(self, profile: Profile | str, type: str | None) -> Skill:
        """Return the skill of a profile, or a profile id, on one task type. It is empty if there are no scores yet."""
        skill = self._step.knowledge.skill(profile if isinstance(profile, str) else profile.id, type)
        return skill.seen_from(self.scope)

    async def twins(self, similarity: float) -> list[tuple[Profile, Profile, float]]:
        """Find near-duplicate profiles, by embedding their descriptions, personas and lessons.

        Args:
            similarity: The cosine similarity that a pair must exceed.

        Returns:
            (profile, profile, similarity) for each pair, the most similar first.
        """
        described = {profile.id: self._step.seats[profile.agent].description for profile in self.profiles}
        return await self._step.embedding(self._step.knowledge.twins, described, similarity)

    # Memory

    def insight(self, id: str) -> Insight | None:
        """Return the insight with this id, whatever its status. None if it is unknown or in another scope."""
        found = self._step.knowledge.insight(id)
        return found if found and found.is_open_to(self._step.scope) else None

    def insights(
        self,
        *,
        kind: Kind | None = None,
        holders: Collection[Profile | str] | None = None,
        pinned: bool = False,
        plugin: str | None = None,
        worked: bool = False,
        pending: bool = False,
        limit: int | None = None,
    ) -> list[Insight]:
        """List the insights in use, oldest first.

        If a model writes a new insight from one of these, put its id in the new one's `origin.read`.

        Args:
            kind: Only this kind.
            holders: Only those held by one of these profiles, profile ids or agent names.
                A `Profile` also holds its agent's.
            pinned: Only pinned ones.
            plugin: Only those created by this plugin.
            worked: Only worked examples.
            pending: Those that wait for approval, instead of those in use.
            limit: Only the newest this many.
        """
        given = {"pinned": pinned, "plugin": plugin, "worked": worked}
        only: dict[str, Filter] = {name: [value] for name, value in given.items() if value}
        only |= {"in_use": [False], "status": ["pending"]} if pending else {}
        found = self._step.knowledge.insights(
            limit, kind=kind and [kind], holder=self._step.holders(holders), scope=self._scopes, **only
        )
        return [one for one in found if not trials.is_record(one)]

    def rules(self, profile: Profile, task: Task) -> list[Insight]:
        """List the rules that people have given for a profile's task, in order. The engine shows them all."""
        return self._step.rules(profile, task.model_copy(update={"scope": self._step.scope}))

    def trials(self, *, limit: int = 20) -> list[Trial]:
        """List this plugin's latest candidates in this scope, each with its verdict so far, newest first."""
        own: dict[str, Filter] = {"plugin": [self._plugin], "scope": [self._step.scope], "trial": [True]}
        found = self._step.knowledge.insights(limit, in_use=[True, False], status=["trial", "proven", "retired"], **own)
        return [
            trials.trial_now(one, self._step.knowledge).model_copy(update={"draws": trials.draws_of(one)})
            for one in reversed(found)
        ]

    async def search(
        self,
        text: str,
        *,
        limit: int = 5,
        kind: Kind | None = None,
        holders: Collection[Profile | str] | None = None,
        types: Collection[str | None] | None = None,
        signature: str | None = None,
        plugin: str | None = None,
        real: bool = False,
    ) -> list[tuple[Insight, float]]:
        """Find the insights in use that are most similar to a text. Every filter applies before the limit.

        Args:
            text: The text to compare with.
            limit: The most insights to return.
            kind: Only this kind.
            holders: Only those held by one of these profiles, profile ids or agent names.
                A `Profile` also holds its agent's.
            types: Only those for these task types. Include None for those that apply to all types.
            signature: Only examples from seats with this signature, or from labelled history.
            plugin: Only those created by this plugin.
            real: Leave out those learned from judges and practice.

        Returns:
            (insight, cosine similarity) pairs, the most similar first.
        """
        one = {"kind": kind, "plugin": plugin, "real": real or None}
        wanted: dict[str, Filter] = {name: [value] for name, value in one.items() if value is not None}
        wanted |= {"holder": self._step.holders(holders), "type": types, "scope": self._scopes}
        wanted |= {} if signature is None else {"signature": [signature, ANY]}
        if limit <= 0 or not self._step.knowledge.has(**wanted):
            return []
        found = await self._step.embedding(self._step.knowledge.nearest, text, limit, not self._step.serving, wanted)
        self._step.provenance.insights |= dict.fromkeys(insight.id for insight, _ in found)
        return found

    async def embed(self, texts: Sequence[str]) -> Vectors:
        """Embed texts, and return an array with one unit vector for each."""
        return await self._step.embedding(self._step.knowledge.embedder.embed, texts)

    async def vectors(self, insights: Sequence[Insight]) -> Vectors:
        """Return the unit vector of each insight's text. Those of stored insights aren't computed again."""
        return await self._step.embedding(self._step.knowledge.vectors, insights)

    @property
    def embedder(self) -> str:
        """The embedder's name. Vectors from different embedders can't be compared."""
        return self._step.knowledge.embedder.name

    async def episodes(self, *, type: str | None = None, limit: int = 20, real: bool = False) -> list[Episode]:
        """List the pool's latest episodes that have feedback, newest first.

        Args:
            type: Only this task type.
            limit: The most episodes to return.
            real: Leave out those scored by a judge, and practice.
        """
        step = self._step
        found = await step.core.read(
            lambda tx: history.recent_episodes(tx, limit, type=type, scopes=[step.scope], rated=True, judged=not real)
        )
        found = [episode for episode in found if not step.seats.keys().isdisjoint(episode.pool)]
        if step.stage == POPULATION:  # a persona is shown to everyone, untested
            found = [episode for episode in found if not episode.untrusted]
        step.provenance.episodes += [episode.id for episode in found]
        return found

    # Agents

    @property
    def leads(self) -> list[Profile]:
        """The profiles that can be given a task: those of a single agent, and of a native team's first seat."""
        return self._step.profiles(*(binding.lead for binding in self._step.bindings.values()))

    @property
    def retired(self) -> list[Profile]:
        """The former `leads` that have been retired or merged. They can still be run."""
        leads = {binding.lead for binding in self._step.bindings.values()}
        return [profile for profile in self._step.knowledge.profiles() if not profile.active and profile.agent in leads]

    def repeatable(self, profile: Profile) -> bool:
        """Return whether a profile's agent is safe to run more than once, and may be called for this scope."""
        binding = self._step.bindings[profile.agent]
        return binding.repeatable and binding.usable

    def can_team_up(self, lead: Profile, other: Profile) -> bool:
        """Return whether a profile can be in a team that another leads.

        Either both are repeatable, or they have the same tools, and can propose the model steps of one run. `run` then
        makes one model call and runs no tool, and its answer is the reply or the list of tool calls.
        """
        return self._step.can_team_up(lead, other)

    async def brief(self, profile: Profile, task: Task) -> Briefing:
        """Return the briefing that a profile would be given for a task."""
        return await self._seating(task).brief(profile)

    async def run(
        self,
        profile: Profile,
        task: Task,
        briefing: Briefing | None = None,
        *,
        notes: Sequence[str] = (),
        step: str = "answer",
        answers: bool = True,
        temperature: float | None = None,
    ) -> Run:
        """Run a profile's agent on a task.

        Args:
            profile: The profile to run.
            task: The task to answer.
            briefing: A briefing to use instead of the profile's usual one.
            notes: Text to add to the briefing, such as what teammates said.
            step: A label for the run, stored as `Run.step`.
            answers: False for an intermediate step, such as a plan, which is never scored as an answer.
            temperature: The least temperature to sample at. Without it, an agent that is set to 0 repeats itself.

        Raises:
            CoevoError: The agent isn't repeatable, and this is learning or its second run on the task.
        """
        if not self._step.serving and not self.repeatable(profile):
            raise CoevoError(f"{profile.agent} is not repeatable, so it can't be run for learning.")
        notes = [notes] if isinstance(notes, str) else notes
        prepared = await self._seating(task).prepare(profile, briefing, notes, temperature=temperature)
        return await prepared.perform(step, answers)

    def can_replay(self, episode: Episode, profile: Profile) -> bool:
        """Return whether a profile can answer an episode's task again.

        The agent must be repeatable and have the same prompts. The task must be replayable, and not a follow-up.
        """
        same = self._step.bindings[profile.agent].unchanged_since(episode)
        return same and self.repeatable(profile) and episode.task.replayable and not episode.task.earlier

    async def replay(
        self, episode: Episode, profile: Profile, amend: Callable[[Briefing], Briefing] | None = None
    ) -> Run:
        """Answer an episode's task again, without the insights that were learned from that episode.

        Args:
            episode: The episode to replay.
            profile: The profile to run.
            amend: A function that changes the usual briefing, to test that change.

        Raises:
            CoevoError: `can_replay` is false.
        """
        seating = self._seating_for_replay(episode, profile)
        seating.follow(episode.plan)
        usual = await seating.brief(profile)
        return await (await seating.prepare(profile, amend(usual) if amend else usual)).perform("replay")

    async def control(self, episode: Episode, profile: Profile) -> Run:
        """Replay an episode's task on the profile's agent, or its whole team, with no briefing.

        Raises:
            CoevoError: `can_replay` is false.
        """
        seating = self._seating_for_replay(episode, profile)
        seating.as_written()
        return await (await seating.prepare(profile)).perform("control")

    def can_rehearse(self, episode: Episode, attempt: Attempt) -> bool:
        """Return whether `rehearse` can ask this attempt's recorded steps again. It never can while serving."""
        return rehearsal.is_possible(self._step, episode, attempt)

    async def rehearse(
        self,
        episode: Episode,
        attempt: Attempt,
        amend: Callable[[Briefing], Briefing] | None = None,
        *,
        start: int = 0,
        steps: int = 1,
        simulate: Callable[[ToolCall], Awaitable[str | None]] | None = None,
    ) -> Rehearsal:
        """Ask one seat's recorded step again. Only its model is called, so this is safe for an agent with tools.

        Args:
            episode: A past episode. The seat isn't shown what that episode taught.
            attempt: One of the episode's attempts, or a changed copy of one.
            amend: Changes the seat's briefing, to test that change. Return `Briefing()` for the seat as it was written.
            start: The place in `attempt.trace` of the step to begin with.
            steps: The most model calls to make. Tool calls between them are answered from the recording, and the
                rehearsal stops at the first call that the recording lacks.
            simulate: Makes up the result of such a call, or returns None to stop there.

        Raises:
            CoevoError: The attempt can't be rehearsed. Ask `can_rehearse` first.
            ModelError: The seat's model failed.
        """
        if not self.can_rehearse(episode, attempt) or steps < 1 or not 0 <= start < len(attempt.trace):
            raise CoevoError(
                f"Step {start} of {attempt.agent} in episode {episode.id} can't be rehearsed. See ctx.can_rehearse."
            )
        task, seat = _with_tools(episode), attempt.agent
        profile = self.profile(attempt.profile) or self._step.profiles(seat)[0]
        usual = await Seating(self._step, task, hidden=episode.id).brief(profile)
        briefings, samples = {seat: amend(usual) if amend else usual}, {seat: f"{profile.id}/rehearsal"}
        call = Call(episode.id, task, briefings, samples=samples, replay=True)
        return await rehearsal.rehearse(self._step, call, attempt, start, steps, simulate)

    async def score(self, episode: Episode, answer: JsonValue) -> float | None:
        """Score any answer to a rated episode's task, from 0 to 1. Return None if the feedback can't decide it."""
        return (await score_answer(self._step, episode, answer)).value

    # Models

    @property
    def has_model(self) -> bool:
        """Whether `ask` has a model to call, from the `model` option or from an agent."""
        return asking.has_model(self._step)

    @property
    def calls(self) -> int:
        """The model calls that this task or job has made so far."""
        meter = self._step.meter
        return meter.usage.calls + meter.base - 1  # a step that a team settled is metered when its agent ends

    async def can_afford(self, calls: int) -> bool:
        """Whether the budget has room for this many extra model calls."""
        return await self._step.meter.can_afford(calls)

    async def wait_for_budget(self) -> None:
        """While learning, requeue this job if the budget has no room for its first model call.

        The job starts again from the beginning when there is room.
        """
        if not self._step.serving and not self._step.meter.usage.calls and not await self.can_afford(1):
            raise JobDeferred(BUDGET)

    def prompt(self, name: str, /, **values: object) -> str:
        """Render a named prompt, using the policy's override if it has one. Values are inserted as plain text.

        Raises:
            ValueError: There is no such prompt, or one of its variables has no value.
        """
        return self.policy.prompt(name, **values)

    async def ask(self, prompt: str, *, system: str = "", role: str = "reflection", by: Profile | None = None) -> str:
        """Call a language model and return its text. The call counts against the budget.

        Args:
            prompt: The user message.
            system: The system message.
            role: Which entry of the `model` option to use. It falls back to "reflection", then to an agent's own model.
            by: The profile whose agent's model is preferred, when an agent's own model is used.

        Raises:
            ModelError: The model failed.
            CoevoError: There is no model, or learning has used up the budget.
        """
        reply = await asking.complete(self._step, prompt, system, role, by)
        if not (text := replies.spoken(reply)):
            self._step.staged.note("bad_reply", "the reply was empty", self._plugin, used=False)
        return text

    async def ask_json(
        self, prompt: str, shape: type[T], *, system: str = "", role: str = "reflection", by: Profile | None = None
    ) -> T | None:
        """Like `ask`, but parse the reply into the pydantic model `shape`.

        Returns:
            The parsed reply, or None if it is unusable. A "bad_reply" event then says why.
        """
        reply = await asking.complete(self._step, prompt, system, role, by)
        value, flaw = replies.parse(reply, shape)
        if flaw:
            self._step.staged.note("bad_reply", flaw, self._plugin, used=value is not None, reply=reply.text[:200])
        return value

    def _seating_for_replay(self, episode: Episode, profile: Profile) -> Seating:
        if not self.can_replay(episode, profile):
            raise CoevoError(f"Episode {episode.id} can't be replayed by {profile.agent}. Check ctx.can_replay first.")
        return Seating(self._step, _with_tools(episode), hidden=episode.id)

    def _seating(self, task: Task) -> Seating:
        return next((one for one in self._seatings if one.task is task), None) or Seating(self._step, task)

    @property
    def _scopes(self) -> set[str | None]:
        return {None, self._step.scope or learned.UNSCOPED_ONLY}


def _with_tools(episode: Episode) -> Task:
    """A task's own tools are stored in the setup of the seat that was given them."""
    setup = episode.attempts[0].setup if episode.attempts else None
    return (
        episode.task.model_copy(update={"tools": setup.tools})
        if setup and episode.structure != "native"
        else episode.task
    )
