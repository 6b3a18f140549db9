"""CoDream on a budget: one call over a cluster of similar failures, and fewer where lessons keep failing."""

from collections import Counter

from pydantic import BaseModel, Field

from coevo_plugins import Attempt, Context, DataKey, Episode, Insight, Origin, Plugin, hookimpl
from coevo_plugins.policies.adaptive.beliefs import estimates, last_fall
from coevo_plugins.policies.adaptive.trials import running
from coevo_plugins.policies.common.outcomes import at_fault, scoring_calls
from coevo_plugins.policies.common.quoting import case, quote, setting

_RULES_SHOWN = 10
_YOUNG = 10  # rated tasks
_SAME_FALL = 20  # episodes by which the estimate of where one fall began may wander


class _Lesson(BaseModel):
    lesson: str


class CoDream(Plugin):
    name = "codream"
    threshold: float = Field(default=0.6, ge=0, le=1)
    cluster: int = Field(default=3, ge=1)
    """Failures to wait for. It doubles with each lesson for the type that came to nothing."""
    similarity: float = 0.4
    """A failure of another type joins the cluster if it is this similar."""
    reserve: int = Field(default=8, ge=0)
    """Runs that the budget must have room for afterwards, to test the lesson by replay."""
    at_once: int = Field(default=2, ge=1)
    """None is written for a type that has this many on trial."""

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        if episode.comment and episode.score == 1:
            ctx.note("a comment on a full score is taken as praise. For a lesson, give a lower score or none")
            return []
        if not episode.comment and not self._failed(episode):
            return []
        z, commented = episode.task.type, bool(episode.comment)
        if not ctx.has_model:
            if commented:
                ctx.note("a comment needs a model to become a lesson. Pass model=")
            return []
        memo = self._memo(ctx, z)
        wanted = 1 if commented else self._wanted(ctx, z, memo["tries"])
        if not commented and (len(running(ctx, z)) >= self.at_once or self._too_few(ctx, episode, memo, wanted)):
            return []
        skills = estimates(ctx, ctx.profiles, z)
        teacher = max(ctx.profiles, key=lambda profile: skills[profile.id])
        faulty = at_fault(episode)
        replayable = ctx.can_replay(episode, teacher)
        testable = not commented and (replayable or any(ctx.can_rehearse(episode, one) for one in faulty))
        test_calls = episode.runs[0].usage.calls if replayable else 1
        test_calls += await scoring_calls(ctx) if testable and episode.learning.calls else 0
        if commented:
            await ctx.wait_for_budget()
        elif not await ctx.can_afford(1 + testable * self.reserve * test_calls):
            if self._failures(ctx, episode, memo) >= wanted and not ctx.state.get("short"):  # said once
                ctx.state.set("short", True, shared=True)
                ctx.note("a lesson has to wait until the budget has room to write and test it. Raise extra_calls")
            return []
        # A comment is about its own task. Other failures would only blur what it asks for.
        past = [] if commented else await ctx.episodes(limit=max(100, 8 * wanted))
        past = [one for one in past if one.id != episode.id and one.number >= memo["fell"]]
        failed = [one for one in past if one.number > memo["after"] and self._failed(one)]
        failures = await self._alike(ctx, episode, [one for one in failed if _blamed(one) == _blamed(episode)])
        if 1 + len(failures) < wanted or (testable and sum(one.task.type == z for one in past) < self.cluster + 2):
            return []
        latest = {"after": max(episode.number, memo["after"]), "tries": memo["tries"] + (not commented)}
        ctx.state.set(f"type/{z}", memo | latest)
        failures = [episode, *failures[: self.cluster - 1]]
        successes = [one for one in past if one.task.type == z and self._succeeded(one)][:2]
        rules = ctx.insights(kind="lesson", holders=[name for one in faulty for name in (one.profile, one.agent)])
        rules = [one for one in rules if one.type in (None, z)][-_RULES_SHOWN:]
        wrote = await ctx.ask_json(_prompt(ctx, faulty, rules, failures, successes), _Lesson, by=teacher)
        if wrote is None:
            return []
        origin = Origin(
            profile=teacher.id,
            episodes=tuple(one.id for one in failures + successes),
            read=tuple(one.id for one in rules),
        )
        return [Insight(text=wrote.lesson.strip(), type=z, origin=origin, data={DataKey.COMMENTED: commented})]

    def _memo(self, ctx: Context, z: str | None) -> dict[str, int]:
        """When the pool's scores fall, the rules may have changed, so earlier tries and tasks no longer count."""
        memo: dict[str, int] = ctx.state.get(f"type/{z}", {"after": 0, "tries": 0, "fell": 0})
        if (fell := last_fall(ctx, z)) > memo["fell"] + _SAME_FALL:
            return {"after": fell - 1, "tries": 0, "fell": fell}
        return memo

    def _wanted(self, ctx: Context, z: str | None, tries: int) -> int:
        """Lessons that came to nothing on other types count half: a model that can't write them fails everywhere."""
        kept = Counter(one.type for one in ctx.insights(kind="lesson") if one.origin.plugin == self.name)
        types = [key.removeprefix("type/") for key in ctx.state.keys() if key.startswith("type/")]  # noqa: SIM118
        elsewhere = [ctx.state.get(f"type/{other}")["tries"] - kept[other] for other in types if other != z]
        return int(self.cluster * 2 ** (max(0, tries - kept[z]) + max(0, sum(elsewhere)) // max(2, len(elsewhere))))

    def _too_few(self, ctx: Context, episode: Episode, memo: dict[str, int], wanted: int) -> bool:
        """A young type may find its cluster among the others."""
        rated = sum(len(ctx.skill(profile, episode.task.type).recent) for profile in ctx.profiles)
        return episode.score is not None and rated > _YOUNG and self._failures(ctx, episode, memo) < wanted

    def _failures(self, ctx: Context, episode: Episode, memo: dict[str, int]) -> int:
        """Since the type's last lesson. They are counted from the skills, which spares reading episodes."""
        bar = 1 if episode.blame or isinstance(episode.expected, dict) else self.threshold
        credits = [credit for profile in ctx.profiles for credit in ctx.skill(profile, episode.task.type).recent]
        return len({number for number, score in credits if number > memo["after"] and score < bar})

    def _failed(self, episode: Episode) -> bool:
        """Feedback without a score is a comment or a correction, so something was amiss."""
        if not episode.comment and any(id not in a.insights for a in episode.attempts for id in a.trials):
            return False  # the lesson that was left out may be the cure
        return not self._succeeded(episode)

    def _succeeded(self, episode: Episode) -> bool:
        """One wrong field among several is a failure, however good the mean is."""
        if episode.score is None or (episode.score < 1 and (episode.blame or isinstance(episode.expected, dict))):
            return False
        return min(episode.score, *episode.credits.values(), 1) >= self.threshold

    async def _alike(self, ctx: Context, episode: Episode, others: list[Episode]) -> list[Episode]:
        if not others:
            return []
        vectors = await ctx.embed([one.task.query for one in (episode, *others)])
        near = sorted(zip(vectors[1:] @ vectors[0], others, strict=True), key=lambda pair: -pair[0])
        return [one for cosine, one in near if one.task.type == episode.task.type or cosine >= self.similarity]


def _blamed(episode: Episode) -> tuple[str, ...]:
    return episode.blame.seats if episode.blame else ()


def _prompt(
    ctx: Context, faulty: list[Attempt], rules: list[Insight], failures: list[Episode], successes: list[Episode]
) -> str:
    in_team = len(failures[0].runs[failures[0].chosen].attempts) > 1
    seats = list({one.agent: one for one in faulty}.values())[: None if in_team else 1]
    who = ", ".join(quote(one.agent) for one in seats) if in_team else "the agent"
    lines = ["A team of agents works on tasks." if in_team else "An agent works on tasks."]
    for seat in seats:
        lines += [f"One of them is {quote(seat.agent)}."] * in_team + setting(ctx, seat)
    lines += [f"A rule that it already has: {quote(rule.text)}" for rule in rules]
    good = "\n\n".join(case(one, one.answer) for one in successes)
    return ctx.prompt(
        "codream",
        setting="\n".join(lines),
        who=who,
        failures="\n\n".join(_contrasted(ctx, one) for one in failures),
        successes=good and ctx.prompt("codream_successes", cases=good) + "\n\n",
    )


def _contrasted(ctx: Context, episode: Episode) -> str:
    """The worst answer to the task, beside a better one if another member of the pool gave one."""
    runs = sorted(
        (run for run in episode.last_runs if run.profile in episode.credits),
        key=lambda run: episode.credits[run.profile],
    )
    if not runs or episode.credits[runs[0].profile] == episode.credits[runs[-1].profile]:
        return case(episode, episode.answer)
    return f"{case(episode, runs[0].answer)}\n{ctx.prompt('codream_teammate', answer=quote(runs[-1].answer))}"
