"""After an answer has failed the verifier, another try: by the member most likely to pass, or by the same one."""

from collections.abc import Sequence

from pydantic import Field

from coevo_plugins import CONTROL, Context, Episode, Plugin, Profile, Run, Structure, Task, hookimpl
from coevo_plugins.policies.common.beliefs import estimates
from coevo_plugins.policies.common.outcomes import VARIED
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.teams import rescues

_WORTH = 0.04  # the least chance of passing for which a call is made
_SHARPNESS = 4.0
_REASON_CHARS = 600


class Retry(Plugin):
    """Tries that keep coming to nothing are made less often, which leaves the budget to writing rules."""

    name = "retry"
    attempts: int = Field(default=4, ge=1)
    """The most answers to one task."""

    @hookimpl(trylast=True)
    def coevo_register_structures(self) -> dict[str, Structure]:
        return {self.name: self._until_it_passes}

    @hookimpl
    async def coevo_choose_structure(self, ctx: Context, team: list[Profile]) -> str | None:
        wanted = ctx.has_verifier and self.attempts > 1 and len(team) == 1 and ctx.variant != CONTROL
        return self.name if wanted and await ctx.can_afford(1) else None

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        if len(episode.runs) > 1 and episode.by_verifier:
            rescues.record(ctx, episode)

    async def _until_it_passes(self, ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
        runs, tried = [await ctx.run(team[0], task)], [team[0]]
        while (last := runs[-1]).verified and not last.passed and len(runs) < self.attempts:
            if not (member := _next(ctx, task, tried)) or not await ctx.can_afford(last.usage.calls):
                break
            own = [run for run, one in zip(runs, tried, strict=True) if one.agent == member.agent]
            notes = [_note(ctx, own[-1])] if own else []
            runs.append(await ctx.run(member, task, notes=notes, step="retry", temperature=VARIED if own else None))
            tried.append(member)
        return best(runs)


def best(runs: Sequence[Run]) -> Run:
    """The earliest of those that the verifier scored highest. One that it couldn't score beats one that scored 0."""
    return max(runs, key=lambda run: (not run.error, (run.verified.value or 0) if run.verified else 1e-9))


def _next(ctx: Context, task: Task, tried: Sequence[Profile]) -> Profile | None:
    """A fork serves only its own types."""
    able = [one for one in ctx.leads if ctx.repeatable(one) and (not one.parent or ctx.skill(one, task.type).count)]
    if not able:
        return None
    skills, rng = estimates(ctx, able, task.type), ctx.draw(str(len(tried)))
    found = {one.id: rescues.belief(ctx, task.type, tried, one, skills[one.id]) for one in able}
    chances = {id: rng.betavariate(_SHARPNESS * wins, _SHARPNESS * losses) for id, (wins, losses) in found.items()}
    member = max(able, key=lambda one: chances[one.id])
    wins, losses = found[member.id]
    return member if max(chances[member.id], wins / (wins + losses)) >= _WORTH else None


def _note(ctx: Context, failed: Run) -> str:
    """Without the answer itself, which a small model would only copy."""
    reason = failed.verified.comment if failed.verified else None
    return ctx.prompt("retry", reason=quote(reason, _REASON_CHARS) if reason else "(none was given)")
