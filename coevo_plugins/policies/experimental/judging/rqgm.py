"""The `rqgm` policy: the Red Queen Gödel Machine (arXiv 2606.26294).

At the end of each epoch, a model rewrites the judge's guidance from its mistakes. The new version is a candidate, which
replaces the current one if it agrees with held-out real feedback more often.
"""

import zlib
from collections.abc import AsyncIterator, Sequence

from pydantic import BaseModel, Field

from coevo_plugins import Candidate, Context, Draw, Episode, Insight, Pair, SetState, Verdict, VoidScores, hookimpl
from coevo_plugins.gates import SequentialGate
from coevo_plugins.policies.common.wording import flaw
from coevo_plugins.policies.experimental.judging.judge import Judge
from coevo_plugins.policies.experimental.judging.verdicts import can_test, is_good, quote_untagged, task_with_steps

_READ = 400
_JUDGE = "judge"  # the key that an accepted candidate sets, to the checksum of its guidance
_STUDIED = 8  # rated answers that the parent is run on, to find its mistakes
_PAIR = 3  # calls for both judges' verdicts on one answer, if the first must be asked for its number
_LEAST = 8  # held-out ratings that it takes to replace the judge


class _Guidance(BaseModel):
    guidance: str


class _Version(BaseModel):
    guidance: str = ""
    parent: int | None = None
    right: int = 0
    wrong: int = 0


class _Contest(BaseModel):
    """The latest comparison of new guidance with the current one."""

    challenger: int
    left: list[str]
    marks: dict[str, tuple[bool, bool]] = Field(default_factory=dict)
    """By episode id, whether the current and the new guidance each agreed with the real feedback."""


class _Lineage(BaseModel):
    versions: list[_Version] = Field(default_factory=lambda: [_Version()])
    incumbent: int = 0
    """The version that judges until a candidate is accepted."""
    epoch: int = 0
    began: int = 0
    """How many real ratings there were when the epoch began."""
    fooled: list[str] = Field(default_factory=list)
    """The episodes that either version got wrong in the last contest. They are used again in the next."""
    contest: _Contest | None = None

    @property
    def waiting(self) -> bool:
        """Whether a challenger has yet to be tested in full."""
        return bool(self.contest and self.contest.left)

    def in_office(self, ctx: Context) -> _Version:
        accepted = (one for one in reversed(self.versions) if _checksum(one.guidance) == ctx.state.get(_JUDGE))
        return next(accepted, self.versions[self.incumbent])

    def save(self, ctx: Context) -> None:
        ctx.state.set("lineage", self.model_dump(mode="json"))


