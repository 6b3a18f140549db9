"""The roles in a round of practice. Each is rewarded, and shown what it did best before."""

from statistics import fmean

from pydantic import JsonValue

from coevo_plugins import AddInsight, Briefing, Change, Context, Evidence, Insight, Profile, Reward, Run, Task, as_text
from coevo_plugins.policies.judging import verdicts
from coevo_plugins.policies.judging.verdicts import shielded

_JUDGE_PROFILE = "role:judge#1"
"""The profile that the engine credits with each `Reward(role="judge")`."""


def job_of(ctx: Context, seed: Task) -> str:
    return verdicts.setting_of(ctx, seed, ctx.leads[0].agent)


def solver_reward(ctx: Context, task: Task, run: Run, reward: float, reason: str) -> Reward:
    """For the seat that gave the answer, with what that seat was told and what it said."""
    said = verdicts.speaker(run)
    briefing = said.briefing(ctx.insight).model_copy(update={"heading": ctx.prompt("lessons_heading")})
    heard = task.model_copy(update={"text": as_text(said.input) or task.text})
    return Reward(
        role="solver",
        profile=said.profile,
        messages=briefing.messages(heard, ctx.seats[said.agent].description if said.agent in ctx.seats else None),
        reply=as_text(run.answer if said.answer is None else said.answer),
        reward=reward,
        type=task.type,
        reason=reason,
    )


class Round:
    """Gathers one round's rewards and notes."""

    def __init__(self, ctx: Context, seed: Task, criteria: str) -> None:
        self.changes: list[Change] = []
        self._ctx = ctx
        self._seed = seed
        self._criteria = criteria
        self._scores: dict[str, float | None] = {}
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
        """Its notes on the seed's type, the best rewarded first."""
        near = await self._ctx.search(
            self._seed.text, limit=limit, kind="note", holders=[f"role:{role}"], types=[self._seed.type]
        )
        return sorted((note for note, _ in near), key=lambda note: -float(str(note.data["reward"])))

    async def quality(self, question: str) -> float | None:
        job, guidance = job_of(self._ctx, self._seed), await self._guidance()
        prompt = self._ctx.prompt("practice_quality", guidance=guidance, job=job, task=shielded(question))
        return await self._judge(prompt)

    async def grade(self, task: Task, run: Run, answer: JsonValue) -> float | None:
        """An answer that recurs is judged once."""
        if (said := as_text(answer)) not in self._scores:
            guidance = f"{self._criteria}\n{await self._guidance()}".strip()
            prompt = verdicts.about_answer(self._ctx, task, run, answer, guidance)
            self._scores[said] = await self._judge(prompt) if said.strip() else 0.0
        return self._scores[said]

    async def solve(self, profile: Profile, task: Task, briefing: Briefing | None = None) -> tuple[Run, float | None]:
        """The solver is the user's agent, whose format is its own: it earns that half by answering at all."""
        run = await self._ctx.run(profile, task, briefing)
        if (score := await self.grade(task, run, run.answer)) is not None:
            reward = fmean((score, bool(as_text(run.answer).strip())))
            self.changes.append(solver_reward(self._ctx, task, run, reward, f"its answer was judged {score:.2f}"))
        return run, score

    async def _guidance(self) -> str:
        """The judge is rewarded for its format alone, so what it learns is a reply of its own that had it right."""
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
