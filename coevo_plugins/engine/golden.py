"""Running golden tasks through an application, on a private copy of what it has learned."""

import asyncio
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pluggy
from pydantic import JsonValue, ValidationError

from coevo_plugins.engine.agents.binding import Binding
from coevo_plugins.engine.learning.worker import Worker
from coevo_plugins.engine.oversight import warm_start
from coevo_plugins.engine.pool import Pool
from coevo_plugins.engine.runtime.loops import OwnerLoop
from coevo_plugins.engine.runtime.threads import in_thread
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.work.context import Context
from coevo_plugins.engine.work.scoring import score_answer
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes import targets
from coevo_plugins.files import rated_rows
from coevo_plugins.files.rated_rows import cell
from coevo_plugins.files.rows import Reading
from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.base import explain
from coevo_plugins.records.check import Check, CheckedTask
from coevo_plugins.records.decoding import FileWarning
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import FeedbackError, SetupError
from coevo_plugins.records.feedback import Feedback, is_empty
from coevo_plugins.records.gain import EVOLVED
from coevo_plugins.records.run import Score
from coevo_plugins.records.task import Task
from coevo_plugins.store import jobs, spending
from coevo_plugins.store.database import Database

FIELDS = warm_start.FIELDS | {"speaker": ()}
_UNSCORED = "it couldn't be scored, so it counts as wrong. To find an answer among other words, use --scorer contains"

redirect: ContextVar[Callable[[Any], Any] | None] = ContextVar("coevo_redirect", default=None)
"""From the store that a new `Evolution` asks for, to the one that it gets a private copy of. It then never learns."""


@contextmanager
def on_copies(choose: Callable[[Any], Any]) -> Iterator[None]:
    """For importing an application, which would otherwise register its agents and start to learn."""
    token = redirect.set(choose)
    try:
        yield
    finally:
        redirect.reset(token)


def copy_of(store: Any) -> Database:
    absent = "://" not in str(store) and not Path(store).expanduser().exists()
    if absent and store != ":memory:":
        warnings.warn(f"There is no store {store}, so the agents are checked as written.", FileWarning, stacklevel=2)
    with closing(Database(":memory:" if absent else store)) as database:
        return database.private_copy()


def chosen(pools: Mapping[str, Sequence[Binding]], agent: str | None) -> Sequence[Binding]:
    def has(bindings: Sequence[Binding]) -> bool:
        return agent is None or any(
            f"{seat.name}/".startswith(f"{agent}/") for one in bindings for seat in one.adapter.seats
        )

    if len(found := list(filter(has, pools.values()))) != 1:
        names = ", ".join(seat.name for pool in pools.values() for one in pool for seat in one.adapter.seats)
        raise SetupError(f"Say which agent to check, with --agent, or agent= in Python: {names}.")
    return found[0]


class Golden(NamedTuple):
    place: str
    task: Task
    rights: list[Feedback]
    """Any of them will do."""


class _NoControls:
    name = "check"

    @pluggy.HookimplMarker("coevo")(tryfirst=True)
    def coevo_choose_variant(self) -> str:
        return EVOLVED


