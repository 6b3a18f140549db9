"""Five ways for a team to work on a task. The first member is the leader."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress

from pydantic import BaseModel, Field, JsonValue

from coevo_plugins import Context, Plugin, Profile, Run, Structure, Task, answer_key, hookimpl
from coevo_plugins.policies.common.quoting import quote


class _Split(BaseModel):
    questions: list[str] = Field(min_length=1)


class Structures(Plugin):
    name = "structures"

    @hookimpl
    def coevo_register_structures(self) -> dict[str, Structure]:
        return {
            "voting": voting,
            "debate": debate,
            "generator-critic": generator_critic,
            "decompose": decompose,
            "tiebreak": tiebreak,
        }


async def voting(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """Each member answers alone, and the most common answer wins."""
    return majority(await _together(ctx.run(member, task) for member in team))


async def tiebreak(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """A vote that asks the other members only if the first two differ."""
    runs = await _together(ctx.run(member, task) for member in team[:2])
    if team[2:] and (len(runs) < 2 or runs[0].key != runs[1].key):
        with suppress(Exception):  # the first two have answered
            runs += await _together(ctx.run(member, task) for member in team[2:])
    return majority(runs)


async def debate(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """Each member answers. Unless all agree, each reads the others' answers and answers again, and then they vote."""
    first = await _together(ctx.run(member, task) for member in team)
    keys = {run.key for run in first}
    if len(first) == 1 or (len(keys) == 1 and None not in keys):
        return first[0]

    def reconsider(member: Profile) -> Awaitable[Run]:
        others = _listed(run.answer for run in first if run.profile != member.id)
        return ctx.run(member, task, notes=[ctx.prompt("debate", others=others)], step="rebuttal")

    return majority(await _together(reconsider(member) for member in team))


async def generator_critic(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """The leader drafts, the others criticise, and the leader revises."""
    draft = await ctx.run(team[0], task, step="draft")
    prompt = ctx.prompt("critic_review", task=quote(task.text), draft=quote(draft.answer))
    critiques = [said for critic in team[1:] if (said := await _consult(ctx, critic, task, prompt))]
    if not critiques:
        return draft
    note = ctx.prompt("critic_revise", draft=quote(draft.answer), critiques=_listed(critiques))
    return await ctx.run(team[0], task, notes=[note])


async def decompose(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """The leader splits the task, the others take a part each, and the leader assembles the answer."""
    leader, *helpers = team
    split = await ctx.ask_json(
        ctx.prompt("decompose_split", task=quote(task.text), count=len(helpers)), _Split, by=leader
    )
    parts = []
    for helper, question in zip(helpers, split.questions if split else [], strict=False):
        prompt = ctx.prompt("decompose_part", task=quote(task.text), question=quote(question))
        if said := await _consult(ctx, helper, task, prompt):
            parts.append(f"{question} {said}")
    return await ctx.run(leader, task, notes=[ctx.prompt("decompose_assemble", parts=_listed(parts))] if parts else [])


def majority(runs: Sequence[Run]) -> Run:
    """The run with the most common answer. Structured answers are voted on field by field.

    The earliest member wins a tie, and wins if the answers are free text, which can't be compared. If any
    have passed the verifier, only those vote.
    """
    runs = [run for run in runs if run.passed] or [run for run in runs if not run.error] or runs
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


async def _together(work: Iterable[Awaitable[Run]]) -> list[Run]:
    """Run concurrently and leave out the members that raise. If all do, raise the first error."""
    results = await asyncio.gather(*work, return_exceptions=True)
    runs = [result for result in results if isinstance(result, Run)]
    if not runs:
        assert isinstance(results[0], BaseException)
        raise results[0]
    return runs


async def _consult(ctx: Context, member: Profile, task: Task, prompt: str) -> str:
    """Ask the member's model directly, because its agent may have an output type that only fits final answers."""
    return await ctx.ask(prompt, system=(await ctx.brief(member, task)).system(task=task), by=member)


def _listed(values: Iterable[JsonValue]) -> str:
    return "\n".join(f"- {quote(value)}" for value in values)
