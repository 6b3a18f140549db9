"""Helps a seat that keeps failing despite its rules: with a better order for them, and with worked examples."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from pydantic import BaseModel, Field

from coevo_plugins import (
    Attempt,
    Briefing,
    Change,
    Context,
    DataKey,
    Episode,
    Insight,
    Plugin,
    Profile,
    Task,
    UpdateInsight,
    hookimpl,
)
from coevo_plugins.policies.common.rehearsing import Rehearsed
from coevo_plugins.policies.examples.examples import same_input
from coevo_plugins.policies.examples.retrieval import Retrieval
from coevo_plugins.policies.rules import book, drafts, exam, worked
from coevo_plugins.policies.rules.order import propose
from coevo_plugins.policies.rules.replay import Replay

_WINDOW, _PROBATION = 20, 12  # rated tasks
_WORSE = 0.2
_CLASHES = 2
_SPARE_RUNS = 2  # for asking again without the change, where it seems to have fixed a task


class _Memo(BaseModel):
    """What has been tried for one seat's rules."""

    rules: list[str] = []
    since: int = 0
    """The number of the episode at the last try."""
    tries: int = 0
    """Since the last that helped."""
    written: str = ""
    """The id of one of the latest worked examples, which may still wait for approval."""
    before: float | None = None
    """The mean score before a new set of worked examples, while that is on probation."""


class Tuning(Plugin):
    """Every change is first rehearsed on past tasks. Worked examples then stand in for the retrieved ones."""

    name = "tuning"
    worked_examples: bool = True
    """Whether to write worked examples. With them, the model writes one more line, which the caller never sees."""
    reorder: bool = True
    """Whether to try the rules in another order. The operator's own keep their places."""
    failures: int = Field(default=3, ge=1)
    """Failures to wait for before a try. It doubles with each try that comes to nothing."""
    good_enough: float = Field(default=0.85, ge=0, le=1)
    """Nothing is tried while the seat's recent mean score is above this."""

    @hookimpl
    def coevo_brief(self, ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing | None:
        if not self.worked_examples or not briefing.lessons or not ctx.seats[profile.agent].hides_checks:
            return None
        if not (examples := briefing.worked_examples_among(_sets(ctx, profile.agent, task))):
            return None
        # Bare examples after them would teach it to skip the check. A correction of this very task is worth that.
        same = [one for one in briefing.examples if same_input(one.text, task.topic)]
        return briefing.model_copy(update={"examples": [*examples, *same[-1:]]})

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight | Change]:
        changes: list[Insight | Change] = []
        seats = {
            one.agent: one for one in episode.attempts if one.agent in ctx.seats and one.profile in episode.credits
        }
        private = episode.from_customer and episode.task.scope is None  # no example may rest on it
        for seat in seats.values() if episode.rated and not private else ():
            changes += [*_outdated(ctx, seat.agent, episode.task), *await self._tune(ctx, episode, seat)]
        return changes

    async def _tune(self, ctx: Context, episode: Episode, seat: Attempt) -> list[Insight | Change]:
        task, key = episode.task, f"{seat.agent}/{book.named_type(episode.task) or ''}"
        if not (rules := worked.teachable(book.rules_for(ctx, [seat.profile, seat.agent], task))):
            return []
        memo = _Memo.model_validate(ctx.state.get(key, {}))
        if (latest := ctx.insight(memo.written)) and latest.status == "pending":
            return []
        current = Briefing(lessons=rules).worked_examples_among(_sets(ctx, seat.agent, task))
        scores = _scores(ctx, seat, task, memo.since or min(rule.origin.number for rule in rules))
        if memo.before is not None and len(scores) >= _PROBATION:
            earlier, memo.before = memo.before, None
            ctx.state.set(key, memo.model_dump())
            if (recent := _recent(scores)) < earlier - _WORSE:
                return _taken_back(ctx, current, task, f"the score fell from {earlier:.2f} to {recent:.2f} with it")
        news = memo.rules != (ids := sorted(rule.id for rule in rules))
        memo.tries = 0 if news else memo.tries
        if not self._is_due(memo, scores, news=news, has_examples=bool(current)):
            return []
        if (found := await self._try(ctx, episode, seat, rules, current, memo)) is None:
            return []
        written = next((one.id for one in found if isinstance(one, Insight)), "")
        tries, before = 0 if found else memo.tries + 1, _recent(scores) if written else None
        ctx.state.set(
            key, _Memo(rules=ids, since=episode.number, tries=tries, written=written, before=before).model_dump()
        )
        return found

    def _is_due(self, memo: _Memo, scores: Sequence[float], *, news: bool, has_examples: bool) -> bool:
        """`news` says that the rules have changed since the last try."""
        failures = sum(score < 1 for score in scores)
        if news and has_examples:  # worked examples that skip a new rule teach the seat to skip it too
            return failures > 0
        on_probation = memo.before is not None and not news
        return not on_probation and failures >= self.failures * 2**memo.tries and _recent(scores) <= self.good_enough

    async def _try(
        self, ctx: Context, episode: Episode, seat: Attempt, rules: list[Insight], current: list[Insight], memo: _Memo
    ) -> list[Insight | Change] | None:
        """The changes that passed their test, if any. None where nothing can be tried yet."""
        task, replay = episode.task, book.plugin_of(ctx, Replay) or Replay()
        scope, type = task.scope, book.named_type(task)
        writes = self.worked_examples and ctx.seats[seat.agent].hides_checks
        orders = self.reorder and book.within_reach(rules, rules[::-1], scope) != rules
        cost = writes * worked.CALLS + orders + replay.tasks + _SPARE_RUNS
        if draft := drafts.waiting(ctx, seat, task, rules):
            cost = replay.tasks - len(draft.progress.results) + 1
        if not (writes or orders) or not ctx.has_model or not await ctx.can_afford(cost):
            return None
        drafts.discard(ctx, seat, task)
        past = await ctx.episodes(type=type, limit=200, real=True)
        if draft:
            if not await worked.are_still_right(ctx, seat, draft.examples, past):
                return None
            questions = await drafts.fair_questions(ctx, replay, seat, type, rules, current, draft.examples)
            return await drafts.put_to_test(ctx, task, seat, rules, current, draft, questions, replay.tasks)
        solved = await worked.cases(ctx, seat, rules, past, _CLASHES * bool(memo.since)) if writes else []
        questions = await drafts.fair_questions(ctx, replay, seat, type, rules, current, [case[0] for case in solved])
        if not (solved or orders) or sum(one.served != 1 for one in questions) < 2:
            return None
        if current and memo.tries % 2:  # retrieval may have overtaken them since
            return await _without_examples(ctx, scope, questions, replay.tasks, current)
        order = await propose(ctx, rules, solved, past if memo.since else (), scope) if orders else rules
        examples = await worked.write(ctx, seat, order, _in_turn(solved, order), type, None)
        if not examples and (order == rules or current):
            return []
        draft = drafts.Draft(scope=scope, order=[rule.id for rule in order], examples=examples)
        return await drafts.put_to_test(ctx, task, seat, rules, current, draft, questions, replay.tasks)


