"""Testing a lesson on other past tasks, with and without it. A retry of its own task would prove little."""

from collections.abc import Sequence
from functools import partial

from pydantic import Field

from coevo_plugins import Attempt, Briefing, Context, Episode, Evidence, Insight, Plugin, hookimpl
from coevo_plugins.policies.common.outcomes import at_fault
from coevo_plugins.policies.rules import book, exam, world_model

CLEAR_GAIN = "clear_gain"
"""A key of a lesson's `data`: true if it fixed several past tasks more than it broke."""


class Replay(Plugin):
    """A cheap first screen: so few tasks can't prove a lesson, but they do stop one that the agent ignores."""

    name = "replay"
    tasks: int = Field(default=6, ge=1)
    """The most past tasks that a change is tested on. Those that can't be replayed are rehearsed."""
    world_model: bool = False
    """Whether, in a rehearsal, a model makes up the result of a tool call that the recording lacks."""

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, episode: Episode, insight: Insight) -> str | Insight | None:
        # A comment may change the rules, and then past answers are no test of it. CoDream tests its edits together.
        if insight.kind != "lesson" or insight.author == "staff" or CLEAR_GAIN in insight.data:
            return None

        def taught(briefing: Briefing) -> Briefing:
            others = [one for one in briefing.lessons if one.id not in insight.rivals]
            return briefing.model_copy(update={"lessons": [*others, insight]})

        past = await exam.past_tasks(ctx, book.named_type(episode.task), insight.origin.episodes)
        finding = await exam.sit(ctx, self.questions(ctx, at_fault(episode), past), self.tasks, taught)
        return described(finding) if finding and not finding.helps else vetted(insight, finding)

    def questions(self, ctx: Context, seats: Sequence[Attempt], past: Sequence[Episode]) -> list[exam.Question]:
        seats = [one for one in seats if one.agent in ctx.seats]
        return exam.questions(ctx, seats, past, partial(world_model.simulate, ctx) if self.world_model else None)


def described(finding: exam.Finding | None) -> str:
    if finding is None:
        return "not tested by replay"
    return f"{finding}, with {world_model.SIMULATED}" if finding.simulated else str(finding)


def vetted(insight: Insight, finding: exam.Finding | None) -> Insight:
    """With what its test found. If that rests on made-up tool results, it counts as a judge's."""
    judged = {"judge": world_model.SIMULATED} if finding and finding.simulated else {}
    clear = {CLEAR_GAIN: bool(finding and finding.clear and not judged)} if insight.kind == "lesson" else {}
    changed = {"origin": insight.origin.model_copy(update=judged), "data": insight.data | clear}
    return insight.model_copy(update=changed | {"evidence": Evidence(vetting=described(finding))})
