"""Strong to weak: a lesson goes to all but the strongest on its type, and later to any profile that fails there."""

from statistics import median

from coevo_plugins import Context, Episode, Insight, Plugin, Profile, UpdateInsight, hookimpl
from coevo_plugins.policies.adaptive.beliefs import estimates


class Routing(Plugin):
    name = "routing"
    threshold: float = 0.6
    margin: float = 0.15
    """A profile above the median is still weak if it is this far below the best."""

    @hookimpl
    def coevo_route_insight(self, ctx: Context, episode: Episode, insight: Insight) -> list[str] | None:
        if insight.kind != "lesson" or insight.holders:
            return None
        if episode.blame:
            return [profile.id for profile in ctx.profiles if profile.agent in episode.blame.seats]
        skills = estimates(ctx, ctx.profiles, episode.task.type)
        bar = max(median(skills.values()), max(skills.values()) - self.margin)
        failed = {member.profile for member in episode.team if episode.credits.get(member.profile, 0) < self.threshold}
        return [id for id, skill in skills.items() if skill <= bar or id in failed]

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> list[UpdateInsight]:
        failed = [p for id, credit in episode.credits.items() if credit < self.threshold and (p := ctx.profile(id))]
        if not failed or len(ctx.profiles) == 1:
            return []
        # Only this pool's own: another pool on the same store may do quite different work under the same type.
        lessons = ctx.insights(kind="lesson", holders=[profile.id for profile in ctx.profiles])
        return [
            UpdateInsight(insight=one.id, add_holders=lacking, reason="it is proven on a type where they failed")
            for one in lessons
            if (one.status, one.type) == ("proven", episode.task.type)
            and (
                lacking := tuple(
                    profile.id for profile in failed if not one.held_by(profile) and _applies(ctx, one, profile)
                )
            )
        ]


def _applies(ctx: Context, lesson: Insight, profile: Profile) -> bool:
    """A lesson for one seat of a team says nothing to a seat that does other work."""
    seat, holders = ctx.seats[profile.agent], [ctx.seats[p.agent] for p in ctx.profiles if lesson.held_by(p)]
    return any(one.signature == seat.signature or (one.places and seat.places) for one in holders)
