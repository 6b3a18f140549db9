"""The `tacomas` plugin: which tasks it handles, which profiles fill the nodes, and which graph it starts from."""

from collections.abc import Sequence

from coevo_plugins import Context, DataKey, Episode, Profile, Run, Structure, Task, hookimpl
from coevo_plugins.policies.common.pools import oldest
from coevo_plugins.policies.papers.tacomas.graph import ROLES, Graph
from coevo_plugins.policies.papers.tacomas.rounds import Rounds
from coevo_plugins.policies.papers.tacomas.settings import Settings

_ROLE_CHARS = 300
_WORKED = 0.8  # the score at which a graph is remembered


class TacoMAS(Settings):
    """Solves a task with a graph of agents that is revised between rounds. It has helped only in simulation.

    The defaults suit adding it to another policy, for hard tasks only. The `tacomas` policy sets `below=None` and
    `staffed=False`, so it handles every task.
    """

    name = DataKey.TACOMAS

    @hookimpl
    def coevo_register_structures(self) -> dict[str, Structure]:
        return {self.name: self.solve}

    @hookimpl
    async def coevo_choose_structure(self, ctx: Context, task: Task) -> str | None:
        if self.below is None:
            return self.name
        skills = [ctx.skill(profile, task.type) for profile in ctx.leads]
        hard = sum(s.count for s in skills) >= self.after and all((s.mean or 0) < self.below for s in skills)
        if hard and await ctx.can_afford(self.max_calls):
            return self.name
        if hard and not ctx.state.get(key := f"told#{task.type}"):
            ctx.state.set(key, True)
            ctx.note(
                f"TacoMAS skipped a hard task: the budget has no room for {self.max_calls} calls. Raise extra_calls"
            )
        return None

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        best = next((one for one in episode.data.get(self.name, []) if one.get("run") == episode.chosen), None)
        if not self.remember or best is None:
            return
        key = _key(ctx, episode.task)
        if (episode.score or 0) >= _WORKED:
            graph = Graph.model_validate(best["graph"]).without_memory()
            ctx.state.set(key, {"episode": episode.number, "graph": graph.model_dump(mode="json")})
        elif ctx.state.get(key, {}).get("episode") == episode.number:  # the feedback was revised
            ctx.state.set(key, None)

    async def solve(self, ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
        return await Rounds(self, ctx, task, self._start(ctx, task)).play()

    def _start(self, ctx: Context, task: Task) -> Graph:
        able = [profile for profile in ctx.leads if ctx.repeatable(profile)]
        if self.remember and (kept := ctx.state.get(_key(ctx, task))):
            graph = Graph.model_validate(kept["graph"])
            if all(ctx.profile(node.profile) in able for node in graph.nodes.values()):
                return graph
        standard = {name: ctx.prompt(f"tacomas_{name}") for name in ROLES}
        if self.staffed:
            return Graph.of_roles(
                sorted(able, key=lambda profile: -(ctx.skill(profile, task.type).mean or 0)), standard
            )
        firsts = {profile.agent: profile for profile in oldest(able)}
        agents = [firsts[name] for name in ctx.seats if name in firsts]
        roles = [(one, " ".join(ctx.seats[one.agent].description.split())[:_ROLE_CHARS]) for one in agents]
        # Agents with identical descriptions, such as bare models, get the paper's roles instead.
        if len({role for _, role in roles}) > 1:
            if len(roles) > self.max_nodes:
                ctx.note(f"only the last {self.max_nodes} of {len(roles)} agents are nodes. Raise max_nodes")
            return Graph.of_agents([(one, role or one.agent) for one, role in roles[-self.max_nodes :]])
        return Graph.of_roles(agents, standard)


def _key(ctx: Context, task: Task) -> str:
    return "#".join((*sorted(ctx.seats), task.type or ""))
