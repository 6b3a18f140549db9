"""Who gets a new rule: those who do the job that it is about, and of a model's rule, only those who need it."""

from statistics import median

from coevo_plugins import Context, Episode, Insight, Plugin, Profile, UpdateInsight, hookimpl, uses_tools
from coevo_plugins.policies.common.beliefs import estimates
from coevo_plugins.policies.common.outcomes import at_fault
from coevo_plugins.policies.rules.book import whole_pool

_PASS = 0.6  # a score below this is a failure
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
        failed = {id for one in sources for id, credit in one.credits.items() if credit < _PASS}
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
        for rule in ctx.insights(kind="lesson", holders=whole_pool(ctx)):
            lacking = [one for one in tried if not rule.held_by(one) and _applies(ctx, rule, one)]
            failed = tuple(one.id for one in lacking if tried[one] < _PASS)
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
