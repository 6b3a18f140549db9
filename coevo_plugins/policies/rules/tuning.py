"""Helps a seat that keeps failing: its repeated comments become rules, in a better order and with worked examples."""

from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean

from pydantic import BaseModel

from coevo_plugins import (
    Attempt,
    Candidate,
    Change,
    Context,
    DataKey,
    Episode,
    Insight,
    Origin,
    Plugin,
    Task,
    UpdateInsight,
    hookimpl,
)
from coevo_plugins.policies.common.quoting import numbered
from coevo_plugins.policies.rules import book, worked

_FAILURES = 3  # before a try; it doubles with each try that comes to nothing
_GOOD_ENOUGH, _WINDOW = 0.9, 20  # a mean score, over so many rated tasks
_SCREEN_CALLS = 6  # for a few past tasks; live ones, which cost nothing, do the rest
_CLASHES = 2  # tasks that it failed despite their rules, which are added to a set
_SPARE = 4  # past tasks that are no example, to test on
_READ = 200


class _Memo(BaseModel):
    """The last try for one seat."""

    rules: str = ""
    """A hash of the rules that it was for."""
    since: int = 0
    """The number of its episode."""
    tries: int = 0
    """In a row, that have come to nothing."""
    order: list[str] = []
    """A hash of each rule, in the order that was tried."""


class _Order(BaseModel):
    order: list[int]


class Tuning(Plugin):
    """A small model ignores a bare rule and follows one that it has seen applied, so all three are one candidate.

    At first the writer says which rule overrides the others. After that, a rule moves above another where the agent
    followed the other and staff wanted this one. Each try that fails doubles the failures needed for the next.
    """

    name = "tuning"
    worked_examples: bool = True
    """Whether to write worked examples. With them, the model writes one more line, which the caller never sees."""
    reorder: bool = True
    """Whether to try the rules in another order. The operator's own keep their places."""

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Change]:
        changes: list[Change] = []
        seats = {
            one.agent: one for one in episode.attempts if one.agent in ctx.seats and one.profile in episode.credits
        }
        for seat in seats.values() if episode.rated and not episode.from_customer else ():
            changes += [*_outdated(ctx, seat.agent, episode.task), *await self._tune(ctx, episode, seat)]
        return changes

    async def _tune(self, ctx: Context, episode: Episode, seat: Attempt) -> list[Candidate]:
        task, key = episode.task, f"{seat.agent}/{book.named_type(episode.task) or ''}"
        known = book.rules_for(ctx, [seat.profile, seat.agent], task)
        old = [one for one in known if one.status != "trial"]
        if not (rules := worked.teachable([*_repeated_comments(ctx, seat, task, known), *old])):
            return []
        memo, wording = _Memo.model_validate(ctx.state.get(key, {})), book.digest(rules)
        own = [one for one in ctx.trials() if one.candidate.seats in ((seat.agent,), (seat.profile,))]
        own = [one for one in own if one.candidate.type == book.named_type(task)]
        latest = next((one for one in own if one.number == memo.since), None)
        running = [one for one in own if one.verdict.outcome == "continue"]
        tries = memo.tries if wording == memo.rules and (not latest or latest.verdict.outcome == "reject") else 0
        withheld = {draw.episode for one in own for draw in one.draws if not draw.shown}
        scores = _scores(ctx, seat, task, memo.since or min(one.origin.number for one in rules), withheld)
        failures = sum(score < 1 for score in scores)
        failing = failures >= _FAILURES * 2**tries and fmean(scores[-_WINDOW:]) < _GOOD_ENOUGH
        # Worked examples that skip a new rule teach the seat to skip it too.
        stale = failures and worked.stored(ctx, seat.agent, task)
        due = failing or (wording != memo.rules and (stale or any(one not in old for one in rules)))
        if not due or (tried := await self._try(ctx, episode, seat, old, rules, memo)) is None:
            return []
        changes, order = tried[0], [book.digest([one]) for one in tried[1]]
        ctx.state.set(key, _Memo(rules=wording, since=episode.number, tries=tries + 1, order=order).model_dump())
        if not changes:
            return []
        parts = {"lesson": "rules from repeated comments", "example": "worked examples", "": "an order for the rules"}
        what = " and ".join(dict.fromkeys(parts[one.kind if isinstance(one, Insight) else ""] for one in changes))
        # On a profile that lacks one of the rules, the test would show nothing.
        others = [one for one in ctx.profiles if one.agent == seat.agent]
        tested = seat.agent if all(rule.held_by(one) for rule in old for one in others) else seat.profile
        about = {"seats": (tested,), "type": book.named_type(task), "reason": f"{what}, for {seat.agent}"}
        return [Candidate.model_validate({"changes": changes, "supersedes": [one.id for one in running], **about})]

    async def _try(
        self, ctx: Context, episode: Episode, seat: Attempt, old: list[Insight], rules: list[Insight], last: _Memo
    ) -> tuple[list[Insight | UpdateInsight], list[Insight]] | None:
        """The changes to test, if any, and their order of the rules. None where nothing can be tried yet."""
        task = episode.task
        writes = self.worked_examples and ctx.seats[seat.agent].hides_checks and ctx.has_model
        orders = (
            self.reorder and ctx.has_model and sum(one.scope == task.scope and not one.protected for one in rules) > 1
        )
        calls = writes * worked.calls(ctx, seat.agent, rules, task) + (orders and not last.since)
        if (writes or orders) and not await ctx.can_afford(calls + _SCREEN_CALLS):
            return None
        if ctx.insights(holders=[seat.agent], plugin=self.name, pending=True):
            return None
        past = await ctx.episodes(type=book.named_type(task), limit=_READ, real=True)
        solved = await worked.cases(ctx, seat, rules, past, _CLASHES * bool(last.since))
        promoted = [one for one in rules if one not in old]
        if not ((writes and solved) or orders or promoted) or len(past) < len(solved) + _SPARE:
            return None
        order = book.placed(await _ordered(ctx, rules, solved, past, last) if orders else rules, task.scope)
        examples = await worked.write(ctx, seat, order, solved, task, None) if writes else []
        # Worked examples go with their order, so it can't change without them.
        moved = [one.id for one in order] != [one.id for one in rules] and not worked.stored(ctx, seat.agent, task)
        return [*book.changes_to(old, order), *examples] if examples or moved else [*promoted], order


