"""Gives each CoDream lesson to every profile whose skill on the task's type is below the pool's median.

The member that it is tested on gets it too.
"""

from statistics import median

from coevo_plugins import Context, Episode, Insight, hookimpl
from coevo_plugins.policies.papers.evochamber.codream import WEAKEST
from coevo_plugins.policies.papers.evochamber.skill import SkillReader, peers


class Routing(SkillReader):
    name = "routing"

    @hookimpl
    def coevo_route_insight(self, ctx: Context, episode: Episode, insight: Insight) -> list[str] | None:
        if insight.origin.plugin != "codream":
            return None
        tested = str(insight.data.get(WEAKEST, episode.team[0].profile))
        agent = next((one.agent for one in episode.team if one.profile == tested), episode.team[0].agent)
        q = {profile.id: self.q(ctx.skill(profile, episode.task.type)) for profile in peers(ctx, agent)}
        middle = median(q.values())
        return list(dict.fromkeys([*insight.holders, *(id for id in q if q[id] < middle or id == tested)]))
