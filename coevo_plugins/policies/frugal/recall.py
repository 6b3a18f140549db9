"""Recall: answering from stored examples with no model call, within a measured bound on the error."""

import hashlib
from typing import Any

from pydantic import Field, JsonValue

from coevo_plugins import (
    CONTROL,
    AddInsight,
    Attempt,
    Briefing,
    Context,
    Episode,
    Insight,
    Plugin,
    Profile,
    Task,
    hookimpl,
)
from coevo_plugins.policies.examples.examples import job_of
from coevo_plugins.policies.frugal import neighbours
from coevo_plugins.policies.frugal.agreement import Agreement
from coevo_plugins.policies.frugal.calibration import Calibration
from coevo_plugins.policies.frugal.coverage import covers

_SURE = 0.3  # the confidence from which a miss counts against the answer
_MISSES = 2  # in a row, after which an answer's older examples are ignored
_ENOUGH = 200  # predictions, after which `status` says why none is used
_RECENT_LABELS = 30
_COMPARED = 256  # examples, among which a task's words are looked for
_JOB = "recall_job"


class Recall(Plugin):
    """Predicts every answer from the nearest examples, and gives the prediction once such ones have proved right.

    A task with other instructions, or with a staff comment close to it, has a record of its own, since its right answer
    may differ. A customer's ratings count only in their own scope.
    """

    name = "recall"
    max_error: float = Field(default=0.05, gt=0, lt=1)
    """The greatest share of recalled answers that may be wrong."""
    audit: float = Field(default=0.03, ge=0, le=1)
    """The share of the tasks that could be recalled, which go to the agent at random, to detect drift."""

    @hookimpl
    async def coevo_recall(self, ctx: Context, task: Task, profile: Profile) -> JsonValue:
        if ctx.variant == CONTROL:
            return None
        agent, job = _job(ctx, task, await ctx.brief(profile, task))
        ctx.record(agent=agent, job=job)
        outdated = ctx.state.get("outdated", {})
        guess = await neighbours.guess(ctx, await neighbours.nearest(ctx, task, profile), outdated)
        if guess is None or await self._was_rated_wrong(ctx, task, guess):
            return None
        if guess.support[0].masked(task.text).output != guess.support[0].output:
            return None  # it holds somebody's details
        confidence, threshold = round(guess.confidence, 3), self._threshold(ctx, job)
        sure = threshold is not None and confidence >= threshold
        if sure and not await _is_tested(ctx, task, profile, job, guess):
            return None  # and is not recorded, since it says nothing of the answers that are recalled
        audit = sure and ctx.rng.random() < self.audit
        # The prediction is stored as a digest, since the example that it came from may be forgotten.
        made = {"job": job, "answer": neighbours.digest(guess.answer), "example": guess.support[0].id}
        ctx.record(**made, confidence=confidence, threshold=threshold, audit=audit)
        return guess.answer if sure and not audit else None

    @hookimpl
    def coevo_vet_insight(self, episode: Episode, insight: Insight) -> Insight | None:
        """Marks an example with the job that it was right for."""
        entries = episode.data.get(self.name)
        if not entries or insight.kind != "example" or episode.judge not in (None, Agreement.name):
            return None
        if not episode.task.context and episode.premises_of(_answering(episode), "", fixed=True).lines:
            return None  # its answer may rest on a memory, which a recalled task never reads
        return insight.model_copy(update={"data": insight.data | {_JOB: entries[0].get("job")}})

    @hookimpl(tryfirst=True)
    def coevo_judge(self, ctx: Context, episode: Episode) -> None:
        """It scores nothing. This is the hook that sees unrated tasks, where only the agent can show drift."""
        self._note_prompt(ctx, episode)
        if (made := self._prediction(episode)) is None or episode.recalled:
            return
        job, audits = made["job"], Calibration(ctx, f"audits/{made['job']}")
        audits.put(episode.number, made["confidence"], _matches(ctx, made, _answering(episode).answer))
        labels = Calibration(ctx, f"labels/{job}")
        threshold = self._threshold(ctx, job)
        if threshold is None or (since := audits.fell_at(threshold, self.max_error)) is None:
            return
        audits.forget_before(since)
        if (labels.rows[:, 0] >= since).sum() < _RECENT_LABELS:  # or else they show the error itself
            for record in (labels, Calibration(ctx, f"own/{job}", shared=False)):
                record.forget_before(episode.number)
            self._switch_off(ctx, episode, job, "audits show that the agent has come to disagree with it")

    @hookimpl
    async def coevo_periodic(self, ctx: Context, episode: Episode) -> list[AddInsight]:
        self._note_prompt(ctx, episode)
        made, scoped = self._prediction(episode), episode.task.scope is not None
        if made is None or episode.judge not in (None, Agreement.name) or (episode.from_customer and not scoped):
            return []
        job, right = made["job"], _outcome(ctx, episode, made)
        # A customer's ratings count only for that customer.
        if scoped:
            self._enter(ctx, episode, made, right, Calibration(ctx, f"own/{job}", shared=False))
        if not episode.from_customer:
            self._enter(ctx, episode, made, right, Calibration(ctx, f"labels/{job}"))
        if right is not None and made["confidence"] >= _SURE:
            _count_miss(ctx, episode, made["answer"], right)
        if episode.recalled and right is False and episode.expected is None:
            note = Insight(kind="note", text=episode.task.topic, data={"wrong": made["answer"]})
            return [AddInsight(insight=note, reason="a recalled answer was rated wrong")]
        return []

    def _prediction(self, episode: Episode) -> dict[str, Any] | None:
        made = (entry for entry in episode.data.get(self.name, ()) if "answer" in entry)
        return next(made, None) if episode.runs[episode.chosen].attempts else None

    def _note_prompt(self, ctx: Context, episode: Episode) -> None:
        """A prompt that is put together for each call shows only in a task that reached the agent."""
        agent = next(iter(episode.data.get(self.name, ())), {}).get("agent")
        setup = _answering(episode).setup if episode.runs[episode.chosen].attempts else None
        if agent and setup and not episode.recalled:
            known, since = ctx.state.get(f"prompt/{agent}", (None, 0))
            if episode.number > since and known != (prompt := _digest(setup.instructions)):
                ctx.state.set(f"prompt/{agent}", [prompt, episode.number])

    def _threshold(self, ctx: Context, job: str) -> float | None:
        """A scope's own ratings may lower it, or switch it off for that scope."""
        shared, own = (
            Calibration(ctx, f"labels/{job}").threshold(self.max_error),
            Calibration(ctx, f"own/{job}", shared=False),
        )
        if shared is not None and own.refutes(shared, self.max_error):
            shared = None
        return min((one for one in (shared, own.threshold(self.max_error)) if one is not None), default=None)

    def _enter(
        self, ctx: Context, episode: Episode, made: dict[str, Any], right: bool | None, record: Calibration
    ) -> None:
        job, before = made["job"], record.threshold(self.max_error)
        record.put(episode.number, made["confidence"], right)
        # After a change, only what came since says how good the predictions are.
        if since := record.changed_at() if before is None else record.fell_at(before, self.max_error):
            record.forget_before(since)
        if (threshold := record.threshold(self.max_error)) is not None:
            ctx.warn(job, _agreement(episode, record, threshold) if episode.judge else None)
        elif since and before is not None:
            self._switch_off(ctx, episode, job, "feedback shows that its errors have risen")
        elif len(record.rows) == _ENOUGH and not since:
            ctx.warn(
                job,
                f"Recall is silent for {', '.join(episode.pool)}: even of its more confident predictions, "
                f"{1 - record.above(None)[:, 2].mean():.0%} were wrong, and max_error is {self.max_error:.0%}.",
            )

    def _switch_off(self, ctx: Context, episode: Episode, job: str, why: str) -> None:
        message = f"Recall is off for {', '.join(episode.pool)}: {why}. It resumes when new feedback supports it."
        ctx.note(message)
        ctx.warn(job, message)

    async def _was_rated_wrong(self, ctx: Context, task: Task, guess: neighbours.Guess) -> bool:
        """Whether this answer got a thumbs-down on a task nearer than any on which it was right."""
        wrong, support = neighbours.digest(guess.answer), min(guess.support[0].similarity or 0, neighbours.SAME_TASK)
        notes = await ctx.search(task.topic, limit=3, kind="note", plugin=self.name)
        return any(
            note.data["wrong"] == wrong and near >= support and note.created > guess.support[0].created
            for note, near in notes
        )


