"""Recording other tools' rated traces as episodes with feedback, for learning to take as it takes any other."""

import hashlib
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import JsonValue, ValidationError

from coevo_plugins.engine.oversight import undo
from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.engine.plugins.redaction import redacted
from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.writes import feedback, profiles, ratings, targets
from coevo_plugins.files import traces
from coevo_plugins.files.header import StreamError
from coevo_plugins.files.ratings import may_be_reversed, read_score
from coevo_plugins.files.traces.spans import Rating, Trace
from coevo_plugins.files.traces.work import reply_in, work_in
from coevo_plugins.records import limits
from coevo_plugins.records.base import Usage, explain
from coevo_plugins.records.changes import Event
from coevo_plugins.records.decoding import FileWarning
from coevo_plugins.records.episode import Episode, with_attempts
from coevo_plugins.records.errors import FeedbackError, SetupError
from coevo_plugins.records.feedback import Feedback, added_up
from coevo_plugins.records.gain import IMPORTED
from coevo_plugins.records.insight import HISTORY
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.premises import hashes_of
from coevo_plugins.records.profile import ROLE, Member, profile_id
from coevo_plugins.records.run import Run, Score
from coevo_plugins.records.task import Task
from coevo_plugins.records.trace import bounded
from coevo_plugins.store import history, jobs, tombstones
from coevo_plugins.store.batching import batches
from coevo_plugins.store.database import Transaction

FIELDS = ("score", "scope", "type")
_AT_ONCE = 200  # between batches, the application gets to write


class Rated(NamedTuple):
    trace: Trace
    ratings: list[Rating]
    """Their values are from 0 to 1."""
    tags: dict[str, Any]


class Export(NamedTuple):
    rated: list[Rated]
    unrated: int
    score: str | None
    """The name of the score that is used."""
    scoped: bool
    """Whether the traces are to have their scopes in their metadata."""


class _Ready(NamedTuple):
    episode: Episode
    given: Feedback | Score
    """A `Score` is a judge's."""


def read(paths: Sequence[Path], columns: Mapping[str, str], scale: tuple[float, float] | None) -> Export:
    for field in columns.keys() - {*FIELDS}:
        raise SetupError(f"For traces, a column is named only for {', '.join(FIELDS)}, and not for {field!r}.")
    if scale and scale[0] == scale[1]:
        raise SetupError("The scale's worst score and its best must differ.")
    try:
        found = traces.read(paths)
    except StreamError as error:
        raise SetupError(str(error)) from None
    if not found:
        raise SetupError("There are only scores here, and no traces. Name the file of runs or spans too.")
    name, rated = _score_name(found, columns.get("score"), scale), []
    for trace in found:
        whole = [one for one in trace.ratings if one.source != "summary"] or trace.ratings
        own = [one._replace(value=_scaled(one, trace, scale)) for one in whole if one.value is None or one.name == name]
        metadata = {key: value for span in reversed(trace.spans) for key, value in span.metadata.items()}
        if any(one.value is not None or one.comment or one.correction for one in own):
            rated.append(Rated(trace, own, {tag: metadata.get(columns.get(tag, "")) for tag in ("scope", "type")}))
    if not rated:
        raise SetupError(f"None of the {len(found):,} traces is rated. If the scores are in another file, name it too.")
    for tag in columns.keys() & {"scope", "type"}:
        if all(one.tags[tag] is None for one in rated):
            keys = {key for one in rated for span in one.trace.spans for key in span.metadata}
            raise SetupError(f"No rated trace has the metadata {columns[tag]!r}. {suggest(columns[tag], keys)}")
    return Export(rated, len(found) - len(rated), name, "scope" in columns)


def _score_name(found: Sequence[Trace], chosen: str | None, scale: object) -> str | None:
    names = sorted({one.name for trace in found for one in trace.ratings if one.value is not None})
    if chosen is not None and chosen not in names:
        raise SetupError(f"No trace has a score called {chosen!r}. {suggest(chosen, names)}")
    if chosen is None and len(names) > 1:
        raise SetupError(f"There are several scores: {', '.join(names)[:300]}. Say which to use: --column score=NAME.")
    name = chosen or next(iter(names), None)
    if name and not scale and may_be_reversed(name):
        raise SetupError(f"A high {name!r} may be bad. Give its worst value and its best, such as --scale 1:0.")
    return name


def _scaled(rating: Rating, trace: Trace, scale: tuple[float, float] | None) -> float | None:
    if rating.value is None:
        return None
    (worst, best), value = scale or (0, 1), rating.value
    number = read_score(value) if isinstance(value, str) else value if isinstance(value, int | float) else None
    with suppress(ValueError, TypeError):
        number = float(value)
    if number is None or not 0 <= (score := (number - worst) / (best - worst)) <= 1:
        raise SetupError(
            f"The trace {trace.id} has {value!r:.40} for {rating.name!r}, which is not from {worst:g} to {best:g}, or "
            "yes or no. Give the worst value and the best, such as --scale 1:5. Nothing was loaded."
        )
    return float(score)


