"""CoDream: after a failure or a disagreement, the team writes lessons together.

Each member reflects on its answer, and one contrasts the failures with the successes. Each then proposes a strategy,
all vote on the strategies, and those that remain are written up as lessons.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field

from coevo_plugins import Context, Episode, Insight, Origin, Plugin, Profile, Task, hookimpl, own_score
from coevo_plugins.policies.common.outcomes import answers, disagreed
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.papers.evochamber.cases import member_case

_MOST = 2  # lessons from one task


class _Verdict(BaseModel):
    keep: list[int]


class _Lesson(BaseModel):
    text: str
    level: Literal["task", "subdomain", "cross-domain"] = "subdomain"


class _Lessons(BaseModel):
    insights: list[_Lesson]


class CoDream(Plugin):
    name = "codream"
    threshold: float = Field(default=0.6, ge=0, le=1)
    """A score below this is a failure."""

    def triggered(self, episode: Episode) -> bool:
        return (episode.score is not None and episode.score < self.threshold) or disagreed(episode)

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        team = {member.profile: profile for member in episode.team if (profile := ctx.profile(member.profile))}
        if not team or not self.triggered(episode):
            return []
        failed, succeeded = await self._reflect(ctx, episode, team)
        # A member that succeeded writes the lessons, if there is one.
        teacher = team[next(iter(succeeded or team))]
        # Each step sees the feedback itself, since a summary of it loses its conditions.
        case = member_case(ctx, episode, teacher.id, episode.answer)
        contrast = (failed or succeeded) and await self._contrast(ctx, case, teacher, failed, succeeded)
        strategies = await self._imagine(ctx, case, team.values(), contrast) if contrast else []
        survivors = await self._debate(ctx, case, list(team.values()), strategies) if strategies else []
        if not survivors:
            ctx.note("no strategy survived the debate" if strategies else "the team proposed no strategy")
            return []
        return await self._crystallize(ctx, episode, teacher, survivors)

    @hookimpl
    def coevo_rank_insights(self, task: Task, insights: list[Insight]) -> list[Insight]:
        return [insight for insight in insights if insight.data.get("only_for", task.text) == task.text]

    async def _reflect(
        self, ctx: Context, episode: Episode, team: dict[str, Profile]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Each member's diagnosis of its own answer, by profile id: those that failed, and those that succeeded."""
        own = answers(episode)
        failed: dict[str, str] = {}
        succeeded: dict[str, str] = {}
        for id, profile in team.items():
            answer = own.get(id, episode.answer)
            system = (await ctx.brief(profile, episode.task)).system()
            score = await own_score(ctx, episode, answer)
            passed = (score or 0) >= self.threshold
            outcome = "has no score" if score is None else "succeeded" if passed else "failed"
            prompt = ctx.prompt("evochamber_reflect", case=member_case(ctx, episode, id, answer), outcome=outcome)
            if said := await ctx.ask(prompt, system=system, by=profile):
                (succeeded if passed else failed)[id] = said
        return failed, succeeded

    async def _contrast(
        self, ctx: Context, case: str, teacher: Profile, failed: dict[str, str], succeeded: dict[str, str]
    ) -> str:
        sides = {"failed": _numbered(failed.values()), "succeeded": _numbered(succeeded.values())}
        return await ctx.ask(ctx.prompt("evochamber_contrast", case=case, **sides), by=teacher)

    async def _imagine(self, ctx: Context, case: str, team: Iterable[Profile], contrast: str) -> list[str]:
        prompt = ctx.prompt("evochamber_imagine", case=case, contrast=quote(contrast))
        ideas = [await ctx.ask(prompt, system=profile.persona, by=profile) for profile in team]
        return [idea for idea in dict.fromkeys(ideas) if idea]

    async def _debate(self, ctx: Context, case: str, team: list[Profile], strategies: list[str]) -> list[str]:
        """The strategies that at least half of the members who voted chose to keep."""
        prompt = ctx.prompt("evochamber_debate", case=case, strategies=_numbered(strategies))
        verdicts = [
            v for member in team if (v := await ctx.ask_json(prompt, _Verdict, system=member.persona, by=member))
        ]
        votes = Counter(number for verdict in verdicts for number in set(verdict.keep))
        return [idea for number, idea in enumerate(strategies, 1) if votes[number] >= max(1, len(verdicts) / 2)]

    async def _crystallize(
        self, ctx: Context, episode: Episode, teacher: Profile, strategies: list[str]
    ) -> list[Insight]:
        task, most = episode.task, min(_MOST, len(strategies))  # given room, a model pads
        prompt = ctx.prompt(
            "evochamber_crystallize", type=quote(task.type), strategies=_numbered(strategies), count=most
        )
        wrote = await ctx.ask_json(prompt, _Lessons, by=teacher)
        return [
            Insight(
                text=lesson.text.strip(),
                type=None if lesson.level == "cross-domain" else task.type,
                origin=Origin(profile=teacher.id),
                data={"level": lesson.level, **({"only_for": task.text} if lesson.level == "task" else {})},
            )
            for lesson in (wrote.insights[:most] if wrote else [])
        ]


def _numbered(texts: Iterable[str]) -> str:
    return (
        "\n".join(f"{number}. {quote(text, 600)}" for number, text in enumerate(dict.fromkeys(texts), 1)) or "(nobody)"
    )
