"""The cascade: the cheapest agent that is likely to be right answers, and a doubtful answer moves the task up."""

import re
from collections.abc import Sequence

from pydantic import Field, JsonValue

from coevo_plugins import (
    CONTROL,
    Context,
    Episode,
    Plugin,
    Profile,
    Run,
    Structure,
    Task,
    as_text,
    hookimpl,
)
from coevo_plugins.policies.common import series
from coevo_plugins.policies.common.beliefs import beliefs, estimates
from coevo_plugins.policies.frugal import neighbours
from coevo_plugins.policies.frugal.agreement import Agreement
from coevo_plugins.policies.frugal.ledger import Ledger, Sign
from coevo_plugins.policies.teams import rescues
from coevo_plugins.policies.teams.retry import best
from coevo_plugins.policies.teams.selector import Thompson

_FIRST_TRIES = 15  # on each type, before a cheap agent may be passed over
_RATED_FIRST = 5  # scores that the most expensive agent needs, before another may answer unchecked
_CONFIDENT = 0.3
_EXPLORE = 0.04  # spent on a cheap agent that hasn't paid, as a share of the most expensive one's price


class Cascade(Plugin):
    """For a pool with `Policy.prices`. The verifier, examples or a second cheap agent check a cheap answer.

    Examples give signs: the answer is the one that they predict, another of theirs, one of the same form, or none of
    those. How often the cheap agent was right is measured for each type and sign. With a verifier, an agent is asked if
    its chance of passing is above its share of the top price. No agent runs after one that has called a tool.
    """

    name = "cascade"
    max_loss: float = Field(default=0.05, ge=0, le=1)
    """How much lower a cheap answer's expected score may be than that of the most expensive agent."""
    audit: float = Field(default=0.04, ge=0, le=1)
    """The share of acceptable cheap answers that are moved up anyway, to compare the two."""

    @hookimpl
    def coevo_register_structures(self) -> dict[str, Structure]:
        return {self.name: self._climb}

    @hookimpl
    def coevo_select_team(
        self, ctx: Context, task: Task, candidates: list[Profile], size: int | None
    ) -> list[Profile] | None:
        agents = {profile.agent for profile in candidates}
        if ctx.variant == CONTROL or len(agents) < 2 or (size or 1) > 1:
            return None
        unpriced = ", ".join(sorted(agents - ctx.policy.prices.keys()))
        ctx.warn(min(agents), f"The cascade is off, since prices= lacks {unpriced}." if unpriced else None)
        if unpriced or len({ctx.policy.cost(agent) for agent in agents}) < 2:
            return None
        *cheaper, top = ladder = _ladder(ctx, task, candidates)
        if size or not all(map(ctx.repeatable, ladder)):
            return [self._route(ctx, task, ladder)]
        if ctx.has_verifier:
            return ladder
        prose = series.read(ctx, f"prose#{top.agent}#{task.type}")
        if 2 * sum(prose) > len(prose):
            return [self._route(ctx, task, ladder)]
        worth = [one for one in cheaper if self._is_worth_trying(ctx, task, one, top)]
        if len(worth) == 1 and worth[0] is not cheaper[0]:  # it may pay only by agreeing with a cheaper one
            ledger = Ledger(ctx, worth[0].agent, task.type)
            worth = cheaper[:1] * (ledger.share_of(Sign.AGREED) > _share(ctx, cheaper[0], top)) + worth
        return [*worth, top]

    @hookimpl
    def coevo_choose_structure(self, ctx: Context, team: list[Profile]) -> str | None:
        prices = [ctx.policy.cost(profile.agent) for profile in team]
        known = [price for price in prices if price is not None]
        return self.name if len(known) == len(team) and known == sorted(known) and known[0] < known[-1] else None

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        if len(episode.runs) > 1 and episode.by_verifier:
            rescues.record(ctx, episode)
        if episode.judge not in (None, Agreement.name) or episode.recalled or not ctx.policy.prices:
            return
        last = episode.runs[-1]
        if last.attempts and not last.error:
            prose = last.key is None
            series.write(ctx, f"prose#{last.attempts[-1].agent}#{episode.task.type}", episode, prose)
        if episode.score is None or (episode.from_customer and episode.task.scope is None):
            return
        for entry in episode.data.get(self.name, ()):
            run = episode.runs[int(str(entry["run"]))]
            # Prose can't be told from the answer that was given, and would share its credit.
            own = episode.credits.get(run.profile, 0.0) if run is last or run.key else 0.0
            if run.profile not in episode.credits and not run.error:
                continue  # the scorer couldn't read it
            top = episode.credits.get(last.profile) if last.profile == entry["top"] else None
            Ledger(ctx, str(entry["agent"]), episode.task.type).put(episode, Sign(int(str(entry["sign"]))), own, top)

    def _route(self, ctx: Context, task: Task, ladder: list[Profile]) -> Profile:
        """Where an agent may run only once, or its answer can't be checked, the choice is made beforehand."""
        total, count = ctx.skill(ladder[-1], task.type).real
        if count < _RATED_FIRST:
            return ladder[-1]
        for one in ladder[:-1]:
            own, tried = ctx.skill(one, task.type).real
            if own >= tried * total / count - 1 and _is_new(ctx, task, one):  # until it is a whole task behind
                return one
        draws = Thompson().draw(beliefs({one.id: ctx.skills(one) for one in ladder}, task.type or ""), ctx.rng)
        return next(one for one in ladder if draws[one.id] >= max(draws.values()) - self.max_loss)

    def _is_worth_trying(self, ctx: Context, task: Task, cheap: Profile, top: Profile) -> bool:
        share = _share(ctx, cheap, top)
        if _is_new(ctx, task, cheap):
            return True
        accepted = Ledger(ctx, cheap.agent, task.type).share_accepted(self.max_loss)
        return accepted > share or ctx.rng.random() * share < _EXPLORE

    async def _climb(self, ctx: Context, task: Task, team: Sequence[Profile]) -> Run:
        if ctx.has_verifier:
            return await _until_it_passes(ctx, task, team)
        *cheaper, top = team
        said: set[str | None] = set()
        for profile in cheaper:
            try:
                run = await ctx.run(profile, task)
            except Exception:
                if ctx.seats[profile.agent].tools:
                    raise  # one of them may have run
                continue
            if any(attempt.tool_calls or (attempt.tools and not attempt.trace) for attempt in run.attempts):
                return run  # the next agent would do the same things again
            answer, agreed = run.extracted or run.answer, run.key is not None and run.key in said
            sign = Sign.UNLIKE if run.error else Sign.AGREED if agreed else await _sign(ctx, task, profile, answer)
            said.add(run.key)
            loss = Ledger(ctx, profile.agent, task.type).loss(sign)
            ctx.record(agent=profile.agent, run=run.number, top=top.id, sign=sign.value, loss=round(loss, 3))
            if not run.error and loss <= self.max_loss and ctx.rng.random() >= self.audit:
                return run
        return await ctx.run(top, task)


