"""The `rqgm` policy: the Red Queen Gödel Machine (arXiv 2606.26294). It has been shown to help only in simulation.

At the end of each epoch, a model rewrites the judge's guidance from its mistakes. The new version replaces the current
one if it agrees with held-out real feedback more often.
"""

import zlib

from pydantic import BaseModel, Field

from coevo_plugins import Change, Context, Episode, Insight, VoidScores, hookimpl
from coevo_plugins.policies.common.wording import flaw
from coevo_plugins.policies.experimental.judging.judge import Judge
from coevo_plugins.policies.experimental.judging.verdicts import can_test, is_good, quote_untagged, task_with_steps

_READ = 400


class _Guidance(BaseModel):
    guidance: str


class _Version(BaseModel):
    guidance: str = ""
    parent: int | None = None
    right: int = 0
    wrong: int = 0


class _Contest(BaseModel):
    """A comparison of new guidance with the current one. On a tight budget it spans several calls of the hook."""

    challenger: int
    left: list[str]
    marks: dict[str, tuple[bool, bool]] = Field(default_factory=dict)
    """By episode id, whether the current and the new guidance each agreed with the real feedback."""


class _Lineage(BaseModel):
    versions: list[_Version] = Field(default_factory=lambda: [_Version()])
    incumbent: int = 0
    epoch: int = 0
    began: int = 0
    """How many real ratings there were when the epoch began."""
    fooled: list[str] = Field(default_factory=list)
    """The episodes that either version got wrong in the last contest. They are used again in the next."""
    contest: _Contest | None = None


class RedQueen(Judge):
    """A judge whose guidance is improved from real feedback. It has been shown to help only in simulation."""

    name = "rqgm"
    first_epoch: int = Field(default=20, ge=1)
    """The first epoch's length, in unscoped episodes with a real score. Each epoch is twice as long as the last."""
    held_out: int = Field(default=20, ge=1)
    """How many of the latest held-out ratings the two versions are compared on."""
    least: int = Field(default=8, ge=1)
    """The fewest held-out ratings that are needed to replace the judge."""
    studied: int = Field(default=8, ge=1)
    """How many rated answers the version being rewritten is run on, to find its mistakes."""
    quantile: float = Field(default=0.05, gt=0, lt=1)
    """The versions are compared by this lower quantile of their estimated accuracy."""

    def guidance(self, ctx: Context) -> str:
        lineage = _load(ctx)
        return lineage.versions[lineage.incumbent].guidance

    @hookimpl
    async def coevo_periodic(self, ctx: Context, episode: Episode) -> list[VoidScores]:
        if can_test(episode) and episode.task.scope is None:
            ctx.state.add("ratings")
        return await super().coevo_periodic(ctx, episode)

    @hookimpl
    async def coevo_evolve_population(self, ctx: Context) -> list[Change]:
        lineage = _load(ctx)
        over = ctx.state.get("ratings", 0) - lineage.began >= self.first_epoch * 2**lineage.epoch
        if not over or not ctx.has_model or not await ctx.can_afford(2 if lineage.contest else self.studied + 1):
            return []
        rated = [one for one in await ctx.episodes(limit=_READ, real=True) if can_test(one)]
        # Split by a hash of the text, so that a repeated task is either always held out or never.
        held = {one.id: one for one in rated if zlib.crc32(one.task.text.encode()) % 3}
        if lineage.contest is None:
            if len(held) < self.least:
                return []
            await self._challenge(ctx, lineage, [one for one in rated if one.id not in held], list(held))
        changes = await self._compete(ctx, lineage, held)
        if lineage.contest is None:
            lineage.epoch, lineage.began = lineage.epoch + 1, ctx.state.get("ratings")
        ctx.state.set("lineage", lineage.model_dump(mode="json"))
        return changes

    async def _challenge(self, ctx: Context, lineage: _Lineage, open: list[Episode], held: list[str]) -> None:
        parent = _draw_parent(ctx, lineage.versions)
        guidance = lineage.versions[parent].guidance
        missed = [one for one in open[: self.studied] if not await self.agrees(ctx, one, guidance)]
        if not missed:
            ctx.note("the judge stays: it agreed with every rating that it was tried on")
            return
        cases = "\n\n".join(
            ctx.prompt(
                "rqgm_case",
                task=task_with_steps(one.task, one.runs[one.chosen], one.answer),
                answer=quote_untagged(one.answer),
                truth="good" if is_good(one) else "bad",
            )
            for one in missed[:4]
        )
        prompt = ctx.prompt("rqgm", guidance=quote_untagged(guidance or "none"), cases=cases)
        prompt = Insight(kind="note", text=prompt).masked().text  # every scope's judge reads what is written from it
        wrote = await ctx.ask_json(prompt, _Guidance, role="meta")
        if wrote is None or flaw(wrote.guidance, 800) or wrote.guidance == self.guidance(ctx):
            ctx.note("the judge stays: no usable new guidance was written")
            return
        lineage.versions.append(_Version(guidance=wrote.guidance, parent=parent))
        test = dict.fromkeys(held[: self.held_out] + lineage.fooled[-self.held_out :])
        lineage.contest = _Contest(challenger=len(lineage.versions) - 1, left=list(test))

    async def _compete(self, ctx: Context, lineage: _Lineage, held: dict[str, Episode]) -> list[Change]:
        if (contest := lineage.contest) is None:
            return []
        old, new = lineage.versions[lineage.incumbent], lineage.versions[contest.challenger]
        while contest.left:
            if not await ctx.can_afford(2):
                return []
            if one := held.get(contest.left.pop()):
                contest.marks[one.id] = (
                    await self.agrees(ctx, one, old.guidance),
                    await self.agrees(ctx, one, new.guidance),
                )
        from scipy.stats import beta

        count, rights = len(contest.marks), [sum(marks[side] for marks in contest.marks.values()) for side in (0, 1)]
        for version, right in zip((old, new), rights, strict=True):
            version.right, version.wrong = version.right + right, version.wrong + count - right
        lineage.contest, lineage.fooled = None, [id for id, marks in contest.marks.items() if not all(marks)]
        before, after = (beta.ppf(self.quantile, 1 + right, 1 + count - right) for right in rights)
        finding = f"on {count} held-out ratings it was right {rights[0]} times, and its challenger {rights[1]}"
        if after <= before or count < self.least:
            ctx.note(f"the judge stays: {finding}")
            return []
        lineage.incumbent = contest.challenger
        ctx.note(f"the judge is now {self.version(new.guidance)}: {new.guidance}")
        return [VoidScores(judge=self.version(old.guidance), reason=f"the judge was replaced: {finding}")]


def _load(ctx: Context) -> _Lineage:
    return _Lineage.model_validate(ctx.state.get("lineage", {}))


def _draw_parent(ctx: Context, versions: list[_Version]) -> int:
    """Choose the version to rewrite by Thompson sampling. A version's record includes its descendants' records."""
    rights, wrongs = [one.right for one in versions], [one.wrong for one in versions]
    for at in reversed(range(len(versions))):
        if (parent := versions[at].parent) is not None:
            rights[parent] += rights[at]
            wrongs[parent] += wrongs[at]
    return max(range(len(versions)), key=lambda at: ctx.rng.betavariate(1 + rights[at], 1 + wrongs[at]))