def record(
    core: Core,
    export: Export,
    agent: str | None,
    scope: str | None,
    by: Any,
    progress: Callable[[int, int], object] | None,
) -> Event:
    feedback.parse(score=1, by=by)
    core.knowledge.refresh()
    known = [one.name for one in core.knowledge.agents() if not one.name.startswith(ROLE)]
    ready, unreadable = list[_Ready](), Counter[str]()
    for one in export.rated:
        try:
            if export.scoped and one.tags["scope"] is None and scope is None:  # or other people would be shown it
                raise ValueError("its metadata has no scope, and --scope gave none")
            ready.append(_Ready(_episode(one, partial(_seat, known, agent), scope), _feedback(one, by)))
        except SetupError:
            raise
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            unreadable[explain(error) if isinstance(error, ValidationError) else str(error)] += 1
    why = "; ".join(f"{reason} ({count:,})" for reason, count in unreadable.most_common(3))
    if not ready:
        raise SetupError(f"No rated trace can be read: {why}.")
    if unreadable:
        warnings.warn(f"Skipped {unreadable.total():,} rated traces: {why}.", FileWarning, stacklevel=3)
    ready = run_sync(_storable(core, _with_usual_lines(ready)))
    fresh = core.read_now(lambda tx: [one for one in ready if _is_new(tx, one)])
    if core.read_now(lambda tx: len(fresh) + sum(jobs.counts(tx))) > limits.QUEUED_JOBS // 2:
        raise SetupError(
            f"At most {limits.QUEUED_JOBS // 2:,} tasks can wait to be learned from. Import fewer at once."
        )
    data: dict[str, JsonValue] = {"added": len(fresh), "known": len(ready) - len(fresh), "unrated": export.unrated}
    data |= {
        "unreadable": unreadable.total(),
        "score": export.score,
        "agents": [*sorted({seat for one in ready for seat in one.episode.pool})],
    }
    data["undo"] = core.write_now(lambda tx: undo.checkpoint_before(tx, "teach")) if fresh else None
    for at, batch in enumerate(batches(fresh, _AT_ONCE)):
        core.write_now(partial(_write, core, batch))
        if progress:
            progress(at * _AT_ONCE + len(batch), len(fresh))
    event = Event(kind="traces_imported", reason=f"a person imported {len(fresh):,} rated traces", data=data)
    return core.write_now(lambda tx: history.add_event(tx, event))


def _seat(known: Sequence[str], chosen: str | None, name: str | None) -> str:
    """The agent that the trace names if the store has it, or else the one that was chosen, or else the only one."""
    for wanted in filter(None, (name, chosen)):
        with suppress(FeedbackError):
            return targets.find_seat(wanted, known)
    if not known and (new := chosen or name) and "#" not in new:
        return new
    if len(known) == 1 and chosen is None:
        return known[0]
    problem = f"There is no agent {chosen!r}." if chosen else "Say which agent answered, with --agent NAME."
    raise SetupError(
        f"{problem} {suggest(chosen or name or '', known) if known else 'It is the name that you gave it.'}"
    )


def _episode(rated: Rated, seat_of: Callable[[str | None], str], scope: str | None) -> Episode:
    trace, work = rated.trace, work_in(rated.trace, seat_of)
    *earlier, text = work.turns
    if len(text) > limits.TEXT_CHARS:
        raise ValueError("its task is too long")
    tags = rated.tags | ({"scope": scope} if rated.tags["scope"] is None else {})
    task = Task(text=text, earlier=tuple(earlier[-20:]), key=trace.id, conversation=None, **tags)
    attempts = tuple(one.model_copy(update={"profile": profile_id(one.agent)}) for one in work.attempts)
    lead = next(one.profile for one in attempts if one.final)
    return Episode(
        id="f" + hashlib.sha256(trace.id.encode()).hexdigest()[:15],  # so that importing it again finds it
        number=0,
        created=trace.spans[0].start,
        task=task if task.type else task.model_copy(update={"type": "general", "discovered": True}),
        policy=HISTORY,
        variant=IMPORTED,
        pool=tuple(one.agent for one in attempts),
        team=[Member(agent=one.agent, profile=one.profile) for one in attempts],
        structure="native" if attempts[1:] else "solo",
        runs=(Run(number=0, profile=lead, step="answer", answer=work.answer, attempts=attempts),),
        chosen=0,
        answer=work.answer,
        usage=Usage(),
        data={DataKey.IMPORTED: [{"source": trace.tool}]},
    )


def _feedback(rated: Rated, by: Any) -> Feedback | Score:
    """A model's score counts only where no person gave any feedback. Staff's comes last, and so wins."""
    total = None
    for sources, teacher in ((("api", "summary"), by), (("staff",), "staff")):
        if (said := _said(rated, *sources)) != (None, None, None):
            total = added_up(total or Feedback(), feedback.parse(*said, by=teacher).feedback)
    score, _, comment = _said(rated, "judge")
    if total is None and score is None:
        raise ValueError("it has only a model's remark")
    return total or Score(value=score, comment=comment, judge=f"{rated.trace.tool}'s evaluator")


