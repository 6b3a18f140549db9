"""The `solvita` policy (arXiv 2605.15301).

For each agent, a small weighted graph learns which insights to show. Past tasks link to "analyses", and analyses link
to insights. Here an analysis is a cluster of similar tasks, found by embedding with no model call.
"""

from math import exp, log
from typing import Any

from pydantic import Field

from coevo_plugins import AddInsight, Briefing, Context, Episode, Insight, Plugin, Profile, Task, hookimpl, own_score

_SHARPNESS = 10.0  # of the softmax over path scores
_SAME_TASK = 0.95
_EDGES_KEPT = 100
_REAL_FIRST = 0.2  # what a judge's insight loses in similarity, as in plain retrieval
# The weight of plain similarity, which ranks until something is learned.
_TRUST = {"lesson": 3.0, "comment": 100.0, "example": 100.0}
_ALIKE = 0.6  # the similarity at which a solved task joins a past task's analysis
_SOLVED = 0.8  # the score at which a task joins the graph
_MAX_NODES = 2000  # in one agent's graph


class Solvita(Plugin):
    """Learns from scores how to rank each agent's insights. It is experimental.

    As in the paper's code, an insight scores the sum, over the four nearest past tasks, of their similarity times the
    path's two weights, and is sampled from a softmax. Its own cosine similarity is added, so an untrained graph shows
    nearly what plain retrieval would.
    """

    name = "solvita"
    neighbours: int = Field(default=4, ge=1)
    """How many similar past tasks are used to rank the insights."""
    rate: float = Field(default=0.01, gt=0)
    """The learning rate."""
    places: int = Field(default=3, ge=1)
    """How many insights of each kind the agent is shown."""
    replays: float = Field(default=0.1, ge=0, le=1)
    """The share of rated tasks that are answered again without insights, as a baseline.

    The others use a running mean.
    """

    @hookimpl
    async def coevo_rank_insights(
        self, ctx: Context, task: Task, profile: Profile, insights: list[Insight]
    ) -> list[Insight]:
        paths = await self._paths(ctx, task, profile.agent)
        scores: dict[str, float] = {}
        for node, analysis, cosine in paths:
            for id, weight in ctx.state.get(_edges(profile.agent, analysis), {}).items():
                scores[id] = scores.get(id, 0.0) + cosine * ctx.state.get(_link(profile.agent, node), 1.0) * weight
        nominated = {one.id for one in insights}
        further = (ctx.insight(id) for id, score in scores.items() if score > 0 and id not in nominated)
        insights = insights + [one for one in further if one and _fits(ctx, one, task, profile)]
        ranked = [one for one in insights if one.kind not in _TRUST or one.is_order]
        gradient = dict[str, float]()
        for kind, trust in _TRUST.items():
            own = [one for one in insights if one.kind == kind and one not in ranked]
            logits = {one.id: trust * _nearness(one) + _SHARPNESS * scores.get(one.id, 0.0) for one in own}
            # Adding Gumbel noise and sorting draws from the softmax without replacement.
            drawn = {id: logit - log(-log(ctx.rng.random() or 0.5)) for id, logit in logits.items()}
            order = sorted(own, key=lambda one: -drawn[one.id])
            ranked += order[: self.places] if kind == "lesson" else order
            if len(order) > (1 if kind == "comment" else self.places):  # there may be room for only the first comment
                gradient |= _gradient(logits, [one.id for one in order[: self.places]])
        if paths and gradient:
            ctx.record(profile=profile.id, paths=[list(path) for path in paths], gradient=dict(gradient))
        return ranked

    @hookimpl
    async def coevo_periodic(self, ctx: Context, episode: Episode) -> list[AddInsight]:
        if episode.judge and episode.purpose == "live":
            return []  # a judge's score may be discarded later, and a weight update can't be undone
        if episode.from_customer and episode.task.scope is None:
            return []  # every scope starts from the weights that have no scope
        records: list[dict[str, Any]] = episode.data.get(self.name, [])
        for record in records:
            if record["profile"] in episode.credits and (profile := ctx.profile(record["profile"])):
                without = await self._baseline(ctx, episode, profile, record["paths"][0][1], record["profile"])
                self._reinforce(ctx, profile.agent, record, episode.credits[record["profile"]] - without)
        solvers = dict.fromkeys(m.agent for m in episode.team if episode.credits.get(m.profile, 0) >= _SOLVED)
        return [change for agent in solvers if (change := await self._node(ctx, episode, agent))]

    async def _paths(self, ctx: Context, task: Task, agent: str) -> list[tuple[int, int, float]]:
        """The most similar past tasks, as (task, analysis, cosine). Tasks and analyses are identified by episode
        number.
        """
        near = await ctx.search(task.query, limit=self.neighbours, kind="note", holders=[agent], plugin=self.name)
        return [(node.origin.number, int(str(node.data["analysis"])), cosine) for node, cosine in near if cosine > 0]

    async def _baseline(self, ctx: Context, episode: Episode, profile: Profile, analysis: int, credited: str) -> float:
        """The baseline score without insights: from a replay if one is made, and otherwise a running mean."""
        usual: float = ctx.state.get(key := f"usual#{profile.agent}#{analysis}", 0.5)
        ctx.state.set(key, usual + 0.1 * (episode.credits[credited] - usual))
        replayable = episode.expected is not None and profile in ctx.leads and ctx.can_replay(episode, profile)
        if replayable and ctx.rng.random() < self.replays and await ctx.can_afford(episode.runs[0].usage.calls):
            run = await ctx.replay(episode, profile, lambda briefing: Briefing(persona=briefing.persona))
            if (score := await own_score(ctx, episode, run.answer)) is not None:
                return score
        return usual

    def _reinforce(self, ctx: Context, agent: str, record: dict[str, Any], reward: float) -> None:
        for node, analysis, cosine in record["paths"]:
            link, edges = ctx.state.get(_link(agent, node), 1.0), ctx.state.get(_edges(agent, analysis), {})
            step = self.rate * reward * _SHARPNESS * cosine / len(record["paths"])
            pull = sum(slope * edges.get(id, 0.0) for id, slope in record["gradient"].items())
            for id, slope in record["gradient"].items():
                edges[id] = round(edges.get(id, 0.0) + step * link * slope, 5)
            strongest = sorted(edges.items(), key=lambda edge: -abs(edge[1]))[:_EDGES_KEPT]
            ctx.state.set(_edges(agent, analysis), dict(strongest))
            ctx.state.set(_link(agent, node), round(min(2.0, max(0.0, link + step * pull)), 5))

    async def _node(self, ctx: Context, episode: Episode, agent: str) -> AddInsight | None:
        _, analysis, cosine = next(iter(await self._paths(ctx, episode.task, agent)), (0, 0, 0.0))
        if cosine >= _SAME_TASK or ctx.state.get(f"nodes#{agent}", 0) >= _MAX_NODES or not episode.task.text.strip():
            return None
        ctx.state.add(f"nodes#{agent}")
        data = {"analysis": analysis if cosine >= _ALIKE else episode.number}
        node = Insight(kind="note", text=episode.task.query, holders=(agent,), data=dict(data))
        return AddInsight(insight=node, reason="a solved task joins the network")