def _job(ctx: Context, task: Task, briefing: Briefing) -> tuple[str, str]:
    """Names the agent as it was written, and then what one record holds for: all that may change the right answers."""
    seats = sorted((one.name, one.version, one.description, one.model, one.signature) for one in ctx.seats.values())
    agent = _digest([seats, None if task.discovered else task.type, job_of(task), ctx.embedder])
    prompt = ctx.state.get(f"prompt/{agent}")  # with the time of its change, so that one which varies is never trusted
    told = [one.text for one in briefing.rules], sorted(one.answer for one in briefing.comments)
    return agent, _digest([agent, prompt, told])


def _digest(value: object) -> str:
    return f"a{hashlib.sha256(repr(value).encode()).hexdigest()[:15]}"


async def _is_tested(ctx: Context, task: Task, profile: Profile, job: str, guess: neighbours.Guess) -> bool:
    """Whether this answer has been right, in this very job, on tasks with this one's words and numbers."""
    answer, near = neighbours.digest(guess.answer), await neighbours.nearest(ctx, task, profile, _COMPARED)
    return covers([one for one in near if one.data.get(_JOB) == job and neighbours.digest(one.output) == answer], task)


def _answering(episode: Episode) -> Attempt:
    return episode.runs[episode.chosen].attempts[-1]