def read(rows: warm_start.Rows, reading: Reading, scope: str | None, has_verifier: bool) -> list[Golden]:
    found, bad = warm_start.labelled(rows, reading, FIELDS)
    if bad:
        warnings.warn(rated_rows.skipped(bad, len(found)), FileWarning, stacklevel=3)
    tasks = []
    for place, row in (one for at, one in enumerate(found) if at not in bad):
        try:
            tasks.append(_golden(place, {"scope": scope} | row.fields, any_of=not place.startswith("rows[")))
        except (ValueError, RecursionError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else str(error).rstrip(".")
            raise SetupError(f"{place}: {cause}. Nothing was run.") from None
        if is_empty(tasks[-1].rights[0]) and not has_verifier:
            raise SetupError(
                f"{place} has no expected, expected_calls or speaker, and there is no verifier to score it."
            )
    if not tasks:
        raise SetupError("There are no tasks to check.")
    return tasks


def _golden(place: str, fields: dict[str, Any], any_of: bool) -> Golden:
    given, expected, calls = (cell(fields.get(name)) for name in ("text", "expected", "expected_calls"))
    if not (text := "\n".join(map(as_text, given.values())) if isinstance(given, dict) else as_text(given)).strip():
        raise ValueError("it has no text")
    own = {name: cell(fields.get(name)) for name in ("type", "scope", "instructions")}
    task = Task(text=text, **own, **({"input": given, "data": given} if isinstance(given, dict) else {}))
    rest = {"expected_calls": targets.read_calls(json.loads(calls) if isinstance(calls, str) else calls)}
    several = any_of and isinstance(expected, list) and expected and all(isinstance(one, str) for one in expected)
    speaker = as_text(cell(fields.get("speaker"))) or None
    rights = [Feedback(expected=one, speaker=speaker, **rest) for one in (expected if several else [expected])]
    return Golden(place, task, rights)


def refuse_side_effects(bindings: Sequence[Binding], read_only: frozenset[str]) -> None:
    for binding in (one for one in bindings if not one.repeatable):
        tools = ", ".join(sorted(binding.tool_names - read_only))
        risk = f"its tools ({tools}) would really run" if tools else "it may have side effects"
        who = "the team" if binding.adapter.seats[1:] else binding.lead
        raise SetupError(
            f"Nothing was run, since {who} isn't repeatable: {risk}. Allow that with --run-tools, or "
            "run_tools=True in Python. If it changes nothing, tell coevolve so, with read_only= or repeatable=True."
        )


async def check(
    real: Core,
    bindings: Sequence[Binding],
    tasks: Sequence[Golden],
    min_score: float,
    scorer: Callable[..., Any] | None,
    progress: Callable[[Sequence[float]], object] | None,
) -> Check:
    core = await in_thread(real.on_a_copy, _NoControls())
    core.scorer, worker = scorer or core.scorer, Worker(core)
    # Or they would seem to have served these scopes, on this loop.
    bindings = [replace(one, scopes=set(), loop=OwnerLoop(one.loop.need)) for one in bindings]
    pool, results = Pool(core, worker, bindings, core.knowledge), list[CheckedTask]()
    try:
        await in_thread(core.knowledge.refresh)
        await in_thread(core.knowledge.index)  # which fails clearly, where a task would go unbriefed
        before = await core.read(spending.totals)
        for golden in tasks:
            results.append(await _run(core, pool, bindings, golden))
            if progress:
                progress([one.score for one in results])
        await in_thread(core.recorder.flush)
        usage = (await core.read(spending.totals))["serving"] - before["serving"]
        return Check(tasks=results, min_score=min_score, usage=usage)
    finally:
        await asyncio.wrap_future(worker.close())
        await in_thread(core.recorder.close)
        await in_thread(core.database.close)


async def _run(core: Core, pool: Pool, bindings: Sequence[Binding], golden: Golden) -> CheckedTask:
    right = golden.rights[0]
    wanted: dict[str, JsonValue] = {
        "expected": [one.expected for one in golden.rights] if golden.rights[1:] else right.expected,
        "expected_calls": None if right.expected_calls is None else [*map(str, right.expected_calls)],
        "speaker": right.speaker,
    }
    known = {name: value for name, value in wanted.items() if value is not None}
    result = CheckedTask(place=golden.place, text=golden.task.text, wanted=known)
    try:
        episode = await (await pool.begin(golden.task)).solve()
    except SetupError:
        raise
    except Exception as error:
        return result.model_copy(update={"reason": explain(error)})
    try:
        scores = [await _score(core, bindings, episode, one) for one in golden.rights]
    except FeedbackError as error:
        raise SetupError(f"{golden.place}: {error}") from None
    score, run = max(scores, key=lambda one: one.value or 0), episode.runs[episode.chosen]
    facts = {
        "score": score.value or 0.0,
        "reason": run.error or score.comment,
        "answer": as_json(episode.answer),
        "tool_calls": tuple(call for one in run.attempts for call in one.tool_calls),
        "workers": tuple(episode.workers),
        "shown": {one.agent: one.briefing(core.knowledge.insight).insights for one in run.attempts},
    }
    return result.model_copy(update=facts)


async def _score(core: Core, bindings: Sequence[Binding], episode: Episode, right: Feedback) -> Score:
    """As the application would score the same feedback."""
    if is_empty(right):
        return episode.runs[episode.chosen].verified or Score(value=None, comment="the verifier gave no score")
    # A tool that the chosen member lacked is a failure of the team, and no mistake in the file.
    rated = episode.model_copy(update={"feedback": targets.with_speaker(right, episode.pool)})
    if right.expected is None and right.expected_calls is None:
        return Score(value=float(bool(rated.feedback and rated.feedback.speaker in episode.workers)))
    step = Step(core, bindings, jobs.CREDIT, episode.id, episode.task.scope, Context)
    score = await score_answer(step, rated, episode.answer)
    if right.expected_calls and not any(one.tool_calls for one in episode.attempts):
        return Score(value=0, comment="no tool call was seen")
    return score if score.value is not None else Score(value=None, comment=score.comment or _UNSCORED)
