"""Four ways for a team to work on a task. The first member leads."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence

from pydantic import BaseModel, Field, JsonValue

from coevo_plugins import Context, Plugin, Profile, Run, Structure, Task, answer_key, hookimpl
from coevo_plugins.policies.common.quoting import quote

_RECONSIDER = (
    "Your teammates answered this task too.\n{others}\nWeigh their answers against yours, then answer the task."
)
_CRITICISE = (
    "Task:\n{task}\n\nA teammate's draft:\n{draft}\n\nSay briefly what is wrong with the draft, or that nothing is."
)
_REVISE = (
    "Your draft was:\n{draft}\nYour teammates said of it:\n{critiques}\nAnswer the task again, mending what they found."
)
_SPLIT = (
    "Task:\n{task}\n\nSplit it into at most {count} smaller questions whose answers would settle it. "
    'Reply with JSON only: {{"questions": ["..."]}}'
)
_PART = "Task:\n{task}\n\nAnswer only this part of it, briefly:\n{question}"
_ASSEMBLE = "Your teammates worked out parts of this task.\n{parts}\nUse them to answer the whole task."


class _Split(BaseModel):
    questions: list[str] = Field(min_length=1)


class Structures(Plugin):
    name = "structures"

    @hookimpl
    def coevo_register_structures(self) -> dict[str, Structure]:
        return {"voting": voting, "debate": debate, "generator-critic": generator_critic, "decompose": decompose}


async def voting(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """Everyone answers alone, and the commonest answer wins."""
    return majority(await _together(ctx.run(member, task) for member in team))


async def debate(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """Everyone answers. Unless they agree, each reads the others and answers again before the vote."""
    first = await _together(ctx.run(member, task) for member in team)
    keys = {answer_key(run.answer) for run in first}
    if len(first) == 1 or (len(keys) == 1 and None not in keys):
        return first[0]

    def reconsider(member: Profile) -> Awaitable[Run]:
        others = _listed(run.answer for run in first if run.profile != member.id)
        return ctx.run(member, task, notes=[_RECONSIDER.format(others=others)], step="rebuttal")

    return majority(await _together(reconsider(member) for member in team))


async def generator_critic(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """The leader drafts, the others criticise, and the leader revises."""
    draft = await ctx.run(team[0], task, step="draft")
    prompt = _CRITICISE.format(task=quote(task.text), draft=quote(draft.answer))
    critiques = [said for critic in team[1:] if (said := await _consult(ctx, critic, task, prompt))]
    if not critiques:
        return draft
    return await ctx.run(team[0], task, notes=[_REVISE.format(draft=quote(draft.answer), critiques=_listed(critiques))])


async def decompose(ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
    """The leader splits the task, the others take a part each, and the leader assembles the answer."""
    leader, *helpers = team
    split = await ctx.ask_json(_SPLIT.format(task=quote(task.text), count=len(helpers)), _Split, by=leader)
    parts = []
    for helper, question in zip(helpers, split.questions if split else [], strict=False):
        if said := await _consult(ctx, helper, task, _PART.format(task=quote(task.text), question=quote(question))):
            parts.append(f"{question} {said}")
    return await ctx.run(leader, task, notes=[_ASSEMBLE.format(parts=_listed(parts))] if parts else [])


def majority(runs: Sequence[Run]) -> Run:
    """Ties, and prose, go to the earliest member. An answer with fields is voted on field by field."""
    runs = [run for run in runs if not run.error] or runs
    fielded = [run.answer for run in runs if isinstance(run.answer, dict)]
    if len(fielded) < len(runs):
        return runs[_commonest([run.answer for run in runs])]
    voted = {name: fielded[_commonest([fields.get(name) for fields in fielded])].get(name) for name in fielded[0]}
    agreed = [sum(answer_key(fields.get(name)) == answer_key(voted[name]) for name in voted) for fields in fielded]
    closest = agreed.index(max(agreed))
    # Its prose stays, since that explains its other fields.
    outvoted = {
        name: value for name, value in voted.items() if answer_key(value) != answer_key(fielded[closest].get(name))
    }
    return runs[closest].model_copy(update={"answer": fielded[closest] | outvoted})


def _commonest(answers: Sequence[JsonValue]) -> int:
    keys = [answer_key(answer) for answer in answers]
    votes = Counter(key for key in keys if key is not None)
    return max(range(len(keys)), key=lambda at: max(1, votes[keys[at] or ""]))


async def _together(work: Iterable[Awaitable[Run]]) -> list[Run]:
    """A member whose model is down is left out, unless all are."""
    results = await asyncio.gather(*work, return_exceptions=True)
    runs = [result for result in results if isinstance(result, Run)]
    if not runs:
        assert isinstance(results[0], BaseException)
        raise results[0]
    return runs


async def _consult(ctx: Context, member: Profile, task: Task, prompt: str) -> str:
    """Through the member's model and not its agent, whose output may be typed to answers only."""
    return await ctx.ask(prompt, system=(await ctx.brief(member, task)).system(task=task), by=member)


def _listed(values: Iterable[JsonValue]) -> str:
    return "\n".join(f"- {quote(value)}" for value in values)