def _said(rated: Rated, *sources: str) -> tuple[float | None, JsonValue, str | None]:
    """The score, the correction and the comment from these sources."""
    own = [one for one in rated.ratings if one.source in sources]
    scores = [one.value for one in own if one.value is not None]
    expected = next((reply_in(one.correction) for one in own if one.correction), None)
    return fmean(scores) if scores else None, expected, "\n".join(one.comment for one in own if one.comment) or None


def _with_usual_lines(ready: Sequence[_Ready]) -> list[_Ready]:
    """A line that all of a seat's prompts had is no premise of any one answer, even if its prompt has changed since."""
    prompts: dict[str, list[set[str]]] = defaultdict(list)
    for attempt in (attempt for one in ready for attempt in one.episode.attempts if attempt.setup):
        prompts[attempt.agent].append(hashes_of(attempt.setup and attempt.setup.instructions))
    usual = {seat: set.intersection(*filter(None, own)) for seat, own in prompts.items() if sum(map(bool, own)) > 1}

    def marked(episode: Episode) -> Episode:
        lines: JsonValue = [*sorted({line for seat in episode.pool for line in usual.get(seat, ())})]
        return episode.model_copy(
            update={"data": {DataKey.IMPORTED: [episode.data[DataKey.IMPORTED][0] | {"usual": lines}]}}
        )

    return [one._replace(episode=marked(one.episode)) for one in ready]


async def _storable(core: Core, ready: Sequence[_Ready]) -> list[_Ready]:
    async def stored(episode: Episode) -> Episode:
        clean = (await redacted(core.hooks, episode)).model_copy(update={"data": episode.data})
        kept = {} if core.traces else {"trace": (), "setup": None}
        return with_attempts(clean, lambda one: one.model_copy(update={"trace": bounded(one.trace)} | kept))

    async def signed(one: _Ready) -> _Ready:
        episode, given = await stored(one.episode), await redacted(core.hooks, one.given)
        source = episode.data[DataKey.IMPORTED][0] | {"given": _digest(given)}
        return _Ready(episode.model_copy(update={"data": {DataKey.IMPORTED: [source]}}), given)

    return [await signed(one) for one in ready]


def _digest(given: Feedback | Score) -> str:
    return hashlib.sha256(given.model_dump_json().encode()).hexdigest()[:16]


def _given(episode: Episode) -> object:
    """What the file said of it, as opposed to what people have said here since."""
    return episode.data[DataKey.IMPORTED][0]["given"]


def _is_retagged(old: Episode, new: Episode) -> bool:
    """A tag is never taken off, since leaving out a flag must not open a customer's text to others."""
    return new.task.scope not in (None, old.task.scope) or (not new.task.discovered and new.task.type != old.task.type)


def _is_new(tx: Transaction, ready: _Ready) -> bool:
    """Also one whose rating or tags have changed, or whose feedback was rolled back. What was forgotten stays so."""
    episode = ready.episode
    if tombstones.among(tx, [episode.id, tombstones.of_scope(episode.task.scope or "")]):
        return False
    if (old := history.get_episode(tx, episode.id)) is None or _is_retagged(old, episode):
        return True
    revision, in_force = history.latest_feedback(tx, episode.id)
    if isinstance(ready.given, Score):
        return in_force is None and _given(old) != _given(episode)
    rolled_back = in_force is None and history.rolled_back_since_feedback(tx, episode.id)
    return not revision or rolled_back or _given(old) != _given(episode)


def _write(core: Core, batch: Sequence[_Ready], tx: Transaction) -> None:
    for new, given in batch:
        for seat in new.pool:
            profiles.for_agent(tx, seat)
        thread = history.thread_of(new.task, new.pool, [new.id])  # no live turn continues it
        old = history.get_episode(tx, new.id)
        revision, earlier = history.latest_feedback(tx, new.id)
        episode = _updated(tx, old, new) if old else history.add_episode(tx, new, thread, feedback.needs(core, new))
        if old and earlier and _digest(earlier) != _given(old):  # people have added to it here
            given = added_up(earlier, given) if isinstance(given, Feedback) and _given(old) != _given(new) else earlier
        if isinstance(given, Score):
            ratings.score_as(tx, episode, given, given.judge or "", first=not old)
        else:
            history.add_feedback(tx, episode.id, revision + 1, given)
            ratings.rate(tx, episode, given, first=not revision)


def _updated(tx: Transaction, old: Episode, new: Episode) -> Episode:
    old = old.model_copy(update={"data": old.data | new.data})
    if not _is_retagged(old, new):
        return old
    ratings.take_back(tx, old, by_customer=False)  # what it taught is in the wrong place
    tags: dict[str, object] = {"scope": new.task.scope or old.task.scope}
    tags |= {} if new.task.discovered else {"type": new.task.type, "discovered": False}
    return history.retag(tx, new.model_copy(update={"number": old.number, "task": old.task.model_copy(update=tags)}))
