"""The roles in a practice round: proposer, solver and judge.

Each role's replies are rewarded, and its best earlier work is shown to it in later rounds.
"""

from statistics import fmean
from typing import Any

from pydantic import JsonValue

from coevo_plugins import (
    AddInsight,
    Briefing,
    Call,
    Change,
    Context,
    Evidence,
    Insight,
    Profile,
    Reward,
    Run,
    Setup,
    Task,
    TraceStep,
    as_text,
)
from coevo_plugins.policies.experimental.judging import verdicts
from coevo_plugins.policies.experimental.judging.verdicts import quote_untagged

_JUDGE_PROFILE = "role:judge#1"
"""The profile that the engine credits with each `Reward(role="judge")`."""


def job_of(ctx: Context, seed: Task) -> str:
    """Prompt lines that describe the agent's instructions and inputs for this task."""
    return verdicts.setting_of(ctx, seed, ctx.leads[0].agent)


def solver_reward(ctx: Context, task: Task, run: Run, reward: float, reason: str) -> Reward:
    """The reward for the agent that gave the run's answer, with the conversation that its trace records."""
    said = verdicts.speaker(run)
    briefing = said.briefing(ctx.insight).model_copy(update={"heading": ctx.prompt("lessons_heading")})
    reply = as_text(run.answer if said.answer is None else said.answer)
    trace = said.trace or (TraceStep(input=as_text(said.input) or task.text, output=reply),)
    setup = said.setup or Setup(instructions=ctx.seats[said.agent].description if said.agent in ctx.seats else "")
    call = Call(episode="", task=task, briefings={said.agent: briefing})

    def before_last(*steps: TraceStep) -> list[dict[str, Any]]:
        return call.rehearsal_messages(said.model_copy(update={"trace": steps, "setup": setup}))

    # A seat that started afresh had several conversations, and the last one gave the answer.
    start = max((at for at, step in enumerate(trace) if not step.continues), default=0)
    prompt = before_last(*trace[: start + 1])
    completion = before_last(*trace, TraceStep(continues=True))[len(prompt) :]
    if (last := trace[-1].tool_calls) and all(one.result is None and not one.error for one in last):
        del completion[-len(last) :]  # these calls never ran, so they have no results
    return Reward(
        role="solver",
        profile=said.profile,
        messages=prompt,
        reply=reply,
        completion=completion if last or len(completion) > 1 else [],
        tools=[tool.as_openai() for tool in said.tools_offered],
        reward=reward,
        type=task.type,
        reason=reason,
    )


class Round:
    """Collects one practice round's rewards and notes in `changes`."""

    def __init__(self, ctx: Context, seed: Task, criteria: str) -> None:
        self.changes: list[Change] = []
        self._ctx = ctx
        self._seed = seed
        self._criteria = criteria
        self._scores: dict[tuple[str, str], float | None] = {}
        self._sample: str | None = None

    def reward(self, role: str, prompt: str, reply: str, reward: float, reason: str) -> None:
        messages = [{"role": "user", "content": prompt}]
        self.changes.append(
            Reward(role=role, messages=messages, reply=reply, reward=reward, type=self._seed.type, reason=reason)
        )

    def remember(self, role: str, text: str, reward: float) -> None:
        evidence = Evidence(vetting=f"it earned the {role} {reward:.2f}")
        note = Insight(
            kind="note",
            text=text,
            type=self._seed.type,
            holders=(f"role:{role}",),
            evidence=evidence,
            data={"reward": reward},
        )
        self.changes.append(AddInsight(insight=note, reason=evidence.vetting))

    async def recall(self, role: str, limit: int) -> list[Insight]:
        """A role's notes for the seed task's type, with the highest reward first."""
        near = await self._ctx.search(
            self._seed.text, limit=limit, kind="note", holders=[f"role:{role}"], types=[self._seed.type]
        )
        return sorted((note for note, _ in near), key=lambda note: -float(str(note.data["reward"])))

    async def quality(self, question: str) -> float | None:
        job, guidance = job_of(self._ctx, self._seed), await self._guidance()
        prompt = self._ctx.prompt("practice_quality", guidance=guidance, job=job, task=quote_untagged(question))
        return await self._judge(prompt)

    async def grade(self, task: Task, run: Run, answer: JsonValue) -> float | None:
        """The judge's score for an answer. Identical answers that took the same steps are judged only once."""
        if not as_text(answer).strip():
            return 0.0
        if (work := (verdicts.task_with_steps(task, run, answer), as_text(answer))) not in self._scores:
            guidance = f"{self._criteria}\n{await self._guidance()}".strip()
            self._scores[work] = await self._judge(verdicts.about_answer(self._ctx, task, run, answer, guidance))
        return self._scores[work]

    async def solve(
        self, profile: Profile, task: Task, briefing: Briefing | None = None, temperature: float | None = None
    ) -> tuple[Run, float | None]:
        """Have a profile answer the task. Returns the run and the verifier's score, or else the judge's.

        Half of the solver's reward is for format. The user's agent has its own format, so any answer earns that half.
        """
        run = await self._ctx.run(profile, task, briefing, temperature=temperature)
        score = run.verified.value if run.verified else await self.grade(task, run, run.answer)
        if score is not None:
            reward = fmean((score, bool(as_text(run.answer).strip())))
            self.changes.append(solver_reward(self._ctx, task, run, reward, f"its answer was judged {score:.2f}"))
        return run, score

    async def _guidance(self) -> str:
        """One of the judge's own well-formatted replies, shown as a sample once it has got the format wrong.

        The judge is rewarded only for format, so that is all it learns.
        """
        if self._sample is None:
            self._sample = next((note.text for note in await self.recall("judge", 1)), "")
        skills = self._ctx.skills(_JUDGE_PROFILE).values()
        slips = any(skill.total < skill.count for skill in skills)
        return self._ctx.prompt("practice_judge_format", reply=self._sample) + "\n" if slips and self._sample else ""

    async def _judge(self, prompt: str) -> float | None:
        verdict = await verdicts.ask(self._ctx, prompt)
        form = verdicts.format_reward(verdict.reply, "score")
        self.reward("judge", prompt, verdict.reply, form, "for its format")
        if form == 1 and verdict.score is not None and not self._sample and len(verdict.reply) <= 300:
            self._sample = verdict.reply
            self.remember("judge", verdict.reply, form)
        return verdict.score
