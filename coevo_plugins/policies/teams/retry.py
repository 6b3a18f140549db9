"""After an answer has failed the verifier, another try: by the member most likely to pass, or by the same one."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from coevo_plugins import CONTROL, Context, Episode, Plugin, Profile, Run, Structure, Task, hookimpl
from coevo_plugins.policies.common import series
from coevo_plugins.policies.common.beliefs import estimates
from coevo_plugins.policies.common.outcomes import VARIED, failed_check, reason_of
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.teams import rescues

_WORTH = 0.04  # the least chance of passing for which a call is made
_SHARPNESS = 4.0
_REASON_CHARS = 600
_TOLD, _FRESH = "retry", "resample"
_TOLD_FIRST = 4  # tasks
_UNPROVEN = 0.15  # how much likelier to pass it must seem, while the reason has never helped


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
        alone = len(team) == 1 and ctx.repeatable(team[0])
        wanted = ctx.has_verifier and self.attempts > 1 and alone and ctx.variant != CONTROL
        return self.name if wanted and await ctx.can_afford(1) else None

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        if len(episode.runs) > 1 and episode.by_verifier:
            rescues.record(ctx, episode)
            for step in (_TOLD, _FRESH):
                passes = [run.passed for run in episode.runs if run.step == step]
                series.write(ctx, f"{step}#{min(episode.pool)}", episode, fmean(passes) if passes else None)

    async def _until_it_passes(self, ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
        runs, tried = [await ctx.run(team[0], task)], [team[0]]
        while failed_check(last := runs[-1]) and len(runs) < self.attempts:
            if not (member := _next(ctx, task, tried)) or not await ctx.can_afford(last.usage.calls):
                break
            own = [run for run, one in zip(runs, tried, strict=True) if one.agent == member.agent]
            step = _way(ctx, len(runs)) if own else "answer"
            notes = [_note(ctx, own[-1])] if step == _TOLD else []
            runs.append(await ctx.run(member, task, notes=notes, step=step, temperature=VARIED if own else None))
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


def _way(ctx: Context, number: int) -> str:
    """The reason helps a large model, and sets a small one chatting. So its record decides, once it has one."""
    told, fresh = (series.read(ctx, f"{step}#{min(ctx.seats)}") for step in (_TOLD, _FRESH))
    rng = ctx.draw(f"way/{number}")
    draws = [rng.betavariate(1 + sum(own), 1 + len(own) - sum(own)) for own in (told, fresh)]
    # A fresh sample costs less, since its prompt is cached.
    price = 0 if sum(told) else _UNPROVEN
    return _TOLD if len(told) < _TOLD_FIRST or draws[0] - price > draws[1] else _FRESH


def _note(ctx: Context, failed: Run) -> str:
    """Without the answer itself, which a small model would only copy."""
    return ctx.prompt("retry", reason=quote(reason_of(failed), _REASON_CHARS))
