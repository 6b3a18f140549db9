"""Proposes one rule for all scopes, where staff have given it in several, or several report the same mistake."""

import hashlib
from collections.abc import Sequence

from pydantic import Field

from coevo_plugins import (
    AllScopes,
    Change,
    Context,
    DataKey,
    Episode,
    Insight,
    Origin,
    Plugin,
    UpdateInsight,
    hookimpl,
    in_force,
)
from coevo_plugins.policies.common.orders import draws_on_data
from coevo_plugins.policies.rules import book, exam, rulings
from coevo_plugins.policies.rules.replay import described, vetted
from coevo_plugins.policies.rules.rivals import Rivals
from coevo_plugins.policies.rules.routing import same_job
from coevo_plugins.policies.rules.sharing import mistakes, panel
from coevo_plugins.policies.rules.trials import MISTAKE

_KEPT_BACK = 2  # failures that the writer doesn't see, to test its rule on
_FAILURES, _SUCCESSES = 8, 4  # the most that it is shown
_STAFF_TASKS = 4
_SHORT = "A rule for all scopes has to wait until the budget has room to test it. To speed that up, raise extra_calls."


class Sharing(Plugin):
    """Each scope counts once, however often it repeats itself. A proposal is tested first, and waits for approval."""

    name = "sharing"
    scopes: int = Field(default=3, ge=2)
    """How many scopes must give a rule, or report a mistake. That many acting together can cause a proposal."""
    automatic: bool = False
    """Whether a proposal goes live without approval, if its test showed a gain and it overrules no person's rule."""
    tasks: int = Field(default=6, ge=_STAFF_TASKS)
    """The most tasks that a model's rule is tested on."""
    threshold: float = Field(default=0.6, ge=0, le=1)
    """A score below this is a mistake."""
    similarity: float = 0.4
    """Where feedback has no short right answer, mistakes are the same if their comments or tasks are this similar."""

    @property
    def calls(self) -> int:
        """About what it takes to write a rule and test it."""
        return 1 + 2 * self.tasks

    @hookimpl
    async def coevo_share_insights(self, ctx: Context, episode: Episode, scopes: AllScopes) -> list[Insight | Change]:
        changes: list[Insight | Change] = []
        if book.gave_rule(episode) or ctx.state.get("due"):
            changes = await self._from_staff(ctx, episode, scopes)
        if ctx.has_model and self._failed(episode) and not changes:
            changes = await self._from_mistake(ctx, episode, scopes)
        return changes

    async def _from_staff(self, ctx: Context, episode: Episode, scopes: AllScopes) -> list[Insight | Change]:
        """The same words in several scopes are shared as they are. Different words are left to the writer."""
        groups: dict[tuple[str, str | None], list[Insight]] = {}
        for one in scopes.lessons():
            if one.author == "staff" and not one.input and not one.pinned:
                groups.setdefault((one.text, one.type), []).append(one)
        changes: list[Insight | Change] = []
        due = []
        shared = {(one.text, one.type): one for one in (*_waiting(ctx), *_shared(ctx))}
        for at, copies in groups.items():
            if known := shared.get(at):
                changes += _absorbed(known, copies)
            elif self._is_due(ctx, copies):
                due.append(copies)
        now = next((own for own in due if own[0].type in (None, episode.task.type)), None)
        proposed = await self._propose_copy(ctx, episode, scopes, now) if now else None
        ctx.state.set("due", len(due) > (proposed is not None))
        return [*changes, *(proposed or ())]

    def _is_due(self, ctx: Context, copies: Sequence[Insight]) -> bool:
        """One that failed its test is tried again at twice the scopes, and one that a person turned down never is."""
        count, (tried, id) = len({one.scope for one in copies}), ctx.state.get(_key(copies[0]), [0, None])
        if id is None:
            return count >= max(self.scopes, 2 * tried)
        return count >= self.scopes and ((earlier := ctx.insight(id)) is None or earlier.status == "withdrawn")

    async def _propose_copy(
        self, ctx: Context, episode: Episode, scopes: AllScopes, copies: Sequence[Insight]
    ) -> list[Insight] | None:
        """None if it has to wait for the budget."""
        firsts = list({one.scope: one for one in reversed(copies)}.values())[::-1]
        sources = tuple(one.origin.episodes[-1] for one in firsts[-self.scopes :])
        past = await scopes.episodes(type=copies[0].type)
        own = [one for one in past if any(one.id in copy.origin.episodes for copy in firsts)] or [episode]
        affordable = panel.questions(ctx, own[0], past, _STAFF_TASKS)
        if not await _can_afford(ctx, sum(one.calls for one in affordable) + 2 * bool(affordable)):
            return None
        near = await panel.nearest(ctx, own, [one for one in past if one not in own])
        asked = panel.questions(ctx, own[0], [*own[:_KEPT_BACK], *near, *own[_KEPT_BACK:]], _STAFF_TASKS)
        pool, rules = book.whole_pool(ctx), _shared(ctx, copies[0].type)
        rule = Insight(
            text=firsts[-1].text,
            type=copies[0].type,
            holders=tuple(dict.fromkeys(name for one in copies for name in one.holders if name in pool)),
            except_for=firsts[-1].except_for,
            origin=Origin(episodes=sources),
            data={DataKey.COMMENTED: True, MISTAKE: mistakes.key_of(own[0])},
        )
        similarity = (book.plugin_of(ctx, Rivals) or Rivals()).staff_similarity
        against = await rulings.contradicted(ctx, rule, rules, similarity)
        against += [one for one in rules if one not in against and any(one.id in copy.rivals for copy in copies)]
        rule = rule.model_copy(update={"replaces": tuple(one.id for one in (*copies, *against))})
        finding = await panel.sit(ctx, rule, rules, asked)
        # A small model may ignore a right rule until it has worked examples, so staff's need only do no harm.
        harmful = finding is not None and finding.after < finding.before
        ctx.state.set(_key(rule), [len(firsts), None if harmful else rule.id])
        if harmful:
            ctx.reject(rule, described(finding))
            return []
        reason = f"staff gave it in {len(firsts)} scopes"
        reason += "".join(f", and it would replace the rule {one.id}" for one in against)
        return [self._offered(rule, finding, reason, safe=all(one.author == "plugin" for one in against))]

    async def _from_mistake(self, ctx: Context, episode: Episode, scopes: AllScopes) -> list[Insight | Change]:
        key, type = mistakes.key_of(episode), book.named_type(episode.task)
        after, tries = ctx.state.get(key, [0, 0])
        if any(one.data.get(MISTAKE) == key for one in _waiting(ctx)):
            ctx.state.set(key, [max(after, episode.number), tries])  # these failures will be no news once it is decided
            return []
        rules = _shared(ctx, type)
        cures = [one for one in rules if one.data.get(MISTAKE) == key]
        after = max([after, *(one.origin.number for one in cures)])
        failures = [one for one in await scopes.episodes(type=type, failed=True, limit=100) if one.number > after]
        failures = [one for one in failures if self._failed(one) and not _went_without(one, cures)]
        failures = await mistakes.like(ctx, episode, failures, self.similarity) if self._many(failures) else []
        # Staff's words say what the rule is, so their own tasks can test it.
        told = self._many([one for one in failures if one.staff_comment or book.gave_rule(one)])
        wanted = (self.scopes + _KEPT_BACK * (not told)) * 2 ** max(0, tries - len(cures))
        if not self._many(failures) or len(failures) < wanted:
            return []
        failures, past = panel.in_turn(failures), await scopes.episodes(type=type)
        shown = [*failures[: self.scopes], *failures[self.scopes + self.tasks :]][:_FAILURES]
        kept_back = [*failures[self.scopes :], *(shown if told else ())][:_KEPT_BACK]
        rest = [one for one in past if one.id not in {known.id for known in (*shown, *kept_back)}]
        cost = 2 * sum(one.calls for one in panel.questions(ctx, episode, [*kept_back, *rest], self.tasks))
        if not await _can_afford(ctx, 1 + cost):
            return []
        ctx.state.set(key, [max(one.number for one in failures), tries + 1])
        near = await panel.nearest(ctx, failures, rest)
        asked = panel.questions(ctx, episode, [*kept_back, *near], self.tasks)
        successes = [one for one in near if one.score == 1 and all(one is not test.episode for test in asked)]
        successes = successes[:_SUCCESSES]
        if (text := await mistakes.write(ctx, shown, successes, rules, past)) is None:
            return []
        origin = Origin(episodes=tuple(one.id for one in (*shown, *successes)), read=tuple(one.id for one in rules))
        rule = Insight(text=text, type=type, holders=tuple(same_job(ctx, episode)), origin=origin, data={MISTAKE: key})
        finding = await panel.sit(ctx, rule, rules, asked)
        if finding and not (finding.clear if finding.could_gain else finding.helps):
            ctx.reject(rule, described(finding))
            return []
        reason = f"{len({one.task.scope for one in failures})} scopes reported the same mistake"
        return [self._offered(rule, finding, reason, safe=not draws_on_data(text, [*shown, *successes]))]

    def _offered(self, rule: Insight, finding: exam.Finding | None, reason: str, *, safe: bool) -> Insight:
        rule, gains = vetted(rule, finding), finding is not None and finding.gain > 0 and not finding.simulated
        return rule if self.automatic and safe and gains else book.pending(rule, f"{reason}, so it is proposed for all")

    def _failed(self, episode: Episode) -> bool:
        return episode.score is None or episode.score < self.threshold

    def _many(self, episodes: Sequence[Episode]) -> bool:
        return len({one.task.scope for one in episodes}) >= self.scopes


