"""Asks a second agent where the best one is shaky, and has the model settle a disagreement."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from coevo_plugins import Context, Plugin, Policy, Profile, Run, Structure, Task, answer_key, hookimpl


class Ruling(BaseModel):
    better: int = Field(ge=1, le=2)


class SecondOpinion(Plugin):
    name = "second-opinion"
    below: float = Field(default=0.8, ge=0, le=1)
    patience: int = Field(default=10, ge=1)

    @hookimpl
    async def coevo_select_team(
        self, ctx: Context, task: Task, candidates: list[Profile], size: int | None
    ) -> list[Profile] | None:
        means = {profile.id: ctx.skill(profile, task.type).mean for profile in candidates}
        if size is not None or len(candidates) < 2 or None in means.values():
            return None  # the policy's selector decides, and gives newcomers their turn
        pair = sorted(candidates, key=lambda profile: -(means[profile.id] or 0))[:2]
        shaky = (means[pair[0].id] or 0) < self.below
        useful = ctx.state.get(f"agreed/{task.type}", 0) < self.patience
        return pair if shaky and useful and await ctx.can_afford(2) else None

    @hookimpl
    def coevo_choose_structure(self, team: list[Profile]) -> str | None:
        return "second-opinion" if len(team) == 2 else None

    @hookimpl
    def coevo_register_structures(self) -> dict[str, Structure]:
        return {"second-opinion": second_opinion}

    @hookimpl
    def coevo_register_policies(self) -> list[Policy]:
        return [Policy(name="second-opinion", extends="adaptive", plugins=(self,), without=("escalation",))]


async def second_opinion(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    first, second = [await ctx.run(member, task) for member in team]
    if answer_key(first.answer) == answer_key(second.answer):
        ctx.state.add(f"agreed/{task.type}")
        return first
    ctx.state.set(f"agreed/{task.type}", 0)
    if not ctx.has_model:
        return first
    prompt = f"Task: {task.text!r}\n1: {first.answer!r}\n2: {second.answer!r}\nWhich answer is better?"
    ruling = await ctx.ask_json(prompt + ' Reply with {"better": 1} or {"better": 2}.', Ruling, role="judge")
    return second if ruling and ruling.better == 2 else first
