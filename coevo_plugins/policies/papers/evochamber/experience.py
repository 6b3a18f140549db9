"""A member writes private lessons from its own work: one for the task's type, and perhaps one for any task."""

from collections import defaultdict

from pydantic import BaseModel

from coevo_plugins import Context, Episode, Insight, Origin, Plugin, hookimpl
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.papers.evochamber.cases import can_retry, is_due, member_case, tries
from coevo_plugins.policies.papers.evochamber.codream import TEST_CALLS, WEAKEST


class _Lessons(BaseModel):
    type_lesson: str | None
    general_lesson: str | None = None


class Experience(Plugin):
    """It is for a member that failed and then mended its own answer, and its lessons are tested as CoDream's are."""

    name = "experience"
    always: bool = False
    """Have every member write after every task, with no test, as the paper does."""

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        z, tried = episode.task.type, await tries(ctx, episode)
        writers = list({one.profile.id: one for one in reversed(tried)}.values())[::-1]
        if self.always and len({one.agent for one in ctx.leads}) == len(
            ctx.seats
        ):  # critics gave no answer of their own
            others = (ctx.profile(one.profile) for one in episode.team)
            own = [one.profile for one in writers]
            writers += [writers[0]._replace(profile=one) for one in others if own and one and one not in own]
        elif not self.always:
            mended = {one.profile.id for one in tried if one.score == 1}
            writers = [one for one in writers if one.score == 0 and one.profile.id in mended]
            writers = [one for one in writers if can_retry(ctx, episode, one)][:1]
            if not (writers and await ctx.can_afford(1 + TEST_CALLS) and is_due(ctx)):
                return []
        holders: dict[tuple[str, str | None], list[str]] = defaultdict(list)
        for one in writers:
            prompt = ctx.prompt("evochamber_experience", type=quote(z), case=member_case(ctx, episode, one))
            if wrote := await ctx.ask_json(prompt, _Lessons, system=one.profile.persona, by=one.profile):
                for text, type in ((wrote.type_lesson, z), (wrote.general_lesson, None)):
                    holders[(text or "").strip(), type].append(one.profile.id)
        # Members who are alike write the very same words, which are kept once.
        return [
            Insight(
                text=text,
                type=type,
                holders=tuple(ids),
                origin=Origin(profile=ids[0]),
                data={} if self.always else {WEAKEST: ids[0]},
            )
            for (text, type), ids in holders.items()
            if text and (type or (text, z) not in holders)
        ]
