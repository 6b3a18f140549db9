"""The `challenger` policy: a model is rewarded for writing valid practice tasks that the agents get wrong."""

from statistics import fmean
from typing import ClassVar

from pydantic import Field, JsonValue

from coevo_plugins import Briefing, Context, Profile
from coevo_plugins.policies.common.pools import oldest
from coevo_plugins.policies.experimental.judging.verdicts import tagged_parts
from coevo_plugins.policies.experimental.practice.mae import MultiAgentEvolve, Proposal
from coevo_plugins.policies.experimental.practice.roles import Round


class Challenger(MultiAgentEvolve):
    """Writes practice tasks that target the agents' weaknesses. It is experimental.

    A task is valid if it passes the quality filter and some answer to it is judged right, so nonsense earns nothing.

    Its partners are retired profiles, and each agent as it was written. If they can do the task, its reward falls by up
    to half.
    """

    name = "challenger"
    samples: int = Field(default=3, ge=1)
    partners: int = Field(default=2, ge=0)
    """How many past profiles also try each task. A task that only the current profiles fail, perhaps through a quirk of
    theirs, earns half the reward.
    """

    role: ClassVar[str] = "challenger"
    aim: ClassVar[str] = "practice_challenger"

    def cost(self, answer: int) -> int:
        return 3 + (answer + 1) * (self.samples + self.partners)

    async def play(self, ctx: Context, round: Round, proposal: Proposal) -> tuple[float, str]:
        if (task := proposal.task) is None or not (now := await self.sample(ctx, round, task)):
            return 0.0, "it wrote no task that could be judged"
        tries = [await round.solve(profile, task, briefing) for profile, briefing in self._past_profiles(ctx)]
        past = [(run, score) for run, score in tries if score is not None]
        answers: list[tuple[JsonValue, float]] = [(run.answer, score) for run, score in now + past]
        for own in tagged_parts(proposal.reply, "answer")[-1:]:
            answers += [] if (score := await round.grade(task, now[0][0], own)) is None else [(own, score)]
        if max(score for _, score in answers) < self.teach:
            return 0.0, "no answer was judged right, so the task may be unanswerable"
        self.keep(round, task, now[0], answers)
        beaten, beaten_before = (1 - fmean(score for _, score in runs) for runs in (now, past or now))
        return beaten * (1 + beaten_before) / 2, f"the pool lost {beaten:.2f}, and past profiles {beaten_before:.2f}"

    def _past_profiles(self, ctx: Context) -> list[tuple[Profile, Briefing | None]]:
        """A sample of the retired profiles, and of the agents as they were before they learned anything."""
        past: list[tuple[Profile, Briefing | None]] = [(profile, None) for profile in ctx.retired]
        past += [(profile, Briefing()) for profile in oldest(ctx.leads)]
        return ctx.rng.sample(past, min(self.partners, len(past)))