async def _until_it_passes(ctx: Context, task: Task, ladder: Sequence[Profile]) -> Run:
    """A cheaper agent is asked if its chance of passing is greater than its share of the most expensive one's price."""
    runs, failed, top = list[Run](), list[Profile](), ladder[-1]
    skills = estimates(ctx, ladder, task.type)
    for one in ladder:
        if one is not top:
            chance = skills[one.id]
            if failed:
                chance = ctx.rng.betavariate(*rescues.belief(ctx, task.type, failed, one, chance))
            pays = chance > _share(ctx, one, top) or (not failed and _is_new(ctx, task, one))
            # A cheap try needs room for the expensive one that may have to follow it.
            if not pays or not await ctx.can_afford(len(runs[:1]) + 1):
                continue
        try:
            runs.append(await ctx.run(one, task))
        except Exception:
            if one is top or ctx.seats[one.agent].tools:
                raise
            continue
        if runs[-1].passed or runs[-1].verified is None:  # a broken verifier would fail the next one too
            break
        failed.append(one)
    return best(runs[::-1])


def _share(ctx: Context, cheap: Profile, top: Profile) -> float:
    return (ctx.policy.cost(cheap.agent) or 0) / (ctx.policy.cost(top.agent) or 1)


def _is_new(ctx: Context, task: Task, cheap: Profile) -> bool:
    """Whether a cheap agent has one of its first tries left, which this uses up."""
    if new := ctx.state.get(key := f"tries#{cheap.agent}#{task.type}", 0) < _FIRST_TRIES:
        ctx.state.add(key, shared=True)
    return bool(new)


def _ladder(ctx: Context, task: Task, candidates: list[Profile]) -> list[Profile]:
    """The best profile at each price, the cheapest first. A fork serves only its own types."""
    skills = estimates(ctx, candidates, task.type)
    suited = [one for one in candidates if one.parent is None or ctx.skill(one, task.type).count] or candidates
    ranked = sorted(suited, key=lambda one: -skills[one.id])
    best = {ctx.policy.cost(one.agent) or 0: one for one in reversed(ranked)}
    return [best[price] for price in sorted(best)]


async def _sign(ctx: Context, task: Task, profile: Profile, answer: JsonValue) -> Sign:
    examples = await neighbours.nearest(ctx, task, profile)
    if (guess := await neighbours.guess(ctx, examples)) and neighbours.agree(guess.answer, answer):
        return Sign.CONFIRMED if guess.confidence >= _CONFIDENT else Sign.LIKELY
    if any(neighbours.agree(one.output, answer) for one in examples):
        return Sign.LIKELY if not guess and neighbours.agree(examples[0].output, answer) else Sign.KNOWN
    return Sign.SAME_FORM if _form(answer) in {_form(one.output) for one in examples} else Sign.UNLIKE


def _form(answer: JsonValue) -> str:
    """Such as "9999-99-99" for a date, or "A, Aa" for a name."""
    text = re.sub(r"\d", "9", as_text(answer).strip())
    return re.sub(r"[^\W\d_]+", lambda word: "a" if word[0].islower() else "A" if word[0].isupper() else "Aa", text)
