"""The `mae` policy: Multi-Agent Evolve (arXiv 2510.23595), which practises without labelled data.

One model role proposes tasks, the agents solve them, and another role judges both.
"""

from itertools import cycle, islice
from math import ceil
from statistics import fmean
from typing import ClassVar, NamedTuple

from pydantic import Field, JsonValue

from coevo_plugins import Change, Context, Plugin, RecordPractice, Run, Task, hookimpl, word_count, words
from coevo_plugins.policies.common.outcomes import VARIED
from coevo_plugins.policies.experimental.judging.verdicts import (
    agrees,
    can_test,
    format_reward,
    inputs_of,
    quote_untagged,
    tagged_parts,
)
from coevo_plugins.policies.experimental.practice.roles import Round, job_of

_RECALLED, _SHOWN, _AUDITS = 30, 2, 10
_OPTION_WORDS = 2


class Proposal(NamedTuple):
    prompt: str
    reply: str
    task: Task | None
    """None if the task didn't pass the quality filter."""
    quality: float


class MultiAgentEvolve(Plugin):
    """Proposes, answers and judges one practice task a round. It is experimental.

    Half of the Proposer's tasks start from a reference task, and difficulty is 1 minus the mean judged score of five
    answers. The user's agent has its own format, so it earns that half by answering at all. Once there are ten real
    scores, and whenever they have doubled, the Judge is checked against the latest ten.
    """

    name = "mae"
    samples: int = Field(default=5, ge=1)
    """How many times each task is answered."""
    quality: float = Field(default=0.7, ge=0, le=1)
    """The quality filter: a task that the judge scores below this is dropped without being answered."""
    with_reference: float = Field(default=0.5, ge=0, le=1)
    """The share of rounds in which the proposer is shown a task to imitate."""
    teach: float = Field(default=0.8, ge=0, le=1)
    """An answer that the judge scores at least this high is used as the task's right answer."""
    criteria: str = ""
    """Your description of a good answer, which is added to the judge's prompt."""
    agreement: float = Field(default=0.7, ge=0, le=1)
    """If there is real feedback, practice stops unless the judge agrees with this share of the latest ratings."""

    role: ClassVar[str] = "proposer"
    aim: ClassVar[str] = "practice_mae"
    """The name of the prompt that says what kind of task to write."""

    @hookimpl
    async def coevo_practice(self, ctx: Context, seed: Task | None) -> list[Change] | None:
        if seed is None or not ctx.has_model:
            no_seed = "there is no seed task, and no past unscoped task to use as one"
            ctx.note(no_seed if ctx.has_model else "practice needs model= to write and judge tasks")
            return None
        if not await self._has_room(ctx, 0) or not await self._trusted(ctx):
            return None
        round = Round(ctx, seed := _by_one_input(seed), self.criteria)
        proposal = await self._propose(ctx, round, seed)
        reward, reason = await self.play(ctx, round, proposal)
        round.reward(self.role, proposal.prompt, proposal.reply, reward, reason)
        if proposal.task:
            round.remember(self.role, proposal.task.text, reward)
        return round.changes

    def cost(self, answer: int) -> int:
        """The model calls in one round, given the calls that one answer takes."""
        return 2 + (answer + 1) * self.samples

    async def play(self, ctx: Context, round: Round, proposal: Proposal) -> tuple[float, str]:
        """Have the agents answer the proposed task. Returns the proposer's reward, and the reason for it."""
        difficulty, form = 0.0, format_reward(proposal.reply, "question")
        if proposal.task and (judged := await self.sample(ctx, round, proposal.task)):
            difficulty = 1 - fmean(score for _, score in judged)
            self.keep(round, proposal.task, judged[0], [(run.answer, score) for run, score in judged])
        reason = f"quality {proposal.quality:.2f}, difficulty {difficulty:.2f}, format {form:g}"
        return fmean((proposal.quality, difficulty, form)), reason

    async def sample(self, ctx: Context, round: Round, task: Task) -> list[tuple[Run, float]]:
        solvers = islice(cycle(ctx.rng.sample(ctx.leads, len(ctx.leads))), self.samples)
        # The first answer is the agent's usual one. An agent at a temperature of 0 would only repeat it.
        tries = [await round.solve(one, task, temperature=VARIED if at else None) for at, one in enumerate(solvers)]
        return [(run, score) for run, score in tries if score is not None]

    def keep(self, round: Round, task: Task, first: tuple[Run, float], answers: list[tuple[JsonValue, float]]) -> None:
        """Record the first answer as the episode, with the best answer as its correction if it needs one.

        Recording the best answer as the episode would inflate the measured skill.
        """
        (run, score), (best, top) = first, max(answers, key=lambda pair: pair[1])
        expected = best if score < self.teach <= top else None
        reason = f"the first answer was judged {score:.2f}, and the best {top:.2f}"
        round.changes.append(RecordPractice(task=task, run=run, score=score, expected=expected, reason=reason))

    async def _has_room(self, ctx: Context, more: int) -> bool:
        calls = more + self.cost(ceil(len(ctx.seats) / len({lead.agent for lead in ctx.leads})))
        if not (room := await ctx.can_afford(calls)):
            spent = not await ctx.can_afford(0) and ctx.policy.budget.daily_tokens is not None
            advice = "Raise daily_tokens, or wait a day" if spent else "Allow more with calls= (--calls)"
            ctx.note(f"the budget has no room for another round, of about {calls} model calls. {advice}")
        return room

    async def _trusted(self, ctx: Context) -> bool:
        """Whether the judge agrees with real feedback. It is tested again each time the amount of feedback doubles."""
        rated = sum(skill.real[1] for profile in ctx.profiles for skill in ctx.skills(profile).values())
        if not self.agreement or rated < max(_AUDITS, 2 * ctx.state.get("audited", 0)):
            return True
        cases = [one for one in await ctx.episodes(limit=3 * _AUDITS, real=True) if can_test(one)][:_AUDITS]
        if len(cases) == _AUDITS:
            if not await self._has_room(ctx, _AUDITS):
                return False
            right = sum([await agrees(ctx, one, self.criteria) for one in cases])
            if right < self.agreement * _AUDITS:
                ctx.note(f"the judge agreed with real feedback on only {right} of {_AUDITS} answers")
                return False
        ctx.state.set("audited", rated)
        return True

    async def _propose(self, ctx: Context, round: Round, seed: Task) -> Proposal:
        own, job = await round.recall(self.role, _RECALLED), job_of(ctx, seed)
        reference = ""
        if ctx.rng.random() < self.with_reference or not own:
            like = ctx.rng.choice([seed.text] * max(1, len(own)) + [note.text for note in own])
            reference = ctx.prompt("practice_reference", task=quote_untagged(like)) + "\n"
        best = "".join(ctx.prompt("practice_best", task=quote_untagged(note.text)) + "\n" for note in own[:_SHOWN])
        prompt = ctx.prompt("practice_propose", job=job, reference=reference, best=best, aim=ctx.prompt(self.aim))
        reply = await ctx.ask(prompt, role=self.role)
        # A small model omits the tags. It loses the format reward, and the judge decides whether it wrote a task.
        question = next((part for part in reversed(tagged_parts(reply, "question") or [reply.strip()]) if part), None)
        if question is None or any(words(question) == words(note.text) for note in own):
            ctx.note(f"the task was dropped: it is {'already known' if question else 'empty'}")
            return Proposal(prompt, reply, None, 0.0)
        quality = await round.quality(question)
        if quality is None or quality < self.quality:
            why = "the judge gave it no score" if quality is None else f"its quality was judged {quality:.2f}"
            ctx.note(f"the task was dropped: {why}")
            return Proposal(prompt, reply, None, quality or 0.0)
        return Proposal(prompt, reply, _in_place_of(seed, question), quality)


def _by_one_input(seed: Task) -> Task:
    """A proposer writes one input. Where a seed's text joins several, that is the last that isn't a mere option."""
    parts = [one for one in inputs_of(seed).values() if isinstance(one, str) and one.strip() and one in seed.text]
    if not parts or seed.text in parts:
        return seed
    return seed.model_copy(update={"text": ([one for one in parts if word_count(one) > _OPTION_WORDS] or parts)[-1]})


def _in_place_of(seed: Task, text: str) -> Task:
    """A task like `seed` with new text. If the seed has named inputs, only the one that held its text changes."""
    inputs = inputs_of(seed)
    data = {name: text if value == seed.text else value for name, value in inputs.items()}
    kind = seed.model_dump(include={"type", "discovered", "instructions"})
    return Task(text=text, data=data if seed.replayable and seed.text in inputs.values() else None, **kind)