def _matches(ctx: Context, made: dict[str, Any], answer: JsonValue) -> bool:
    example = ctx.insight(made["example"])
    return neighbours.digest(answer) == made["answer"] or (
        example is not None and neighbours.agree(example.output, answer)
    )


def _outcome(ctx: Context, episode: Episode, made: dict[str, Any]) -> bool | None:
    """Whether the prediction was right. Where a thumbs-down on another answer leaves that open, it counts as wrong."""
    attempt = _answering(episode)
    if len(attempt.trace) > 1 or attempt.tools:
        return False  # one recalled reply can't stand for what the agent did
    if episode.score is not None and (episode.recalled or episode.score == 1):
        return episode.score == 1 and _matches(ctx, made, attempt.answer)
    if (right := episode.expected_of(attempt)) is not None:
        return _matches(ctx, made, right)
    return None if episode.score is None else False


def _count_miss(ctx: Context, episode: Episode, answer: str, right: bool) -> None:
    """One label may be renamed or redefined while the error as a whole hardly moves."""
    misses = ctx.state.get("misses", {})
    before = misses.pop(answer, [])
    own = [] if right else sorted({*before, episode.number})
    if len(own) >= _MISSES:
        ctx.state.set("outdated", ctx.state.get("outdated", {}) | {answer: own[0]})
        own = []
    if own != before:
        ctx.state.set("misses", misses | ({answer: own} if own else {}))


def _agreement(episode: Episode, record: Calibration, threshold: float) -> str:
    differed = 1 - record.above(threshold)[:, 2].mean()
    return (
        f"Recall differs from {', '.join(episode.pool)} on {differed:.0%} of the tasks that it is sure of. "
        "Without feedback that is agreement, not accuracy."
    )
