"""CoDream: where a failure stands beside a success or a correction, the team writes lessons together.

Each member reflects on its answer, and one contrasts the failures with the successes. Each then proposes a strategy,
all vote on the strategies, and those that remain are written up as lessons.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from coevo_plugins import Context, Episode, Insight, Origin, Plugin, Profile, Task, hookimpl
from coevo_plugins.policies.common.outcomes import disagreed
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.papers.evochamber.cases import Try, can_retry, is_corrected, is_due, member_case, tries
from coevo_plugins.policies.rules import book

WEAKEST = "weakest"
"""A key of a lesson's `data`: the id of the member that it is tested on."""
TEST_CALLS = 6  # about what a lesson's verification takes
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

    always: bool = False
    """Run after every failure or disagreement, as the paper does, even with nothing to contrast."""

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        tried = await tries(ctx, episode) if episode.score is not None else []
        failed = [one for one in tried if (one.score or 0) < self.threshold]
        succeeded = [one for one in tried if one not in failed]
        weakest = min(failed or tried, key=lambda one: one.score or 0, default=None)
        if weakest is None or not (failed or (self.always and disagreed(episode))):
            return []
        # Members with the same agent and persona would write the same words.
        team = list({(one.profile.agent, one.profile.persona): one.profile for one in tried}.values())
        if not self.always:
            # A member that mended its own answer is left to `experience`.
            contrast = is_corrected(episode) or any(one.profile != weakest.profile for one in succeeded)
            calls = len(tried) + 2 * len(team) + 2 + TEST_CALLS
            if not (contrast and can_retry(ctx, episode, weakest) and await ctx.can_afford(calls) and is_due(ctx)):
                return []
        teacher = (succeeded or failed)[0].profile
        # Each step sees the feedback itself, since a summary of it loses its conditions.
        case = member_case(ctx, episode, weakest)
        sides = {
            "failed": _numbered(await self._reflect(ctx, episode, failed, "failed")),
            "succeeded": _numbered(await self._reflect(ctx, episode, succeeded, "succeeded")),
        }
        found = await ctx.ask(ctx.prompt("evochamber_contrast", case=case, **sides), by=teacher)
        strategies = await self._imagine(ctx, case, team, found) if found else []
        survivors = await self._debate(ctx, case, team, strategies) if strategies else []
        if not survivors:
            ctx.note("no strategy survived the debate" if strategies else "the team proposed no strategy")
            return []
        lessons = await self._crystallize(ctx, episode, teacher, survivors)
        # With the task that it decides, `tuning` can give a lesson a worked example, if its holder ignores it.
        facts = {WEAKEST: weakest.profile.id, book.DECIDED: episode.id}
        return [one.model_copy(update={"data": one.data | facts}) for one in lessons]

    @hookimpl
    def coevo_rank_insights(self, task: Task, insights: list[Insight]) -> list[Insight]:
        return [insight for insight in insights if insight.data.get("only_for", task.text) == task.text]

    async def _reflect(self, ctx: Context, episode: Episode, tried: Sequence[Try], outcome: str) -> list[str]:
        """A diagnosis of each different answer, by a member that gave it."""
        said = []
        for one in {one.run.key or str(one.run.answer): one for one in reversed(tried)}.values():
            system = (await ctx.brief(one.profile, episode.task)).system()
            prompt = ctx.prompt("evochamber_reflect", case=member_case(ctx, episode, one), outcome=outcome)
            said.append(await ctx.ask(prompt, system=system, by=one.profile))
        return list(filter(None, said))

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
