"""Testing a rule for all scopes on tasks from many of them, so that none decides the outcome."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from coevo_plugins import Briefing, Context, Episode, Insight, in_force
from coevo_plugins.policies.common.outcomes import at_fault
from coevo_plugins.policies.common.rehearsing import Rehearsed
from coevo_plugins.policies.rules import book, exam
from coevo_plugins.policies.rules.replay import Replay

_EACH = 2  # tasks from one scope


def in_turn(episodes: Sequence[Episode]) -> list[Episode]:
    """Every scope's first, and then every scope's second."""
    seen, rounds = Counter[str | None](), []
    for episode in episodes:
        seen[episode.task.scope] += 1
        rounds.append(seen[episode.task.scope])
    return [one for wanted in range(1, _EACH + 1) for at, one in zip(rounds, episodes, strict=True) if at == wanted]


async def nearest(ctx: Context, to: Sequence[Episode], among: Sequence[Episode]) -> list[Episode]:
    """The tasks that a rule about these is likeliest to touch, whatever their scores."""
    if not among:
        return []
    vectors = await ctx.embed([one.task.topic for one in (*to, *among)])
    closeness = vectors[len(to) :] @ vectors[: len(to)].mean(axis=0)
    return in_turn([one for _, one in sorted(zip(closeness, among, strict=True), key=lambda pair: -pair[0])])


def questions(ctx: Context, episode: Episode, tasks: Sequence[Episode], most: int) -> list[exam.Question]:
    replay = book.plugin_of(ctx, Replay)
    return replay.questions(ctx, at_fault(episode), tasks)[:most] if replay else []


async def sit(
    ctx: Context, rule: Insight, rules: Sequence[Insight], asked: Sequence[exam.Question]
) -> exam.Finding | None:
    """How the rule does beside the shared ones."""
    asked = [one._replace(take=partial(_take, one, rules)) for one in asked]

    def taught(briefing: Briefing) -> Briefing:
        kept = [one for one in briefing.lessons if one.id not in rule.replaces]
        return briefing.model_copy(update={"lessons": in_force([*kept, rule])})

    return await exam.sit(ctx, asked, len(asked), taught, whole=True)


async def _take(question: exam.Question, rules: Sequence[Insight], amend: exam.Amend | None) -> Rehearsed:
    """With even the rules that an A/B test would withhold, or undoing one of those would seem to cost nothing."""

    def whole(briefing: Briefing) -> Briefing:
        seats = {one.agent for one in question.episode.attempts} | {one.profile for one in question.episode.attempts}
        held = {
            one.id: one for one in (*(rule for rule in rules if not seats.isdisjoint(rule.holders)), *briefing.lessons)
        }
        briefing = briefing.model_copy(update={"lessons": in_force(held.values())})
        return amend(briefing) if amend else briefing

    return await question.take(whole)