class RedQueen(Judge):
    """A judge whose guidance is improved from real feedback. It is experimental.

    The parent is chosen by Thompson sampling over the judges' family lines, and its mistakes come from a third of the
    rated tasks. The test set is the newest of the rest, with the answers that fooled a judge in the last test. The
    higher 5% quantile of Beta(1 + right, 1 + wrong) wins, and a tie keeps the present judge. At most the newest 1,000
    scores are recomputed.
    """

    name = "rqgm"
    first_epoch: int = Field(default=20, ge=1)
    """The first epoch's length, in unscoped episodes with a real score. Each epoch is twice as long as the last."""
    held_out: int = Field(default=20, ge=1)
    """How many of the latest held-out ratings the two versions are compared on."""
    quantile: float = Field(default=0.05, gt=0, lt=1)
    """The versions are compared by this lower quantile of their estimated accuracy."""

    def guidance(self, ctx: Context) -> str:
        return _load(ctx).in_office(ctx).guidance

    @hookimpl
    async def coevo_periodic(self, ctx: Context, episode: Episode) -> list[VoidScores]:
        if can_test(episode) and episode.task.scope is None:
            ctx.state.add("ratings")
        return await super().coevo_periodic(ctx, episode)

    @hookimpl
    async def coevo_evolve_population(self, ctx: Context) -> list[Candidate]:
        lineage = _load(ctx)
        over = ctx.state.get("ratings", 0) - lineage.began >= self.first_epoch * 2**lineage.epoch
        if not over or not ctx.has_model or not await ctx.can_afford(_PAIR if lineage.waiting else _STUDIED + 1):
            return []
        open, held = await _rated(ctx)
        if not lineage.waiting:
            if len(held) < _LEAST:
                return []
            await self._challenge(ctx, lineage, open, list(held))
        if (contest := lineage.contest) is None:
            return self._end_epoch(ctx, lineage)
        await self._mark(ctx, lineage, contest, held)
        if contest.left:
            lineage.save(ctx)
            return []
        tasks = tuple(id for id in contest.marks if id in held)
        old, new = lineage.in_office(ctx).guidance, lineage.versions[contest.challenger].guidance
        changes = (
            SetState(key=_JUDGE, value=_checksum(new), reason=f"the judge is now {self.version(new)}"),
            VoidScores(judge=self.version(old), reason="the judge was replaced"),
        )
        candidate = Candidate(changes=changes, tasks=tasks, reason=f"a new judge, {self.version(new)}")
        return self._end_epoch(ctx, lineage, candidate)

    @hookimpl
    def coevo_register_experiments(self) -> list["_Agreement"]:
        return [_Agreement()]

    @hookimpl
    def coevo_choose_gate(self, candidate: Candidate) -> "RedQueen | None":
        return self if candidate.plugin == self.name else None

    def decide(self, candidate: Candidate, seen: Sequence[Pair | Draw]) -> Verdict:
        """The paper's rule. The default gate would leave a close case to live tasks, which don't measure a judge."""
        from scipy.stats import beta

        pairs, count = [one for one in seen if isinstance(one, Pair)], len(candidate.tasks)
        rights = sum(one.before for one in pairs), sum(one.after for one in pairs)
        before, after = (beta.ppf(self.quantile, 1 + right, 1 + len(pairs) - right) for right in rights)
        outcome = "continue" if len(pairs) < count else "accept" if after > before and count >= _LEAST else "reject"
        reason = f"of {len(pairs)} held-out ratings, the judge matched {rights[0]:g} and the new one {rights[1]:g}"
        figures = SequentialGate().decide(candidate, seen)
        return figures.model_copy(update={"outcome": outcome, "reason": reason, "chance": 0})

    def _end_epoch(self, ctx: Context, lineage: _Lineage, *candidates: Candidate) -> list[Candidate]:
        lineage.epoch, lineage.began = lineage.epoch + 1, ctx.state.get("ratings")
        lineage.save(ctx)
        return list(candidates)

    async def _challenge(self, ctx: Context, lineage: _Lineage, open: list[Episode], held: list[str]) -> None:
        """Write a new version, and choose the ratings that it is to be tested on."""
        if last := lineage.contest:
            lineage.contest, lineage.fooled = None, [id for id, marks in last.marks.items() if not all(marks)]
        parent = _draw_parent(ctx, lineage.versions)
        guidance = lineage.versions[parent].guidance
        missed = [one for one in open[:_STUDIED] if not await self.agrees(ctx, one, guidance)]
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
        ctx.note(f"a new judge, {self.version(wrote.guidance)}, is to be tested: {wrote.guidance}")
        lineage.versions.append(_Version(guidance=wrote.guidance, parent=parent))
        test = dict.fromkeys(held[: self.held_out] + lineage.fooled[-self.held_out :])
        lineage.contest = _Contest(challenger=len(lineage.versions) - 1, left=list(test))

    async def _mark(self, ctx: Context, lineage: _Lineage, contest: _Contest, held: dict[str, Episode]) -> None:
        """As far as the budget goes, since a tight one may never have room for the whole contest at once."""
        versions = lineage.in_office(ctx), lineage.versions[contest.challenger]
        contest.left = [id for id in contest.left if id in held]
        while contest.left and await ctx.can_afford(_PAIR):
            episode = held[contest.left.pop(0)]
            old, new = [await self.agrees(ctx, episode, one.guidance) for one in versions]
            for version, right in zip(versions, (old, new), strict=True):
                version.right, version.wrong = version.right + right, version.wrong + (not right)
            contest.marks[episode.id] = old, new


class _Agreement:
    """An experiment: whether the judge, and then its challenger, agreed with each held-out rating in the contest."""

    async def cost(self, ctx: Context, candidate: Candidate) -> int | None:
        return 0 if candidate.plugin == RedQueen.name else None

    async def observe(self, ctx: Context, candidate: Candidate) -> AsyncIterator[Pair]:
        contest, (_, held) = _load(ctx).contest, await _rated(ctx)
        for id, (before, after) in contest.marks.items() if contest else ():
            if id in held:
                yield Pair(episode=held[id].number, before=before, after=after, how="held-out ratings")


async def _rated(ctx: Context) -> tuple[list[Episode], dict[str, Episode]]:
    """Those that the writer may see, and by id those that are held out. A repeated task is always on one side."""
    rated = [one for one in await ctx.episodes(limit=_READ, real=True) if can_test(one)]
    held = {one.id: one for one in rated if _checksum(one.task.text) % 3}
    return [one for one in rated if one.id not in held], held


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())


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
