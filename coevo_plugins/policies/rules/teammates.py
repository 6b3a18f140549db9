"""CoDream among specialists: what one member has learned is tried for a teammate that meets the same tool or task."""

from coevo_plugins import (
    AddInsight,
    Attempt,
    Candidate,
    Context,
    DataKey,
    Episode,
    Insight,
    Origin,
    Plugin,
    hookimpl,
)
from coevo_plugins.policies.common.outcomes import PASS, at_fault
from coevo_plugins.policies.rules import book

_ALIKE = 0.5  # the cosine similarity at which a task is of the kind that a rule was learned from
_AT_ONCE = 4  # rules in one candidate
_READ = 100


class Teammates(Plugin):
    """It needs no writer. A rule that a person gave to one seat stays with that seat."""

    name = "teammates"

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Candidate]:
        if len({one.agent for one in ctx.leads}) == len(ctx.seats):
            return []  # in a pool, `routing` passes rules on
        failed = [one for one in at_fault(episode) if episode.credits.get(one.profile, 1) < PASS]
        pupils = [one for one in failed if one.agent in ctx.seats and not ctx.seats[one.agent].selects]
        return [found for one in pupils if (found := await _borrowed(ctx, episode, one))]


def tools_in(episode: Episode, attempt: Attempt) -> set[str]:
    """The tools that a seat called on a task, or should have. A handoff is no shared work."""
    calls = (*attempt.tool_calls, *(episode.expected_calls_of(attempt) or ()))
    return {call.name for call in calls} - {tool.name for tool in attempt.tools_offered if tool.handoff}


async def _borrowed(ctx: Context, episode: Episode, pupil: Attempt) -> Candidate | None:
    own = {one.text for one in book.rules_for(ctx, [pupil.profile, pupil.agent], episode.task)}
    workers = [one for one in ctx.profiles if one.agent != pupil.agent and not ctx.seats[one.agent].selects]
    tried = ctx.state.get(key := f"tried#{pupil.agent}", [])
    theirs = {
        one.text: one
        for one in book.rules_for(ctx, workers, episode.task)
        if one.author == "plugin" and one.status == "proven" and one.text not in own
        if book.digest([one]) not in tried
    }
    rules = [one for one in theirs.values() if await _bears_on(ctx, one, episode, pupil)][:_AT_ONCE]
    if not rules:
        return None
    ctx.state.set(key, [*tried, *(book.digest([one]) for one in rules)])
    changes = tuple(AddInsight(insight=_copy(ctx, one, pupil), reason="a teammate's rule") for one in rules)
    teachers = ", ".join(sorted({one.agent for one in workers if any(rule.held_by(one) for rule in rules)}))
    reason = f"what {teachers} learned, for {pupil.agent}"
    return Candidate(changes=changes, seats=(pupil.agent,), type=book.named_type(episode.task), reason=reason)


async def _bears_on(ctx: Context, rule: Insight, episode: Episode, pupil: Attempt) -> bool:
    if tools := set(rule.ids(DataKey.TOOLS)):
        return not tools.isdisjoint(tools_in(episode, pupil))
    if len(episode.workers) > 1:
        return False  # stages of one task do different work on it
    if rule.named_type is not None:
        return True
    sources = [one.task.topic for one in await ctx.episodes(limit=_READ) if one.id in rule.origin.episodes]
    vectors = await ctx.embed([episode.task.topic, rule.text, *sources])
    return bool((vectors[1:] @ vectors[0]).max() >= _ALIKE)


def _copy(ctx: Context, rule: Insight, pupil: Attempt) -> Insight:
    teacher = next(one.id for one in ctx.profiles if rule.held_by(one))
    origin = Origin(profile=teacher, episodes=rule.origin.episodes, read=(rule.id,))
    data = {name: value for name, value in rule.data.items() if name == DataKey.TOOLS}
    return Insight(text=rule.text, type=rule.type, holders=(pupil.agent,), origin=origin, data=data)
