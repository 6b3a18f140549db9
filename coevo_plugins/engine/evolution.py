"""`Evolution`: the engine as users see it."""

import asyncio
import inspect
import os
import warnings
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack

from pydantic import ValidationError

from coevo_plugins.engine import golden
from coevo_plugins.engine.agents.binding import Binding, bind
from coevo_plugins.engine.learning.worker import Settled, Worker
from coevo_plugins.engine.options import check_wrapper_options, suggests_options
from coevo_plugins.engine.oversight.api import Oversight
from coevo_plugins.engine.oversight.warm_start import Rows
from coevo_plugins.engine.plugins.hooks import Hooks
from coevo_plugins.engine.plugins.policy_loading import check, resolve_policy
from coevo_plugins.engine.pool import Pool
from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.engine.runtime.threads import in_thread, is_async, submit
from coevo_plugins.engine.services.core import Core, log, resolve_models
from coevo_plugins.engine.training import run as training
from coevo_plugins.engine.training.self_play import SelfPlay
from coevo_plugins.engine.writes import feedback as ledger
from coevo_plugins.files.rows import Reading
from coevo_plugins.memory.embedder import Encoder, resolve_embedder
from coevo_plugins.records.adapter import Adapter, Model
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.base import explain
from coevo_plugins.records.check import Check, CheckFailed
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import FeedbackError, SetupError, StoreUnavailable
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.policy import Policy
from coevo_plugins.records.status import Practiced
from coevo_plugins.records.task import Task, current_tags, tagged
from coevo_plugins.records.training import Trained
from coevo_plugins.store.database import Database

_LEAST_RETENTION = 10
_WITH_VERIFIER = 1.0  # the default for Budget.extra_calls, which leaves room to try again


class _Fields(TypedDict, total=False):
    type: str | None
    scope: str | int | None
    conversation: str | int | None
    key: str | int | None
    instructions: str | None
    input: Any
    tools: Sequence[Any] | None