def _sets(ctx: Context, agent: str, task: Task) -> list[Insight]:
    own = ctx.insights(kind="example", holders=[agent], worked=True)
    return [one for one in own if (one.type, one.signature) == (book.named_type(task), ctx.seats[agent].signature)]


def _scores(ctx: Context, seat: Attempt, task: Task, after: int) -> list[float]:
    skills = [one for z, one in ctx.skills(seat.profile).items() if book.named_type(task) in (None, z)]
    return [score for number, score in sorted(pair for one in skills for pair in one.recent) if number > after]


def _recent(scores: Sequence[float]) -> float:
    return fmean(scores[-_WINDOW:] or [1])


def _in_turn(solved: Sequence[worked.Case], order: Sequence[Insight]) -> list[worked.Case]:
    """In the rules' order, so that each check is one question longer than the one before."""
    places = {rule.id: at for at, rule in enumerate(order)}
    return sorted(solved, key=lambda case: places[case[1].id] if case[1] else len(places))


async def _without_examples(
    ctx: Context, scope: str | None, questions: Sequence[exam.Question], count: int, current: Sequence[Insight]
) -> list[Insight | Change]:
    """Retires the worked examples if the nearest retrieved ones clearly do better."""
    places, own = (book.plugin_of(ctx, Retrieval) or Retrieval()).examples, current[0]

    async def with_retrieved(question: exam.Question, change: exam.Amend | None) -> Rehearsed:
        task, wanted = question.episode, 2 * places + len(current)
        near = await ctx.search(
            task.task.topic, limit=wanted, kind="example", holders=own.holders, signature=own.signature
        )
        bare = [one for one, _ in near if not one.check and task.id not in one.origin.episodes][:places][::-1]
        return await question.take(change and (lambda usual: usual.model_copy(update={"examples": bare})))

    retrieving = [one._replace(take=partial(with_retrieved, one)) for one in questions]
    finding = await exam.sit(ctx, retrieving, count, lambda usual: usual)
    gone = [one for one in current if finding and finding.clear and one.scope == scope and not one.protected]
    return [
        UpdateInsight(insight=one.id, status="retired", reason=f"retrieval now does better: {finding}") for one in gone
    ]


def _taken_back(ctx: Context, examples: Sequence[Insight], task: Task, reason: str) -> list[Insight | Change]:
    own = [one for one in examples if one.scope == task.scope and not one.protected]
    earlier = [old for one in own for id in one.replaces if (old := ctx.insight(id)) and old.status == "retired"]
    return [
        *(UpdateInsight(insight=one.id, status="retired", reason=reason) for one in own),
        *(
            UpdateInsight(insight=one.id, status="active", reason="the set that replaced it did worse")
            for one in earlier
        ),
    ]


def _outdated(ctx: Context, agent: str, task: Task) -> list[UpdateInsight]:
    """They are not shown once one of their rules has gone, and needn't be listed as in use."""

    def is_whole(example: Insight) -> bool:
        ids = example.data[DataKey.RULES]
        rules = [ctx.insight(str(id)) for id in ids] if isinstance(ids, list) else []
        return all(rule and (rule.in_use or rule.status == "pending") for rule in rules)

    own = [one for one in _sets(ctx, agent, task) if one.scope == task.scope and not one.protected]
    return [
        UpdateInsight(insight=one.id, status="retired", reason="one of its rules is gone")
        for one in own
        if not is_whole(one)
    ]
