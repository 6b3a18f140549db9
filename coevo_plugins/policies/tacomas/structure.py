"""TacoMAS as a structure: when it takes a task, who staffs its nodes, and which graph it starts from."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import Field, JsonValue, field_validator

from coevo_plugins import Context, DataKey, Episode, Plugin, Profile, Run, Structure, Task, hookimpl
from coevo_plugins.policies.common.pools import oldest
from coevo_plugins.policies.tacomas.graph import Graph
from coevo_plugins.policies.tacomas.rounds import Rounds

_ROLE_CHARS = 300


class TacoMAS(Plugin):
    """The defaults suit it as an addition to another policy. Its own policy gives it every task, unstaffed."""

    name = DataKey.TACOMAS
    below: float | None = Field(default=0.5, ge=0, le=1)
    """It takes a task if no profile's mean on the type reaches this, and the budget has room. None takes them all."""
    after: int = Field(default=10, ge=1)
    """Rated tasks of a type before it counts as hard."""
    staffed: bool = True
    """The best profiles on the type fill the paper's roles, in place of a node for each agent."""
    remember: bool = False
    """Start from the graph that last worked for the type."""
    checker: Callable[[Task, JsonValue], Any] | None = None
    """Your own judge of an answer, such as tests or a schema: `(task, answer)` gives a bool, or a score from 0 to 1."""
    max_calls: int = Field(default=60, ge=1)
    rounds: int = Field(default=10, ge=1)
    threshold: float = Field(default=0.9, ge=0, le=1)
    blind_rounds: int = Field(default=2, ge=1)
    """It stops after this many rounds in a row whose answer the judge couldn't score."""
    fast_loop: bool = True
    slow_loop: bool = True
    slow_every: int = Field(default=2, ge=1)
    node_changes: int = Field(default=2, ge=0)
    edge_changes: int = Field(default=8, ge=0)
    min_nodes: int = Field(default=2, ge=2)
    max_nodes: int = Field(default=20, ge=5)
    worked: float = Field(default=0.8, ge=0, le=1)

    @field_validator("checker")
    @classmethod
    def _takes_two(cls, checker: Callable[..., Any] | None) -> Callable[..., Any] | None:
        try:
            if checker is not None:
                inspect.signature(checker).bind("task", "answer")
        except TypeError:
            raise ValueError("it must take (task, answer)") from None
        return checker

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
            ctx.note(f"a hard type went without TacoMAS: it needs room for {self.max_calls} calls. Raise extra_calls")
        return None

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        best = next((one for one in episode.data.get(self.name, []) if one.get("run") == episode.chosen), None)
        if not self.remember or best is None:
            return
        key = _key(ctx, episode.task)
        if (episode.score or 0) >= self.worked:
            graph = Graph.model_validate(best["graph"]).forgetful()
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
        if self.staffed:
            return Graph.of_roles(sorted(able, key=lambda profile: -(ctx.skill(profile, task.type).mean or 0)))
        firsts = {profile.agent: profile for profile in oldest(able)}
        agents = [firsts[name] for name in ctx.seats if name in firsts]
        roles = [(one, " ".join(ctx.seats[one.agent].description.split())[:_ROLE_CHARS]) for one in agents]
        # Agents that aren't told apart, such as bare models, have no roles of their own.
        if len({role for _, role in roles}) > 1:
            if len(roles) > self.max_nodes:
                ctx.note(f"only the last {self.max_nodes} of {len(roles)} agents are nodes. Raise max_nodes")
            return Graph.of_agents([(one, role or one.agent) for one, role in roles[-self.max_nodes :]])
        return Graph.of_roles(agents)


def _key(ctx: Context, task: Task) -> str:
    return "#".join((*sorted(ctx.seats), task.type or ""))
