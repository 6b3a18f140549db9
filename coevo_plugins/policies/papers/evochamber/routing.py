"""Gives each CoDream lesson to every profile whose skill on the task's type is below the pool's median."""

from statistics import median

from coevo_plugins import Context, Episode, Insight, hookimpl
from coevo_plugins.policies.papers.evochamber.skill import SkillReader
from coevo_plugins.policies.papers.evochamber.verification import WEAKEST


class Routing(SkillReader):
    name = "routing"

    @hookimpl
    def coevo_route_insight(self, ctx: Context, episode: Episode, insight: Insight) -> list[str] | None:
        if insight.origin.plugin != "codream":
            return None
        q = {profile.id: self.q(ctx.skill(profile, episode.task.type)) for profile in ctx.profiles}
        middle = median(q.values())
        weak = [id for id, value in q.items() if value < middle]
        # If ties leave nobody below the median, give it to the member that it is tested on.
        return [*insight.holders, *(weak or [str(insight.data.get(WEAKEST, episode.team[0].profile))])]
