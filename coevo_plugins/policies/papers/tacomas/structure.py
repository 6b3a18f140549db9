"""The `tacomas` plugin: which tasks it handles, which profiles fill the nodes, and which graph it starts from."""

from collections.abc import Sequence

from coevo_plugins import CONTROL, Context, DataKey, Episode, Profile, Run, Structure, Task, hookimpl
from coevo_plugins.policies.common.outcomes import APPROACHES
from coevo_plugins.policies.common.pools import oldest
from coevo_plugins.policies.papers.tacomas.graph import ROLES, Graph
from coevo_plugins.policies.papers.tacomas.rounds import Rounds
from coevo_plugins.policies.papers.tacomas.settings import Settings

_ROLE_CHARS = 300
_WORKED = 0.8  # the score at which a graph is remembered


class TacoMAS(Settings):
    """Solves a task with a graph of agents that is revised between rounds.

    The defaults suit adding it to another policy, for hard tasks only. The `tacomas` policy sets `below=None` and
    `staffed=False`, so it handles every task.
    """

    name = DataKey.TACOMAS

    @hookimpl
    def coevo_register_structures(self) -> dict[str, Structure]:
        return {self.name: self.solve}

    @hookimpl
    def coevo_select_team(self, ctx: Context, candidates: list[Profile]) -> list[Profile] | None:
        """The sink leads: the last agent where each is a node, and else the first."""
        agents = _in_order(ctx, candidates)
        return None if self.below is not None or self.staffed else [agents[-1 if _roles(ctx, agents) else 0]]

    @hookimpl
    async def coevo_choose_structure(self, ctx: Context, task: Task, team: list[Profile]) -> str | None:
        if ctx.variant == CONTROL:
            return None
        if self.below is None:
            return self.name
        skills = [ctx.skill(profile, task.type) for profile in _able(ctx, team[0])]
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
        if not self.remember or best is None or not Graph.model_validate(best["graph"]).edges:
            return
        key = _key(ctx, episode.task)
        if (episode.score or 0) >= _WORKED:
            graph = Graph.model_validate(best["graph"]).without_memory()
            ctx.state.set(key, {"episode": episode.number, "graph": graph.model_dump(mode="json")})
        elif ctx.state.get(key, {}).get("episode") == episode.number:  # the feedback was revised
            ctx.state.set(key, None)

    async def solve(self, ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
        graph = self._start(ctx, task, team[0])
        # The user's own agents each have a part to play. With no verifier, nothing shows that the sink can do without.
        needed = not ctx.has_verifier and graph.sink in ctx.seats and graph.sink not in ROLES
        return await Rounds(self, ctx, task, graph, sink_first=not (needed or self.as_published)).play()

    def _start(self, ctx: Context, task: Task, lead: Profile) -> Graph:
        able = _able(ctx, lead)
        if self.remember and (kept := ctx.state.get(_key(ctx, task))):
            graph = Graph.model_validate(kept["graph"])
            if all(ctx.profile(node.profile) in able for node in graph.nodes.values()):
                return graph
        # An agent that runs only once can still be a node. Later rounds read what it said in its first.
        agents = _in_order(ctx, ctx.leads if ctx.repeatable(lead) else able)
        agents.sort(key=lambda one: one.agent == lead.agent)
        if not self.staffed and (roles := _roles(ctx, agents)):
            if len(roles) > self.max_nodes:
                ctx.note(f"only the last {self.max_nodes} of {len(roles)} agents are nodes. Raise max_nodes")
            return Graph.of_agents(roles[-self.max_nodes :])
        searches = self.as_published or task.tools or any(ctx.seats[one.agent].tools for one in able)
        # With a verifier, a call is better spent on an answer that can be checked than on a plan.
        plans = self.as_published or not (ctx.has_verifier and ctx.repeatable(lead))
        wanted = [name for name in ROLES if {"searcher": searches, "planner": plans}.get(name, True)]
        standard = {name: ctx.prompt(f"tacomas_{name}") for name in wanted}
        approaches = dict(zip(("calculator", "reflector"), map(ctx.prompt, APPROACHES), strict=True))
        ranked = sorted(able, key=lambda profile: -(ctx.skill(profile, task.type).mean or 0))
        return Graph.of_roles(ranked if self.staffed else _in_order(ctx, able), standard, approaches)


def _able(ctx: Context, lead: Profile) -> list[Profile]:
    return [one for one in ctx.profiles if (one in ctx.leads or one.agent == lead.agent) and ctx.can_team_up(lead, one)]


def _in_order(ctx: Context, profiles: Sequence[Profile]) -> list[Profile]:
    """One for each agent, in the order in which the user gave them."""
    return sorted(oldest(profiles), key=lambda one: list(ctx.seats).index(one.agent))


def _roles(ctx: Context, agents: Sequence[Profile]) -> list[tuple[Profile, str]]:
    """Each agent with its description. None of them if those are all the same, as for bare models."""
    roles = [(one, " ".join(ctx.seats[one.agent].description.split())[:_ROLE_CHARS]) for one in agents]
    return [(one, role or one.agent) for one, role in roles] if len({role for _, role in roles}) > 1 else []


def _key(ctx: Context, task: Task) -> str:
    return "#".join((*sorted(ctx.seats), task.type or ""))