class Evolution(Oversight):
    """Answers tasks with a pool of agents, and learns from feedback on the answers.

    Args:
        agents: Functions `(task, briefing) -> answer`, or agents of a supported framework. Pass one, a list, or a
            dict by name. Without agents, you can still record feedback and inspect what was learned.
        store: Where to keep what is learned: a file path, a database URL, or ":memory:".
        policy: A policy's name, a `Policy`, or the path of a TOML file.
        plugins: Plugin objects or entry-point names. They take priority over the policy's plugins, and replace any that
            have the same name.
        scorer: A function `(task, answer, expected) -> score`, used when feedback has `expected`.
        verifier: Your own check of every answer, such as tests or a query that must run. It is a function, sync or
            async, from `(task, answer)` to a bool, a score from 0 to 1, or `(score, reason)`. Only 1 is a pass.
        extract: A function from a reply to the answer in it, or to None. Votes and the default scorer compare that.
        model: The model that learning calls, for example to write lessons: a name, a function from chat messages to
            text, or a dict of those by role. By default, the wrapped agent's own model.
        embedder: A sentence-transformers model's name or folder, "openai:NAME" for one behind an OpenAI-compatible
            API, or a named function from texts to vectors.
        seed: The seed for all of the library's random choices.
        repeatable: True if all agents are safe to run more than once on a task, or the names of those that are.
        read_only: The names of the tools that change nothing, and so may be called more than once for a task. An agent
            that has no others is repeatable.
        learning: When to learn: "background", "manual" (only in `settle`), or "off" (leave it to another process).
        retention: Keep about this many episodes, and as many examples. By default nothing is ever deleted.
        traces: Whether to store each seat's model calls, tool calls and results. Without them there is no rehearsal,
            and tool calls are learned only from `expected_calls`.

    Raises:
        SetupError: An option, agent, policy or plugin is invalid.
        StoreError: The store can't be opened. If the cause may be temporary, there is only a warning.

    Example:
        ```python
        def clerk(task, briefing):
            return my_model(briefing.messages(task))

        with Evolution(clerk, store="agents.db") as evo:
            episode = evo.solve_sync("Where is my refund?")
            evo.feedback_sync(episode, expected="refund_status")
        ```
    """

    @suggests_options
    def __init__(
        self,
        agents: Any = None,
        *,
        store: str | os.PathLike[str],
        policy: str | os.PathLike[str] | Policy = "adaptive",
        plugins: Sequence[Any] = (),
        scorer: Callable[[Task, Any, Any], Any] | None = None,
        verifier: Callable[[Task, Any], Any] | None = None,
        extract: Callable[[Any], Any] | None = None,
        model: str | Model | Mapping[str, str | Model] | None = None,
        embedder: str | Encoder | None = None,
        seed: int = 0,
        repeatable: bool | Collection[str] | None = None,
        read_only: Collection[str] = (),
        learning: Literal["background", "manual", "off"] = "background",
        retention: int | None = None,
        traces: bool = True,
    ) -> None:
        if learning not in ("background", "manual", "off"):
            raise SetupError(f'learning= takes "background", "manual" or "off", not {learning!r}.')
        if scorer is not None and not callable(scorer):
            raise SetupError(f"scorer= takes a function (task, answer, expected) -> score, not {scorer!r}.")
        if verifier is not None and not _takes(verifier, 2):
            raise SetupError(f"verifier= takes a function (task, answer) -> bool or score, not {verifier!r}.")
        if extract is not None and (not _takes(extract, 1) or is_async(extract)):
            raise SetupError(f"extract= takes a plain function (reply) -> answer, not {extract!r}.")
        read_only = [read_only] if isinstance(read_only, str) else read_only
        if not isinstance(read_only, Collection) or not all(isinstance(name, str) for name in read_only):
            raise SetupError(f'read_only= takes the names of tools, such as ["search"], not {read_only!r}.')
        if retention is not None and (type(retention) is not int or retention < _LEAST_RETENTION):
            raise SetupError(f"retention= takes a number of episodes, at least {_LEAST_RETENTION}, not {retention!r}.")
        if not isinstance(traces, bool):
            raise SetupError(f"traces= takes True or False, not {traces!r}.")
        self.policy = resolve_policy(policy, plugins)
        """The policy in use, with `extends` resolved and its plugins loaded."""
        if verifier and "extra_calls" not in self.policy.budget.model_fields_set:
            budget = self.policy.budget.model_copy(update={"extra_calls": _WITH_VERIFIER})
            self.policy = self.policy.model_copy(update={"budget": budget})
        check(self.policy, hooks := Hooks(self.policy.plugins, self.policy.hook_seconds))
        encoder, models = resolve_embedder(embedder), resolve_models(model)
        if choose := golden.redirect.get():
            database, learning = golden.copy_of(choose(store)), "off"
        else:
            database = _opened(store)
        options = (scorer, seed, learning, retention, traces, verifier, extract, frozenset(read_only))
        self._core = Core(database, self.policy, hooks, encoder, models, *options)
        self._worker = Worker(self._core)
        self._repeatable = repeatable
        self._pool: Pool | None = None
        self._bound: dict[str, Sequence[Binding]] = {}
        """The agents of each pool, by the name of its first."""
        if agents:
            self.bind(agents)._share_across_scopes()

    def bind(self, agents: Any, *, repeatable: bool | Collection[str] | None = None) -> Pool:
        """Create a pool of agents. `solve` uses the first pool created.

        Args:
            agents: One agent, a list, or a dict by name, as for `Evolution`.
            repeatable: Overrides the `repeatable` option for these agents.

        Raises:
            SetupError: An agent is invalid, doesn't meet the policy's requirements, or has no name and would be taken
                for another agent in the store.
        """
        core = self._core
        bindings = bind(agents, core.hooks, self._repeatable if repeatable is None else repeatable, core.read_only)
        pool = Pool(core, self._worker, bindings, core.knowledge)
        pool._check()
        pool._offer_to_learning(common=False)
        self._pool = self._pool or pool
        self._bound.setdefault(bindings[0].lead, bindings)
        return pool

    @classmethod
    def for_wrapper(cls, adapters: Sequence[Adapter], options: dict[str, Any]) -> tuple["Evolution", Pool]:
        """Make an engine for a wrapper, or use the one in `evolution=`. Integrations call it through `kit.connect`.

        Args:
            adapters: The agents to bind.
            options: This class's options, or `evolution=` and at most `repeatable=`.

        Returns:
            The engine, and the pool of these adapters.

        Raises:
            SetupError: An option is unknown or invalid, or there is neither `store=` nor `evolution=`.
        """
        check_wrapper_options(cls, options)
        options = dict(options)
        shared, repeatable = options.pop("evolution", None), options.pop("repeatable", None)
        if shared is not None and options:
            raise SetupError(f"With evolution=, give {min(options)}= to that Evolution instead.")
        if shared is None and "store" not in options:
            raise SetupError('coevolve needs store=, such as store="agents.db" or ":memory:", or a shared evolution=.')
        evolution: Evolution = shared or cls(**options)
        pool = evolution.bind(list(adapters), repeatable=repeatable)
        if shared is None:
            pool._check_read_only()
            pool._share_across_scopes()
        return evolution, pool

    def solve(self, task: str | Task, **fields: Unpack[_Fields]) -> Coroutine[Any, Any, Episode]:
        """Answer a task, and record it. Await the result. If the agent fails, its own exception is raised.

        The task gets the tags of the `tagged` block that this is called in, even if it is awaited elsewhere.

        Args:
            task: The task, or its text.
            **fields: Fields of `Task`: `type`, `scope`, `conversation`, `key`, `instructions`, `input` or `tools`.

        Returns:
            The episode. Read its `answer`, and pass it to `feedback`.

        Raises:
            SetupError: There are no agents, or the task is invalid.
        """
        tags = current_tags()

        async def solve() -> Episode:
            with tagged(**tags):
                return _raise_if_failed(await (await self._serving().begin(_task(task, fields))).solve())

        return solve()

    def solve_sync(self, task: str | Task, **fields: Unpack[_Fields]) -> Episode:
        """The blocking version of `solve`."""
        return _raise_if_failed(self._serving().begin_sync(_task(task, fields)).solve_sync())

    async def feedback(
        self,
        episode: str | Episode | None = None,
        *,
        key: str | int | None = None,
        scope: str | int | None = None,
        score: float | bool | None = None,
        expected: Any = None,
        comment: str | None = None,
        rule: str | None = None,
        replaces: str | Insight | None = None,
        seat: str | None = None,
        expected_calls: Sequence[Any] | None = None,
        speaker: str | None = None,
        by: Literal["staff", "customer"] | None = None,
        share: bool = False,
    ) -> None:
        """Report how an answer turned out: a score, a correction, the right speaker, a comment or a rule.

        The feedback is safely stored when this returns. Later feedback on the same episode adds to it: a field that
        is given again replaces that field, unless a customer's would replace staff's. Rules only add up.

        Args:
            episode: The episode, or its id.
            key: The key that you gave the task, instead of `episode`.
            scope: Match only episodes of this scope. By default, the scope of the enclosing `tagged` block.
            score: A number from 0 (wrong) to 1 (right), or a bool.
            expected: The correct answer.
            comment: A remark on this answer. With `by="staff"` it is shown on later tasks that are like this one.
                With no `by` it waits for approval.
            rule: A standing order. From now on it is in every prompt, word for word, unless the task's scope, a type
                that you named, or `seat` narrows it.
            replaces: The id or the text of the rule that `rule` takes the place of.
            seat: The team member or predictor that the feedback is about. No other is marked down or taught, and
                `expected` is then what this seat should have said.
            expected_calls: Every tool call that should have been made, as `{"name": ..., "arguments": {...}}` or in
                OpenAI's form. An empty list means that no tool should have been called.
            speaker: The member of a team or a pool who should have taken the task. If another did, whoever chose that
                one is marked down, and the member is not.
            by: "staff", or "customer" for anyone whom you wouldn't let write the agent's prompt. A customer's feedback
                moves scores and is evidence, but their words reach no prompt. With None, only a comment isn't staff's.
            share: Staff only. Give the rule and the comment to every scope. With neither, show the corrected task to
                every scope as an example.

        Raises:
            UnknownEpisode: There is no such episode, or it is in another scope.
            FeedbackError: The feedback is empty or invalid, names a seat, tool or rule that isn't there, or its rule
                would take a task's rules past 32,000 characters. Nothing is recorded then.
            StoreError: The feedback could not be stored.

        Example:
            ```python
            episode = await evo.solve("Where is my refund?")
            await evo.feedback(episode, score=0, expected="refund_status", rule="Look up a refund first.")
            ```
        """
        self._core.bind_loops()
        said = {"score": score, "expected": expected, "comment": comment, "expected_calls": expected_calls}
        said["speaker"] = speaker
        await self._feedback(episode, key, scope, **said, rule=rule, replaces=replaces, seat=seat, by=by, share=share)

    def feedback_sync(
        self,
        episode: str | Episode | None = None,
        *,
        key: str | int | None = None,
        scope: str | int | None = None,
        score: float | bool | None = None,
        expected: Any = None,
        comment: str | None = None,
        rule: str | None = None,
        replaces: str | Insight | None = None,
        seat: str | None = None,
        expected_calls: Sequence[Any] | None = None,
        speaker: str | None = None,
        by: Literal["staff", "customer"] | None = None,
        share: bool = False,
    ) -> None:
        """The blocking version of `feedback`."""
        said = {"score": score, "expected": expected, "comment": comment, "expected_calls": expected_calls}
        said["speaker"] = speaker
        run_sync(
            self._feedback(episode, key, scope, **said, rule=rule, replaces=replaces, seat=seat, by=by, share=share)
        )

    async def withdraw_feedback(
        self,
        episode: str | Episode | None = None,
        *,
        key: str | int | None = None,
        scope: str | int | None = None,
        by: Literal["staff", "customer"] | None = None,
    ) -> None:
        """Take back all the feedback on an episode, with its rules and what else it taught.

        Args:
            episode: The episode, or its id.
            key: The key that you gave the task, instead of `episode`.
            scope: Match only episodes of this scope. By default, the scope of the enclosing `tagged` block.
            by: "customer" takes back only what a customer gave.

        Raises:
            UnknownEpisode: There is no such episode, or it is in another scope.
        """
        events = await ledger.withdraw(self._core, *_target(episode, key, scope), by)
        self._worker.wake()
        await self._core.announce(events)

    def withdraw_feedback_sync(
        self,
        episode: str | Episode | None = None,
        *,
        key: str | int | None = None,
        scope: str | int | None = None,
        by: Literal["staff", "customer"] | None = None,
    ) -> None:
        """The blocking version of `withdraw_feedback`."""
        run_sync(self.withdraw_feedback(episode, key=key, scope=scope, by=by))

    async def settle(self, timeout: float | None = None, *, retry: bool = False) -> Settled:
        """Wait until this process has done all the queued learning that it can.

        Args:
            timeout: The most seconds to wait. When they pass, it returns without an error.
            retry: First put the jobs that failed back in the queue.

        Returns:
            How many jobs were done, and what is left.
        """
        self._core.bind_loops()
        return await self._worker.settle(timeout, retry)

    def settle_sync(self, timeout: float | None = None, *, retry: bool = False) -> Settled:
        """The blocking version of `settle`."""
        return run_sync(self.settle(timeout, retry=retry))

    async def practice(
        self, seeds: Sequence[str | Task] = (), *, rounds: int = 10, calls: int | None = None
    ) -> Practiced:
        """Have the policy generate tasks for the agents, and learn from their answers.

        Args:
            seeds: Unlabelled tasks to start from. By default, past tasks that have no scope.
            rounds: The most rounds to run. Each generates at most one task.
            calls: Model calls that it may spend, apart from `Budget.extra_calls`. By default, what the budget has left.

        Raises:
            SetupError: No plugin generates practice, an agent isn't repeatable, a seed has a scope, or the store is
                frozen.
        """
        if isinstance(seeds, str | Task):
            seeds = [seeds]
        if rounds < 1 or (calls is not None and calls < 1):
            raise SetupError("rounds= and calls= must be at least 1.")
        return await self._serving()._practice([_task(seed, {}) for seed in seeds], rounds, calls)

    def practice_sync(
        self, seeds: Sequence[str | Task] = (), *, rounds: int = 10, calls: int | None = None
    ) -> Practiced:
        """The blocking version of `practice`."""
        return run_sync(self.practice(seeds, rounds=rounds, calls=calls))

    def check(
        self,
        tasks: Rows,
        *,
        min_score: float = 1.0,
        run_tools: bool = False,
        scorer: Callable[[Task, Any, Any], Any] | None = None,
        scope: str | int | None = None,
        agent: str | None = None,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
        part: str | None = None,
        progress: Callable[[Sequence[float]], object] | None = None,
    ) -> Check:
        """Answer golden tasks with what has been learned, and fail if they score too low. The store isn't changed.

        Args:
            tasks: A file or rows, as for `add_examples`. A row may also name the `speaker` who should take it. One
                with no right answer is scored by the verifier.
            min_score: The mean score that they must reach.
            run_tools: Run an agent that isn't repeatable. Its tools then really run.
            scorer: A function `(task, answer, expected) -> score`, in place of the engine's own.
            scope: The scope of the rows that name none.
            agent: The name of an agent in the pool to check, if this engine has several pools.
            columns: By field, the name of the column that holds it, where that isn't a usual one.
            encoding: The file's encoding. By default it is guessed.
            part: The key of the list to read, in a JSON file that has several.
            progress: Called after each task, with the scores so far.

        Returns:
            Each task's score, and what it was shown.

        Raises:
            CheckFailed: The score is under `min_score`. It is an `AssertionError` that names each failing task.
            SetupError: A row is bad, or an agent might have side effects and `run_tools` is false.

        Example:
            ```python
            def test_golden_tasks():
                team.evolution.check("golden.jsonl", min_score=0.9)
            ```
        """
        __tracebackhide__ = True
        self._serving()
        if isinstance(min_score, bool) or not isinstance(min_score, int | float) or not 0 <= min_score <= 1:
            raise SetupError(f"min_score= takes a number from 0 to 1, not {min_score!r}.")
        if not (scorer is None or callable(scorer)):
            raise SetupError(f"scorer= takes a function (task, answer, expected) -> score, not {scorer!r:.80}.")
        core, bindings = self._core, golden.chosen(self._bound, agent)
        scope = current_tags().get("scope") if scope is None else str(scope)
        rows = golden.read(tasks, Reading(columns or {}, encoding, part), scope, core.verifier is not None)
        if not run_tools:
            golden.refuse_side_effects(bindings, core.read_only)
        if not (result := run_sync(golden.check(core, bindings, rows, min_score, scorer, progress))).passed:
            raise CheckFailed(result)
        return result

    def train(
        self,
        model: str,
        output: str | os.PathLike[str],
        *,
        steps: int = 100,
        policy: str | os.PathLike[str] | Policy | None = None,
        agent: str | None = None,
        scope: str | int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Trained:
        """Train a local model on the store's examples, and test it on a fifth of them. It needs the `train` extra.

        It blocks, and doesn't change the store. If it is interrupted, the same call resumes.

        Args:
            model: The model to start from, as "local:NAME".
            output: A new or empty folder. The result loads from it as "local:FOLDER".
            steps: The number of updates, each on four examples or four rounds of practice.
            policy: A policy that sets practice, such as "mae". The model then plays all its roles and learns from
                their rewards, and sees the examples' tasks but not their answers.
            agent: Only this agent's examples.
            scope: Also this scope's examples. By default, no scope's text is used.
            progress: Called with how many updates and tests are done, and how many there are.

        Raises:
            SetupError: There are fewer than 16 examples, they can't be scored, or the folder or memory won't do.
            ModelError: The model can't be loaded.
        """
        with ExitStack() as stack:
            play = None if policy is None else SelfPlay(self._core, policy, Evolution)
            if play:
                stack.enter_context(play.engine)
            job = training.Job(
                model, steps, play.policy.name if play else None, agent, None if scope is None else str(scope)
            )
            return training.train(self._core, job, Path(output).expanduser(), play, progress or (lambda *_: None))

    def warm(self) -> None:
        """Load the embedder and the search index now, to speed up the first task. It blocks, and only logs errors."""

        def load() -> None:
            self._core.knowledge.embedder.embed(["warm"])
            self._core.knowledge.refresh()
            self._core.knowledge.index()

        # OpenMP hangs in a forked child if the thread that forked has used it.
        if error := submit(load).exception():
            log.warning("Warming up failed: %s", error)

    def close(self) -> None:
        """Stop learning and close the store. Queued learning stays in the store for the next process."""
        run_sync(self.aclose())

    async def aclose(self) -> None:
        """The async version of `close`."""
        await asyncio.wrap_future(self._worker.close())
        await in_thread(self._core.recorder.close)
        await in_thread(self._core.database.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        self._core.bind_loops()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _serving(self) -> Pool:
        if self._pool is None:
            raise SetupError("This Evolution has no agents, so it can't answer tasks. Pass them as its first argument.")
        return self._pool

    async def _feedback(self, episode: Any, key: Any, scope: Any, **parts: Any) -> None:
        events = await ledger.give(self._core, *_target(episode, key, scope), parts)
        self._worker.wake()
        await self._core.announce(events)


def _target(episode: Any, key: Any, scope: Any) -> tuple[str | None, str | None, str | None]:
    """The id, the key and the scope by which feedback names its episode."""
    id = episode.id if isinstance(episode, Episode) else episode
    if (id is None) == (key is None) or not isinstance(id, str | None):
        raise FeedbackError(
            f"Feedback needs either an episode's id or key=, and got {episode!r:.60} and key={key!r}. "
            "episode_id(result) gives a result's id."
        )
    return id, None if key is None else str(key), _task("", {"scope": scope}).scope


def has_agents(evolution: Evolution) -> bool:
    return bool(evolution._core.agents.latest())


def start_learning(evolution: Evolution) -> None:
    """Learn in this process, whatever its `learning` option says. For `coevo worker` and `coevo practice`."""
    evolution._core.learning = "background"
    evolution._core.bind_loops()
    evolution._worker.start()


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # a built-in that declares no signature
        pass
    return True


def _opened(store: str | os.PathLike[str]) -> Database:
    database = Database(store)
    try:
        database.open()
    except StoreUnavailable as error:
        warnings.warn(f"{error} Until it is back, agents answer without briefings.", RuntimeWarning, stacklevel=4)
    except BaseException:
        database.close()
        raise
    return database


def _task(task: str | Task, fields: Mapping[str, Any]) -> Task:
    fields = {name: value for name, value in fields.items() if value is not None}
    if "input" in fields:
        data = as_json(fields["input"])
        exact = isinstance(fields["input"], dict | list | str | int | float) and _equal(data, fields["input"])
        fields |= {"data": data if exact else None, "replayable": exact}
    # A task that was built outside the `tagged` block still belongs to its scope.
    own = (
        {name: value for name, value in task if name != "scope" or value} if isinstance(task, Task) else {"text": task}
    )
    try:
        return Task(**{**own, **fields})
    except ValidationError as error:
        raise SetupError(f"Bad task ({explain(error)}).") from None


def _equal(data: Any, given: Any) -> bool:
    try:
        return bool(data == given)
    except ValueError:  # arrays refuse to be compared
        return False


def _raise_if_failed(episode: Episode) -> Episode:
    if episode.runs[episode.chosen].error:
        episode.result.coevo_episode = episode.id
        raise episode.result
    return episode
