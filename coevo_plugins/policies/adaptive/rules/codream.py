"""CoDream on a budget: a model edits the rulebook from a batch of tasks, less often where it keeps failing."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from coevo_plugins import (
    Attempt,
    Briefing,
    Change,
    Context,
    Episode,
    Insight,
    ModelError,
    Origin,
    Plugin,
    Task,
    UpdateInsight,
    hookimpl,
)
from coevo_plugins.policies.adaptive.beliefs import last_fall
from coevo_plugins.policies.adaptive.rules import book, edits, exam, study, worked
from coevo_plugins.policies.adaptive.rules.comments import Comments
from coevo_plugins.policies.adaptive.rules.replay import Replay, described, vetted
from coevo_plugins.policies.adaptive.rules.trials import BATCH, batch_of, running
from coevo_plugins.policies.adaptive.rules.tuning import Tuning
from coevo_plugins.policies.common.outcomes import at_fault, scoring_calls
from coevo_plugins.policies.common.wording import Wording

_YOUNG = 10  # rated tasks
_SAME_FALL = 20  # episodes by which the estimate of where one fall began may wander
_FROM_TYPE = "from_type"
_REJECTED_KEPT, _FAILING = 8, 3


class CoDream(Plugin):
    """The edits are kept only if they gain on other past tasks. They then go on trial together."""

    name = "codream"
    threshold: float = Field(default=0.6, ge=0, le=1)
    cluster: int = Field(default=3, ge=1)
    """Failures to wait for. It doubles with each edit for the type that came to nothing."""
    batch: int = Field(default=18, ge=1)
    """The most tasks that the writer is shown, failures and successes together."""
    similarity: float = 0.4
    """A failure of another type joins the cluster if it is this similar."""
    reserve: int = Field(default=8, ge=0)
    """Runs that the budget must have room for afterwards, to test the lesson by replay."""
    at_once: int = Field(default=2, ge=1)
    """None is written for a type that has this many on trial."""

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight | Change]:
        # In a pool, the weak agent may never be chosen again, so the strong one's success is an occasion too.
        contrast = len({profile.agent for profile in ctx.leads}) > 1 and self._succeeded(episode)
        if not ctx.has_model or not (contrast or self._failed(ctx, episode)):
            return []
        z, memo = episode.task.type, self._memo(ctx, episode.task.type)
        wanted = self._wanted(ctx, z, memo["tries"])
        if len(running(ctx, book.named_type(episode.task))) >= self.at_once or self._too_few(
            ctx, episode, memo, wanted
        ):
            return []
        if contrast and self._failures(ctx, episode, memo) < wanted:
            return []
        faulty = at_fault(episode)
        replayable = all(ctx.can_replay(episode, lead) for lead in ctx.leads)
        testable = replayable or any(ctx.can_rehearse(episode, one) for one in faulty)
        test_calls = episode.runs[0].usage.calls if replayable else 1
        test_calls += await scoring_calls(ctx) if testable and episode.learning.calls else 0
        if not await ctx.can_afford(1 + testable * (self.reserve * test_calls + worked.CALLS * _works(ctx, faulty))):
            if self._failures(ctx, episode, memo) >= wanted and not ctx.state.get("short"):  # said once
                ctx.state.set("short", True, shared=True)
                ctx.note("a lesson has to wait until the budget has room to write and test it. Raise extra_calls")
            return []
        past = [one for one in await ctx.episodes(limit=max(100, 8 * wanted)) if one.number >= memo["fell"]]
        failed = [one for one in (episode, *(one for one in past if one.id != episode.id)) if self._failed(ctx, one)]
        failed = [one for one in failed if one.number > memo["after"] or one is episode]
        if not (first := next((one for one in failed if one.task.type == z), None)):
            return []
        failures = [
            first,
            *await self._alike(
                ctx, first, [one for one in failed if one is not first and _blamed(one) == _blamed(first)]
            ),
        ]
        if len(failures) < wanted or (testable and sum(one.task.type == z for one in past) < self.cluster + 3):
            return []
        successes = [one for one in past if self._succeeded(one) and (one.task.type == z or episode.task.discovered)]
        lesson = study.prepare(ctx, failures, successes, self.batch, self.cluster)
        if not lesson.pupils or (contrast and not lesson.teacher):
            return []
        ctx.state.set(f"type/{z}", memo | {"after": max(episode.number, memo["after"]), "tries": memo["tries"] + 1})
        changes = await self._edit(ctx, episode, lesson, past)
        _warn_if_failing(ctx, failed=not changes)
        return changes

    async def _edit(
        self, ctx: Context, episode: Episode, lesson: study.Study, past: Sequence[Episode]
    ) -> list[Insight | Change]:
        holders = [name for one in lesson.pupils for name in (one.profile, one.agent)]
        rules, by = book.rules_for(ctx, holders, episode.task), study.writer(ctx, lesson)
        key = f"rejected/{book.named_type(episode.task) or ''}"
        rejected: list[dict[str, Any]] = ctx.state.get(key, [])
        prompt = study.prompt(ctx, lesson, rules, [one["text"] for one in rejected])
        if (proposed := await ctx.ask_json(prompt, edits.Edits, by=by)) is None:
            return []
        draft = edits.drafted(proposed, rules, lesson.tasks, episode)
        tried = {book.wording_of(one["text"]) for one in rejected}
        draft = _without(draft, [one for one in draft.added if self._objection(ctx, one, lesson, draft, tried)])
        if not draft.added and (not draft.removed and draft.rules == rules):
            ctx.note("the writer proposed no usable edit")
            return []
        examples, finding = await _test(ctx, episode, lesson, draft, rules, past)
        sources = tuple(one.id for one in lesson.tasks)
        if not (finding.helps if finding else draft.added):
            for one in draft.added:
                ctx.reject(one, described(finding))
            ctx.state.set(
                key, [*rejected, *({"text": one.text, "from": list(sources)} for one in draft.added)][-_REJECTED_KEPT:]
            )
            return []
        read = [*(one.id for one in rules), *(id for one in rejected for id in one["from"])]
        read += lesson.teacher.insights if lesson.teacher else ()
        origin = Origin(
            profile=lesson.teacher and lesson.teacher.profile, episodes=sources, read=tuple(dict.fromkeys(read))
        )
        return _applied(draft, examples, origin, finding, episode.task)

    def _objection(self, ctx: Context, rule: Insight, lesson: study.Study, draft: edits.Draft, tried: set[str]) -> bool:
        """Vetting would throw it out anyway, and it must not be tested with those that stay."""
        wording = book.plugin_of(ctx, Wording)
        reason = wording and wording.objection(rule.text, lesson.tasks)
        if not reason and all(book.wording_of(one.text) in tried for one in draft.added) and not lesson.teacher:
            reason = "it has been tried before, and didn't help"
        if reason:
            ctx.reject(rule, reason)
        return bool(reason)

    def _memo(self, ctx: Context, z: str | None) -> dict[str, int]:
        """When the pool's scores fall, the rules may have changed, so earlier tries and tasks no longer count."""
        memo: dict[str, int] = ctx.state.get(f"type/{z}", {"after": 0, "tries": 0, "fell": 0})
        if (fell := last_fall(ctx, z)) > memo["fell"] + _SAME_FALL:
            return {"after": fell - 1, "tries": 0, "fell": fell}
        return memo

    def _wanted(self, ctx: Context, z: str | None, tries: int) -> int:
        """Lessons that came to nothing on other types count half: a model that can't write them fails everywhere."""
        batches = {batch_of(one): one for one in ctx.insights(kind="lesson", plugin=self.name)}.values()
        kept = Counter(one.data.get(_FROM_TYPE, one.type) for one in batches)
        types = [key.removeprefix("type/") for key in ctx.state.keys() if key.startswith("type/")]  # noqa: SIM118
        elsewhere = [ctx.state.get(f"type/{other}")["tries"] - kept[other] for other in types if other != z]
        return int(self.cluster * 2 ** (max(0, tries - kept[z]) + max(0, sum(elsewhere)) // max(2, len(elsewhere))))

    def _too_few(self, ctx: Context, episode: Episode, memo: dict[str, int], wanted: int) -> bool:
        """A young type may find its cluster among the others."""
        rated = sum(len(ctx.skill(profile, episode.task.type).recent) for profile in ctx.profiles)
        return episode.score is not None and rated > _YOUNG and self._failures(ctx, episode, memo) < wanted

    def _failures(self, ctx: Context, episode: Episode, memo: dict[str, int]) -> int:
        """Since the type's last lesson. They are counted from the skills, which spares reading episodes."""
        bar = 1 if episode.blame or isinstance(episode.expected, dict) else self.threshold
        credits = [credit for profile in ctx.profiles for credit in ctx.skill(profile, episode.task.type).recent]
        return len({number for number, score in credits if number > memo["after"] and score < bar})

    def _failed(self, ctx: Context, episode: Episode) -> bool:
        """Feedback without a score is a correction, so something was amiss. A comment is already its own rule."""
        if (comments := book.plugin_of(ctx, Comments)) and episode.comment and not comments.why_no_rule(episode):
            return False
        if any(id not in a.insights for a in episode.attempts for id in a.trials):
            return False  # the lesson that was left out may be the cure
        return not self._succeeded(episode)

    def _succeeded(self, episode: Episode) -> bool:
        """One wrong field among several is a failure, however good the mean is."""
        if episode.score is None or (episode.score < 1 and (episode.blame or isinstance(episode.expected, dict))):
            return False
        return min(episode.score, *episode.credits.values(), 1) >= self.threshold

    async def _alike(self, ctx: Context, episode: Episode, others: list[Episode]) -> list[Episode]:
        if not others:
            return []
        vectors = await ctx.embed([one.task.query for one in (episode, *others)])
        near = sorted(zip(vectors[1:] @ vectors[0], others, strict=True), key=lambda pair: -pair[0])
        return [one for cosine, one in near if one.task.type == episode.task.type or cosine >= self.similarity]


def _blamed(episode: Episode) -> tuple[str, ...]:
    return episode.blame.seats if episode.blame else ()


def _works(ctx: Context, seats: Sequence[Attempt]) -> bool:
    """Whether an edit is tested with worked examples. A small model ignores even a right rule without them."""
    tuning = book.plugin_of(ctx, Tuning)
    able = len(seats) == 1 and seats[0].agent in ctx.seats and ctx.seats[seats[0].agent].hides_checks
    return able and tuning is not None and tuning.worked_examples


def _without(draft: edits.Draft, dropped: Sequence[Insight]) -> edits.Draft:
    rules, added = ([one for one in own if one not in dropped] for own in (draft.rules, draft.added))
    return edits.Draft(rules, added, draft.removed)


async def _test(
    ctx: Context,
    episode: Episode,
    lesson: study.Study,
    draft: edits.Draft,
    rules: Sequence[Insight],
    past: Sequence[Episode],
) -> tuple[list[Insight], exam.Finding | None]:
    """Worked examples for the edited rulebook, and how it does on tasks that the writer didn't see."""
    if (replay := book.plugin_of(ctx, Replay)) is None:
        return [], None
    type, pupil = book.named_type(episode.task), lesson.pupils[0]
    teachable = worked.teachable(draft.rules)
    solved = await worked.cases(ctx, pupil, teachable, past) if _works(ctx, lesson.pupils) else []
    seen = {*(one.id for one in lesson.tasks), *(id for example, _ in solved for id in example.origin.episodes)}
    questions = replay.questions(ctx, lesson.pupils, await exam.past_tasks(ctx, type, seen))
    # Their test must be able to show a gain, since they take the place of retrieved examples.
    worth_it = any(one.served != 1 for one in questions) and await ctx.can_afford(worked.CALLS + replay.tasks)
    examples = await worked.write(ctx, pupil, teachable, solved, type, study.writer(ctx, lesson)) if worth_it else []

    def edited(briefing: Briefing) -> Briefing:
        rest = [one for one in briefing.lessons if one.id not in {rule.id for rule in rules}]
        return briefing.model_copy(update={"lessons": [*draft.rules, *rest], "examples": examples or briefing.examples})

    try:
        finding = await exam.sit(ctx, questions, replay.tasks, edited)
    except ModelError:
        if not examples:
            raise
        examples = []  # a client or a parser may refuse the very form of a worked example
        finding = await exam.sit(ctx, questions, replay.tasks, edited)
    return examples if finding else [], finding


def _applied(
    draft: edits.Draft, examples: Sequence[Insight], origin: Origin, finding: exam.Finding | None, task: Task
) -> list[Insight | Change]:
    """An edit that couldn't be tested only adds, since a live trial can judge nothing else."""
    own = [one for one in draft.rules if one.scope == task.scope]
    old = [one for one in own if one not in draft.added]
    order = own if finding else [*book.in_order(old), *draft.added]
    places, reason = {one.id: at for at, one in enumerate(order, 1)}, described(finding)
    shared = {BATCH: draft.added[0].text, _FROM_TYPE: task.type} if draft.added else {}
    added = [
        one.model_copy(update={"origin": origin, "position": places[one.id], "data": one.data | shared})
        for one in draft.added
    ]
    return [
        *(vetted(one, finding) for one in (*added, *examples)),
        *(
            UpdateInsight(insight=one.id, position=places[one.id], reason=reason)
            for one in old
            if one.position != places[one.id]
        ),
        *(UpdateInsight(insight=one.id, status="retired", reason=reason) for one in draft.removed if finding),
    ]


def _warn_if_failing(ctx: Context, *, failed: bool) -> None:
    streak = ctx.state.get("failing", 0) + 1 if failed else 0
    ctx.state.set("failing", streak, shared=True)
    message = (
        f"The last {streak} edits that a model wrote for the rules were all rejected. Working out rules takes a strong "
        "model: pass one as model=, or as --writer to coevo run."
    )
    ctx.warn("writer", message if streak >= _FAILING else None)
