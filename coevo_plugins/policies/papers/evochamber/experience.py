"""After each task, each member writes private lessons: one for the task's type, and perhaps one for any task."""

from collections import defaultdict

from pydantic import BaseModel

from coevo_plugins import Context, Episode, Insight, Origin, Plugin, hookimpl
from coevo_plugins.policies.common.outcomes import answers
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.papers.evochamber.cases import member_case


class _Lessons(BaseModel):
    type_lesson: str | None
    general_lesson: str | None = None


class Experience(Plugin):
    name = "experience"

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        z, own = episode.task.type, answers(episode)
        holders: dict[tuple[str, str | None], list[str]] = defaultdict(list)
        for member in episode.team:
            blameless = episode.blame and member.agent not in episode.blame.seats
            if blameless or (profile := ctx.profile(member.profile)) is None:
                continue
            case = member_case(ctx, episode, member.profile, own.get(member.profile, episode.answer))
            prompt = ctx.prompt("evochamber_experience", type=quote(z), case=case)
            if wrote := await ctx.ask_json(prompt, _Lessons, system=profile.persona, by=profile):
                for text, type in ((wrote.type_lesson, z), (wrote.general_lesson, None)):
                    holders[(text or "").strip(), type].append(profile.id)
        # Members who are alike write the very same words, which are kept once.
        return [
            Insight(text=text, type=type, holders=tuple(ids), origin=Origin(profile=ids[0]))
            for (text, type), ids in holders.items()
            if text and (type or (text, z) not in holders)
        ]