def _link(agent: str, node: int) -> str:
    return f"link#{agent}#{node}"


def _edges(agent: str, analysis: int) -> str:
    return f"edges#{agent}#{analysis}"


def _nearness(insight: Insight) -> float:
    return (insight.similarity or 0.0) - _REAL_FIRST * bool(insight.origin.judge)


def _fits(ctx: Context, insight: Insight, task: Task, profile: Profile) -> bool:
    """Never a comment that wasn't nominated: it is about its own task, and would only fill the room on others."""
    suits = insight.kind != "comment" and insight.signature in (None, ctx.seats[profile.agent].signature)
    return (
        insight.in_use and insight.held_by(profile) and suits and (task.discovered or insight.type in (None, task.type))
    )


def _gradient(logits: dict[str, float], picks: list[str]) -> dict[str, float]:
    """The gradient, with respect to each logit, of the log-probability of sampling `picks` in this order."""
    slopes, left = dict.fromkeys(logits, 0.0), dict(logits)
    for pick in picks:
        top = max(left.values())
        odds = {id: exp(logit - top) for id, logit in left.items()}
        for id, own in odds.items():
            slopes[id] += (id == pick) - own / sum(odds.values())
        del left[pick]
    return {id: round(slope, 4) for id, slope in slopes.items() if abs(slope) >= 1e-3}