def _shared(ctx: Context, *type: str | None) -> list[Insight]:
    """The rules that all scopes have: for one type, if that is given."""
    rules = ctx.insights(kind="lesson", holders=book.whole_pool(ctx), limit=book.NEWEST)
    return in_force([one for one in rules if not type or one.named_type in (None, *type)])


def _waiting(ctx: Context) -> list[Insight]:
    return ctx.insights(kind="lesson", holders=book.whole_pool(ctx), pending=True, limit=book.NEWEST)


def _absorbed(shared: Insight, copies: Sequence[Insight]) -> list[UpdateInsight]:
    covered = [
        one for one in copies if set(one.holders) <= set(shared.holders) and set(one.rivals) <= {*shared.replaces}
    ]
    new = tuple(one.id for one in covered if one.id not in shared.replaces)
    reason = "staff gave the same rule in more scopes"
    return [UpdateInsight(insight=shared.id, replaces=new, reason=reason)] if new and shared.author == "staff" else []


def _went_without(episode: Episode, cures: Sequence[Insight]) -> bool:
    """Whether the rule for this mistake was not shown, as in its A/B test, or because it came later."""
    return any(all(cure.id not in attempt.insights for attempt in episode.attempts) for cure in cures)


def _key(rule: Insight) -> str:
    return "b" + hashlib.sha256(repr((book.wording_of(rule.text), rule.type)).encode()).hexdigest()[:15]


async def _can_afford(ctx: Context, calls: int) -> bool:
    enough = not calls or await ctx.can_afford(calls)
    ctx.warn("budget", None if enough else _SHORT)
    return enough