def _repeated_comments(ctx: Context, seat: Attempt, task: Task, known: Sequence[Insight]) -> list[Insight]:
    """As rules, the comments that staff have given on several different tasks."""
    settled = {one.text for one in known if one.status != "trial"}
    return [
        Insight(
            text=words,
            type=book.named_type(task),
            scope=task.scope,
            holders=first.holders,
            replaces=tuple(one.id for one in known if one.text == words),
            origin=Origin(episodes=first.origin.episodes, number=first.origin.number),
            data={DataKey.COMMENTED: True},
        )
        for words, first in book.repeated_comments(ctx, [seat.profile, seat.agent], task).items()
        if words not in settled
    ]


async def _ordered(
    ctx: Context, rules: list[Insight], solved: Sequence[worked.Case], past: Sequence[Episode], last: _Memo
) -> list[Insight]:
    """At first, a model's opinion. After that, a rule moves up where the seat followed another in its place."""
    if not last.since:
        reply = await ctx.ask_json(ctx.prompt("rule_order", rules=numbered([rule.text for rule in rules])), _Order)
        return book.reordered(rules, reply.order if reply else ())
    places = {digest: at for at, digest in enumerate(last.order)}
    order = sorted(rules, key=lambda one: places.get(book.digest([one]), len(places)))  # new rules come last
    failed = [one for one in past if one.score != 1 and one.number > last.since]
    missed = [(one, rule) for one in failed if (rule := book.deciding(rules, one))]
    asks_for = {book.action_of(example.tool_calls, example.output): rule for example, rule in solved if rule}
    wins = Counter(
        (winner.id, loser.id)
        for episode, winner in missed
        for attempt in episode.attempts
        if (action := book.action_of(attempt.tool_calls, attempt.answer)) and (loser := asks_for.get(action))
        if loser is not winner
    )
    for (winner_id, loser_id), count in reversed(wins.most_common()):
        ids = [one.id for one in order]
        if count > wins[loser_id, winner_id] and ids.index(loser_id) < ids.index(winner_id):
            order.insert(ids.index(loser_id), order.pop(ids.index(winner_id)))
    return order


def _scores(ctx: Context, seat: Attempt, task: Task, after: int, left_out: Collection[int]) -> list[float]:
    skills = [one for z, one in ctx.skills(seat.profile).items() if book.named_type(task) in (None, z)]
    recent = sorted(pair for one in skills for pair in one.recent)
    return [score for number, score in recent if number > after and number not in left_out]


def _outdated(ctx: Context, agent: str, task: Task) -> list[UpdateInsight]:
    """They are not shown once one of their rules has gone, and needn't be listed as in use."""

    def is_whole(example: Insight) -> bool:
        rules = map(ctx.insight, example.ids(DataKey.RULES))
        return all(rule and (rule.in_use or rule.status == "pending") for rule in rules)

    own = [one for one in worked.stored(ctx, agent, task) if one.scope == task.scope and not one.protected]
    reason = "one of its rules is gone"
    return [UpdateInsight(insight=one.id, status="retired", reason=reason) for one in own if not is_whole(one)]
