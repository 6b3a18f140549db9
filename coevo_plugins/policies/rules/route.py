"""Where a new rule goes: to which seats, and in place of which older rules and examples."""

from statistics import median

from coevo_plugins import Context, Episode, Insight, Plugin, Profile, UpdateInsight, hookimpl, uses_tools
from coevo_plugins.policies.common.beliefs import estimates
from coevo_plugins.policies.common.outcomes import PASS, at_fault
from coevo_plugins.policies.rules import book

ALREADY_GIVEN = "a person has already given a rule like it"
_ALIKE = 0.85  # the cosine similarity at which two rules are taken to be about the same case
_LIKE_EXAMPLES, _EXAMPLES_READ = 0.5, 50
_MARGIN = 0.15  # a profile above the median is still weak if it is this far below the best


class Routing(Plugin):
    """Strong to weak: a model's rule goes to those who failed or are weak, and later to any that fails on its type."""

    name = "routing"

    @hookimpl
    async def coevo_route_insight(self, ctx: Context, episode: Episode, insight: Insight) -> list[str] | None:
        if insight.kind not in ("lesson", "comment") or insight.holders:
            return None
        if insight.kind == "comment" or insight.author == "staff":
            return same_job(ctx, episode)
        others = set(insight.origin.episodes) - {episode.id}
        sources = [episode, *(one for one in (await ctx.episodes(limit=100) if others else ()) if one.id in others)]
        failed = {id for one in sources for id, credit in one.credits.items() if credit < PASS}
        latest = next((one for one in sources if not failed.isdisjoint(one.credits)), episode)
        seats = same_job(ctx, latest)
        peers = [profile for profile in ctx.profiles if profile.agent in seats]
        if latest.blame or not peers:
            return [profile.id for profile in peers] or None
        skills = estimates(ctx, peers, episode.task.type)
        bar = max(median(skills.values()), max(skills.values()) - _MARGIN)
        failed |= {member.profile for member in episode.team if member.profile not in episode.credits}
        needy = [id for id, skill in skills.items() if skill <= bar or id in failed]
        return [id for id in needy if id != insight.origin.profile] or needy

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> list[UpdateInsight]:
        if len(ctx.profiles) == 1:
            return []
        tried = {profile: credit for id, credit in episode.credits.items() if (profile := ctx.profile(id))}
        changes = []
        # Only this pool's own: another pool on the same store may do quite different work under the same type.
        for rule in ctx.insights(kind="lesson", holders=ctx.profiles):
            lacking = [one for one in tried if not rule.held_by(one) and _applies(ctx, rule, one)]
            failed = tuple(one.id for one in lacking if tried[one] < PASS)
            if failed and rule.type in (None, episode.task.type) and rule.status == "proven":
                reason = "it is proven on a type where they failed"
                changes.append(UpdateInsight(insight=rule.id, add_holders=failed, reason=reason))
        return changes


def same_job(ctx: Context, episode: Episode) -> list[str]:
    """The seats at fault, and those that could have stood in for them."""
    faulty = [one for one in at_fault(episode) if one.agent in ctx.seats]
    names = [one.agent for one in faulty]
    if not faulty or (episode.feedback and episode.feedback.seat and len(episode.runs[episode.chosen].attempts) > 1):
        return names or list(ctx.seats)
    leads = {profile.agent for profile in ctx.leads}
    pooled = len(leads) == len(ctx.seats)
    grouped = any(ctx.seats[name].places for name in names)
    # A seat can't follow a rule about tools that it doesn't have.
    needs_tools = not episode.task.tools and all(ctx.seats[one.agent].tools and uses_tools(one) for one in faulty)
    peers = [
        name
        for name, seat in ctx.seats.items()
        if (pooled or (grouped and seat.places)) and (seat.tools or not needs_tools)
    ]
    return list(dict.fromkeys([*names, *peers]))


def _applies(ctx: Context, lesson: Insight, profile: Profile) -> bool:
    """A lesson for one seat of a team says nothing to a seat that does other work."""
    seat, holders = ctx.seats[profile.agent], [ctx.seats[p.agent] for p in ctx.profiles if lesson.held_by(p)]
    alike = [one for one in holders if one.signature == seat.signature or (one.places and seat.places)]
    return any(seat.tools or not one.tools for one in alike)


class Rivals(Plugin):
    """A model's rule is A/B tested against a similar old one, and is rejected if a person has already spoken.

    When staff replace a rule, the examples that followed it are retired.
    """

    name = "rivals"

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, insight: Insight) -> Insight | str | None:
        return await against_older(ctx, insight) if insight.kind == "lesson" and insight.author != "staff" else None

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[UpdateInsight]:
        if not book.rules_given(episode):
            return []
        changes = []
        for new in book.rules_for(ctx, ctx.profiles, episode.task):
            olds = [old for id in new.replaces if (old := ctx.insight(id)) and old.kind == "lesson"]
            if new.author == "staff" and episode.id in new.origin.episodes:
                outdated = await _examples_of(ctx, episode, new, [old for old in olds if old.text != new.text])
                if ids := tuple(one.id for one in outdated if not one.protected):
                    changes.append(
                        UpdateInsight(insight=new.id, replaces=ids, reason="they follow the rule it replaced")
                    )
        return changes


async def against_older(ctx: Context, insight: Insight) -> Insight | str:
    """A model's rule, set to replace the similar ones of a model's. Or else the reason why it is needless."""
    holders = [one for one in ctx.profiles if not insight.holders or insight.held_by(one)]
    near = await ctx.search(insight.text, kind="lesson", holders=holders, types=[None, insight.type])
    near = [(old, cosine) for old, cosine in near if old.status != "trial" or old.id not in insight.replaces]
    if any(book.wording_of(old.text) == book.wording_of(insight.text) for old, _ in near):
        return "it is already known"
    olds = [old for old, cosine in near if cosine >= _ALIKE]
    if any(old.is_order for old in olds):
        return ALREADY_GIVEN
    rivals = (*insight.replaces, *(old.id for old in olds if old.scope == insight.scope))
    return insight.model_copy(update={"replaces": tuple(dict.fromkeys(rivals))})


async def _examples_of(ctx: Context, episode: Episode, new: Insight, reversed_: list[Insight]) -> list[Insight]:
    """The examples that would go on teaching a reversed rule: its own, and those like this task with the old answer."""
    if not reversed_:
        return []
    decided = {one.id for one in await ctx.episodes(limit=200) if book.deciding(reversed_, one)}
    near = await ctx.search(episode.task.topic, kind="example", holders=ctx.profiles, limit=_EXAMPLES_READ)
    near = [(one, cosine) for one, cosine in near if one.origin.number < new.origin.number]
    shown = {id for attempt in episode.attempts for id in attempt.insights}
    own = [one for one, _ in near if not decided.isdisjoint(one.origin.episodes)]
    old = {book.action_of(one.tool_calls, one.output) for one in own}
    old |= {book.action_of(one.tool_calls, one.answer) for one in episode.attempts if one.final or one.tool_calls}
    alike = [one for one, cosine in near if cosine >= _LIKE_EXAMPLES or one.id in shown]
    return [
        *own,
        *(one for one in alike if one not in own and book.action_of(one.tool_calls, one.output) in old - {None}),
    ]
