"""Five ways for a team to work on a task. The first member is the leader.

An answer is replaced only after an objection or a failed check. One that passes the verifier ends the task.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from pydantic import BaseModel, Field, JsonValue

from coevo_plugins import Context, ModelError, Plugin, Profile, Run, Structure, Task, answer_key, hookimpl
from coevo_plugins.policies.common.judged_steps import judged_steps
from coevo_plugins.policies.common.outcomes import APPROACHES, VARIED, failed_check, reason_of
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.teams.retry import best

_RESAMPLE = "resample"


class _Split(BaseModel):
    questions: list[str] = Field(min_length=1)


class _Review(BaseModel):
    right: bool
    objection: str | None = None


class Structures(Plugin):
    name = "structures"
    resamples: int = Field(default=0, ge=0)
    """While the team's answer fails the verifier, its members take up to this many fresh tries, within the budget."""

    @hookimpl
    def coevo_register_structures(self) -> dict[str, Structure]:
        own = (voting, debate, generator_critic, decompose, tiebreak)
        return {one.__name__.replace("_", "-"): partial(self._resampling, one) for one in own}

    async def _resampling(self, structure: Structure, ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
        runs = [await structure(ctx, task, team)]
        for at in (number % len(team) for number in range(1, self.resamples + 1)):
            if not failed_check(runs[-1]) or not await ctx.can_afford(runs[0].usage.calls):
                break
            with suppress(Exception):  # the team has answered
                runs.append(await _differently(ctx, task, team, at, _RESAMPLE))
        return best(runs)


async def voting(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """Each member answers alone, and the most common answer wins."""
    return majority(await _answers(ctx, task, team))


async def tiebreak(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """A vote that asks the other members only if the first two differ."""
    runs = await _answers(ctx, task, team[:2])
    if team[2:] and not runs[-1].passed and (len(runs) < 2 or runs[0].key != runs[1].key or failed_check(runs[0])):
        with suppress(Exception):  # the first two have answered
            runs += await _answers(ctx, task, team, start=2, before=runs)
    return majority(runs)


async def debate(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """Each member answers. If they differ, each reads the others' answers and answers again, and then they vote."""
    first = await _answers(ctx, task, team)
    standing = majority(first)
    agreed = len({run.key or str(run.answer) for run in first}) == 1
    if standing.passed or len(first) == 1 or (agreed and not failed_check(standing)):
        return standing
    if standing.key is None and not failed_check(standing):  # other wording is no objection
        return await _revised(ctx, task, team, standing)
    if not await ctx.can_afford(len(team) * standing.usage.calls):
        return standing
    notes = {
        one.id: [ctx.prompt("debate", others=_said(run for run in first if run.profile != one.id))] for one in team
    }
    second = await _answers(ctx, task, team, notes=notes, before=first)
    won = majority(second)
    if won.verified and standing.verified:
        return best([standing, won])
    return won if won.key and 2 * sum(run.key == won.key for run in second) > len(second) else standing


async def generator_critic(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """The leader drafts, the others review the draft, and the leader revises it if there is an objection."""
    return await _revised(ctx, task, team, await ctx.run(team[0], task, step="draft"))


async def decompose(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """If the leader's draft meets an objection, it splits the task, the others take a part each, and it assembles."""
    leader, *helpers = team
    draft = await ctx.run(leader, task, step="draft")
    if not await _objections(ctx, task, helpers[:1], draft) or not await ctx.can_afford(len(team) + draft.usage.calls):
        return draft
    asked = ctx.prompt("decompose_split", task=_shown(task, draft), count=len(helpers))
    split, parts = await ctx.ask_json(asked, _Split, by=leader), []
    for helper, question in zip(helpers, split.questions if split else [], strict=False):
        prompt = ctx.prompt("decompose_part", task=_shown(task, draft), question=quote(question))
        if said := await ctx.ask(prompt, system=await _system(ctx, helper, task), by=helper):
            parts.append(f"{question} {said}")
    return (
        await _again(ctx, task, leader, draft, ctx.prompt("decompose_assemble", parts=_listed(parts)))
        if parts
        else draft
    )


def majority(runs: Sequence[Run]) -> Run:
    """The run with the most common answer. Structured answers are voted on field by field.

    The earliest member wins a tie, and wins if the answers are free text, which can't be compared. The verifier's
    scores come before any vote.
    """
    if any(run.verified for run in runs if not run.error):
        return best(runs)
    runs = [run for run in runs if not run.error] or runs
    fielded = [run.answer for run in runs if isinstance(run.answer, dict)]
    if len(fielded) < len(runs) or any(run.extracted is not None for run in runs):
        return runs[_commonest([run.key for run in runs])]
    winners = {name: _commonest([answer_key(fields.get(name)) for fields in fielded]) for name in fielded[0]}
    voted = {name: fielded[at].get(name) for name, at in winners.items()}
    agreed = [sum(answer_key(fields.get(name)) == answer_key(voted[name]) for name in voted) for fields in fielded]
    closest = agreed.index(max(agreed))
    # Keep the closest run's free-text fields, since they explain its other fields.
    outvoted = {
        name: value for name, value in voted.items() if answer_key(value) != answer_key(fielded[closest].get(name))
    }
    return runs[closest].model_copy(update={"answer": fielded[closest] | outvoted})


def _commonest(keys: Sequence[str | None]) -> int:
    votes = Counter(key for key in keys if key is not None)
    return max(range(len(keys)), key=lambda at: max(1, votes[keys[at] or ""]))


async def _answers(
    ctx: Context,
    task: Task,
    team: Sequence[Profile],
    start: int = 0,
    notes: dict[str, list[str]] | None = None,
    before: Sequence[Run] = (),
) -> list[Run]:
    """The answers of the members from `start` on. With a verifier they come in turn, until one passes.

    A member that raises is left out. If all do, the first error is raised.
    """

    def answer(at: int) -> Awaitable[Run]:
        # A twin would repeat a failure if left alone. With no failure, noise could outvote a right answer.
        failed = any(isinstance(one, Run) and failed_check(one) for one in (*before, *results))
        twin = failed and any(one.agent == team[at].agent for one in team[:at])
        if twin and not notes:
            return _differently(ctx, task, team, at, "answer")
        told, step = (notes[team[at].id], "rebuttal") if notes else ([], "answer")
        return ctx.run(team[at], task, notes=told, step=step, temperature=VARIED if twin else None)

    left, results = list(range(start, len(team))), list[Run | BaseException]()
    while left:
        runs = [one for one in results if isinstance(one, Run)]
        in_turn = ctx.has_verifier and all(one.verified for one in runs)
        if runs and (runs[-1].passed or not await ctx.can_afford(runs[0].usage.calls)):
            break
        now, left = (left[:1], left[1:]) if in_turn else (left, [])
        results += await asyncio.gather(*map(answer, now), return_exceptions=True)
    if not (runs := [one for one in results if isinstance(one, Run)]):
        assert isinstance(results[0], BaseException)
        raise results[0]
    return runs


async def _differently(ctx: Context, task: Task, team: Sequence[Profile], at: int, step: str) -> Run:
    """A try after a failed check, by a member that may have the same agent and examples as the one that failed."""
    twins, briefing = sum(one.agent == team[at].agent for one in team[:at]), await ctx.brief(team[at], task)
    if twins > 1 or (twins and step == _RESAMPLE):  # examples hold a model to the answer that they led it to
        briefing = briefing.model_copy(update={"examples": []})
    notes = [f"{ctx.prompt(APPROACHES[(twins - 1) % len(APPROACHES)])} {ctx.prompt('answer_only')}"] if twins else []
    return await ctx.run(team[at], task, briefing, notes=notes, step=step, temperature=VARIED)


async def _revised(ctx: Context, task: Task, team: Sequence[Profile], draft: Run) -> Run:
    if not (objections := await _objections(ctx, task, team[1:], draft)) or not await ctx.can_afford(draft.usage.calls):
        return draft
    note = ctx.prompt("critic_revise", draft=quote(draft.answer), critiques=_listed(objections))
    return await _again(ctx, task, team[0], draft, note)


async def _again(ctx: Context, task: Task, leader: Profile, draft: Run, note: str) -> Run:
    run = await ctx.run(leader, task, notes=[note], temperature=VARIED if failed_check(draft) else None)
    return best([draft, run]) if run.error or draft.verified else run


async def _objections(ctx: Context, task: Task, critics: Sequence[Profile], draft: Run) -> list[str]:
    """A verifier's word settles it. A review that can't be read is no objection."""
    if draft.verified or draft.error:
        return [] if draft.passed else [reason_of(draft)]
    prompt, found = ctx.prompt("critic_review", task=_shown(task, draft), draft=quote(draft.answer)), []
    for critic in critics if ctx.has_model else ():
        with suppress(ModelError):
            # Its model is asked directly, because its agent may have an output type that only fits final answers.
            review = await ctx.ask_json(prompt, _Review, system=await _system(ctx, critic, task), by=critic)
            if review and not review.right and (objection := (review.objection or "").strip()):
                ctx.record(why=f"{critic.id} objected to the answer of {draft.profile}: {quote(objection, 300)}")
                found.append(objection)
    return found


async def _system(ctx: Context, member: Profile, task: Task) -> str:
    return (await ctx.brief(member, task)).system(task=task)


def _shown(task: Task, run: Run) -> str:
    return quote(task.text) + judged_steps(task, run.attempts)


def _said(runs: Iterable[Run]) -> str:
    return "\n".join(
        f"- {quote(run.answer)}" + f", which failed a check: {quote(reason_of(run), 300)}" * failed_check(run)
        for run in runs
    )


def _listed(values: Iterable[JsonValue]) -> str:
    return "\n".join(f"- {quote(value)}" for value in values)
