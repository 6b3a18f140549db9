"""Whoever chooses the next speaker learns who should take which task: from `speaker=`, or from outcomes alone."""

from collections.abc import Sequence
from math import exp
from typing import NamedTuple

from pydantic import Field

from coevo_plugins import (
    AddInsight,
    Attempt,
    Blame,
    Briefing,
    Context,
    DataKey,
    Episode,
    Evidence,
    Insight,
    ModelError,
    Plugin,
    Profile,
    Task,
    hookimpl,
    shorten,
)
from coevo_plugins.policies.common import nearby
from coevo_plugins.policies.common.inputs import same_input
from coevo_plugins.policies.common.outcomes import PASS

_SIGNATURE = "route"
_NAMED, _WENT_WELL = "the feedback named this speaker", "it went well with this speaker"
_TASK_CHARS = 200
_NEAREST = 8
_CLOSE = 0.15  # in cosine similarity above `Speakers.similarity`, for evidence to be worth advice
_WIDTH = 0.1  # in cosine similarity; a task that is this much further off weighs 1/e as much
_CLEAR = 2.0  # times the weight of the runner-up


class _Past(NamedTuple):
    routes: list[Insight]
    """The most similar first."""
    advised: list[str]
    """The seats that the outcomes speak for. None if they say too little."""


class Speakers(Plugin):
    """It makes no model call, and only advises: the choice stays with the team's own selector or handoffs.

    With thumbs alone, a member that failed on a close request is left out of the advice until another has been tried.
    """

    name = "speakers"
    similarity: float = Field(default=0.35, ge=0, le=1)
    """The least cosine similarity between a task and a past one, for that one's route to be shown."""
    routes: int = Field(default=3, ge=0)
    """The most past routes to show."""

    @hookimpl
    async def coevo_brief(self, ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing | None:
        if not (ctx.seats[profile.agent].selects or ctx.state.get(f"chooses#{profile.agent}")):
            return None
        routes, advised = await self._past(ctx, task)
        if advised == [profile.agent]:
            return None
        advised = [name for name in advised if name != profile.agent]
        routes = [one for one in routes if not advised or one.output in advised][: self.routes]
        return briefing.model_copy(update={"routes": routes[::-1], "speakers": advised})

    @hookimpl
    async def coevo_assign_blame(self, ctx: Context, episode: Episode) -> Blame | None:
        choosers, workers = _choosers(episode), episode.workers
        speaker = episode.feedback.speaker if episode.feedback else None
        failed = episode.score is not None and episode.score < PASS
        if not choosers or not workers:
            return None
        if speaker and speaker not in workers:
            return Blame(seats=(choosers[-1].agent,), reason=f"the task should have gone to {speaker}")
        if not failed or len(workers) > 1:
            return None
        advised = [speaker] if speaker else (await self._past(ctx, episode.task)).advised
        if advised == workers:
            return Blame(seats=tuple(workers), reason="the task went to the right member")
        # A comment goes to the seat that is blamed, so a guess must not keep it from the member.
        if len(advised) == 1 and not episode.comment:
            return Blame(seats=(choosers[-1].agent,), reason=f"tasks like it have gone well with {advised[0]}")
        return None

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> Sequence[Insight | AddInsight]:
        choosers, task = _choosers(episode), episode.task
        for one in choosers:
            if not ctx.state.get(key := f"chooses#{one.agent}"):
                ctx.state.set(key, True, shared=True)
        speaker = episode.feedback.speaker if episode.feedback else None
        routed = choosers or (speaker and any(seat.selects for seat in ctx.seats.values()))
        if not routed or not (speaker or episode.score is not None) or not task.topic.strip() or not episode.workers:
            return []
        if not speaker and (episode.score or 0) < PASS:
            return nearby.note_of(episode, dict.fromkeys(episode.workers, 0.0)) if len(episode.workers) == 1 else []
        if episode.from_customer and task.scope is None and not episode.named_by_staff:
            return []
        taker = speaker or min(episode.workers, key=lambda seat: _tasks_of(ctx, seat))
        near = await ctx.search(task.topic, kind="example", holders=list(ctx.seats), signature=_SIGNATURE)
        same = [one for one, _ in near if one.is_route and one.scope == task.scope and same_input(one.text, task.topic)]
        if not speaker and any(one.evidence.vetting == _NAMED for one in same):
            return []
        # The member holds it, so that it outlasts any change of selector.
        route = Insight(
            kind="example",
            text=task.topic,
            type=task.type,
            signature=_SIGNATURE,
            input=shorten(task.topic, _TASK_CHARS),
            output=taker,
            holders=(taker,),
            replaces=tuple(one.id for one in same),
            data={DataKey.ROUTE: True},
            evidence=Evidence(vetting=_NAMED if speaker else _WENT_WELL),
        )
        return [route]

    async def _past(self, ctx: Context, task: Task) -> _Past:
        members = [name for name, seat in ctx.seats.items() if not seat.selects]
        try:
            found = await ctx.search(task.topic, limit=_NEAREST, kind="example", holders=members, signature=_SIGNATURE)
        except ModelError:  # the rest of the briefing may need no embedder
            return _Past([], [])
        routes = [one.model_copy(update={"similarity": near}) for one, near in found if near >= self.similarity]
        routes = [one for one in routes if one.is_route and one.output in members]
        failures = [one for one in await nearby.results(ctx, task, members) if one.score < PASS]
        failures = [one for one in failures if one.cosine >= self.similarity]
        return _Past(routes, _advised(routes, failures, members, self.similarity + _CLOSE))


def _advised(
    routes: Sequence[Insight], failures: Sequence[nearby.Result], members: list[str], close: float
) -> list[str]:
    """One member that clearly did best on the nearest tasks, or else those that have not failed on them."""
    nearest = max([*(one.similarity or 0 for one in routes), *(one.cosine for one in failures)], default=0)
    if nearest < close:
        return []
    weights = dict.fromkeys(members, 0.0)
    for route in routes:
        # A person's word on the route says more than a success, and a failure may be the answer's fault alone.
        weight = 4 if route.evidence.vetting == _NAMED else 2
        weights[str(route.output)] += weight * exp(((route.similarity or 0) - nearest) / _WIDTH)
    for failure in failures:
        weights[failure.agent] -= exp((failure.cosine - nearest) / _WIDTH)
    first, *others = sorted(members, key=lambda name: -weights[name])
    near_enough = any(one.output == first and (one.similarity or 0) >= close for one in routes)
    if near_enough and weights[first] > max([0, *(_CLEAR * weights[name] for name in others)]):
        return [first]
    left = [name for name in (first, *others) if weights[name] > -exp(-1)]
    return left if len(left) < len(members) else []


def _choosers(episode: Episode) -> list[Attempt]:
    """Those who chose, or else one who could have handed the task on and kept it."""
    attempts = episode.runs[episode.chosen].attempts
    chose = [one for one in attempts if one.chose]
    return chose or [one for one in attempts[:1] if any(tool.handoff for tool in one.tools_offered)]


def _tasks_of(ctx: Context, seat: str) -> int:
    """A planner or a reviewer that works on every task says nothing of the route."""
    return sum(skill.count for one in ctx.profiles if one.agent == seat for skill in ctx.skills(one).values())
