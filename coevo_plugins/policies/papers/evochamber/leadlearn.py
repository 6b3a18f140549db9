"""LeadLearn: the leader chooses the team's structure, after reading how the pool's teams did on similar tasks."""

from typing import Literal, get_args

from pydantic import BaseModel, JsonValue, field_validator

from coevo_plugins import Context, Episode, Insight, Origin, Plugin, Profile, Task, hookimpl
from coevo_plugins.policies.common.quoting import case, quote
from coevo_plugins.policies.common.wording import flaw

_Name = Literal["voting", "debate", "generator-critic", "decompose"]
_NAMES: tuple[str, ...] = get_args(_Name)
_PRICES = {"voting": 0.0, "generator-critic": 0.05, "debate": 0.2, "decompose": 0.2}  # in score, for their calls
_ENTRIES = 5  # past outcomes that the leader reads, and tasks of a type on which it chooses
_OUTCOMES = 30  # of the nearest tasks, that choose after that


class _Choice(BaseModel):
    structure: _Name

    @field_validator("structure", mode="before")
    @classmethod
    def _tidy(cls, name: object) -> str:
        return "-".join(str(name).lower().replace("_", " ").split())


class LeadLearn(Plugin):
    """Once the leader has chosen a few times, the bank's outcomes choose for it, with no model call."""

    name = "leadlearn"
    always: bool = False
    """Ask the leader's model on every task, as the paper does."""

    @hookimpl
    async def coevo_choose_structure(self, ctx: Context, task: Task, team: list[Profile]) -> str | None:
        if len(team) < 2 or not set(_NAMES) <= set(ctx.structures):
            return None
        if not await ctx.can_afford(len(team) - 1):
            return "solo"
        found = await ctx.search(task.query, limit=_OUTCOMES, kind="note", plugin=self.name)
        bank, key = [entry for entry, _ in found], f"asked#{'' if task.discovered else task.type}"
        asked = self.always or ctx.state.get(key, 0) < _ENTRIES
        if asked:
            ctx.state.add(key, shared=True)
            lines = "\n".join(f"- task {quote(entry.text, 200)}: {quote(entry.data)}" for entry in bank[:_ENTRIES])
            prompt = ctx.prompt(
                "evochamber_choose_structure", size=len(team), task=quote(task.query), bank=lines or "(none yet)"
            )
            choice = await ctx.ask_json(prompt, _Choice, system=team[0].persona, by=team[0])
            name: str = choice.structure if choice else "voting"
        else:
            name = max(_NAMES, key=lambda name: _draw(ctx, name, bank))
        how = f"The leader {team[0].id} chose {name}." if asked else f"The outcomes of similar tasks spoke for {name}."
        ctx.record(structure=name, leader=team[0].id, asked=asked, why=how)
        return name

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        choices, first = episode.data.get(self.name, []), episode.runs[0]
        # Where the first answer passed, or several seats each chose, the outcome says nothing of one structure.
        idle = first.passed and len(episode.runs) == 1
        if len(choices) != 1 or idle or episode.score is None or not episode.task.query.strip():
            return []
        structure, leader, note = choices[0]["structure"], str(choices[0]["leader"]), ""
        if choices[0]["asked"] and await ctx.can_afford(1):
            prompt = ctx.prompt("evochamber_leader_note", structure=structure, case=case(episode, episode.answer))
            note = await ctx.ask(prompt, by=ctx.profile(leader))
        if note and (reason := flaw(note)):
            ctx.note(f"the leader's note was dropped: {reason}")
            note = ""
        entry: dict[str, JsonValue] = {
            "team": [member.profile for member in episode.team],
            "structure": structure,
            "outcome": episode.score,
            "note": note,
        }
        return [Insight(kind="note", text=episode.task.query, data=entry, origin=Origin(profile=leader))]


def _draw(ctx: Context, name: str, bank: list[Insight]) -> float:
    """Thompson sampling, less the price of the structure's calls."""
    scores = [float(str(entry.data["outcome"])) for entry in bank if entry.data.get("structure") == name]
    return ctx.draw(name).betavariate(1 + sum(scores), 1 + len(scores) - sum(scores)) - _PRICES[name]
