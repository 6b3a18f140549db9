"""LeadLearn: the leader chooses the team's structure, after reading how the pool's teams did on similar tasks."""

from typing import Literal, get_args

from pydantic import BaseModel, JsonValue, field_validator

from coevo_plugins import Context, Episode, Insight, Origin, Plugin, Profile, Task, hookimpl
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.common.wording import flaw
from coevo_plugins.policies.papers.evochamber.cases import member_case

_Name = Literal["voting", "debate", "generator-critic", "decompose"]
_ENTRIES = 5  # past outcomes that the leader reads


class _Choice(BaseModel):
    structure: _Name

    @field_validator("structure", mode="before")
    @classmethod
    def _tidy(cls, name: object) -> str:
        return "-".join(str(name).lower().replace("_", " ").split())


class LeadLearn(Plugin):
    name = "leadlearn"

    @hookimpl
    async def coevo_choose_structure(self, ctx: Context, task: Task, team: list[Profile]) -> str | None:
        if len(team) < 2 or not set(get_args(_Name)) <= set(ctx.structures):
            return None
        similar = await ctx.search(task.query, limit=_ENTRIES, kind="note", plugin=self.name)
        bank = "\n".join(f"- task {quote(entry.text, 200)}: {quote(entry.data)}" for entry, _ in similar)
        prompt = ctx.prompt(
            "evochamber_choose_structure", size=len(team), task=quote(task.query), bank=bank or "(none yet)"
        )
        choice = await ctx.ask_json(prompt, _Choice, system=team[0].persona, by=team[0])
        return choice.structure if choice else "voting"

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        if episode.structure not in get_args(_Name) or episode.score is None or not episode.task.query.strip():
            return []
        leader = episode.team[0].profile
        case = member_case(ctx, episode, leader, episode.answer)
        prompt = ctx.prompt("evochamber_leader_note", structure=episode.structure, case=case)
        note = await ctx.ask(prompt, by=ctx.profile(leader))
        if note and (reason := flaw(note)):
            ctx.note(f"the leader's note was dropped: {reason}")
            note = ""
        entry: dict[str, JsonValue] = {
            "team": [member.profile for member in episode.team],
            "structure": episode.structure,
            "outcome": episode.score,
            "note": note,
        }
        return [Insight(kind="note", text=episode.task.query, data=entry, origin=Origin(profile=leader))]
