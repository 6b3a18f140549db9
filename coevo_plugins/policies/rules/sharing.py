"""Proposes one rule for all scopes, where staff have given it in several, or several report the same mistake."""

from collections import Counter
from collections.abc import Sequence

from pydantic import Field

from coevo_plugins import (
    AllScopes,
    Candidate,
    Change,
    Context,
    DataKey,
    Episode,
    Evidence,
    Insight,
    Origin,
    Plugin,
    UpdateInsight,
    hookimpl,
    in_force,
)
from coevo_plugins.policies.common.outcomes import at_fault
from coevo_plugins.policies.rules import book, mistakes
from coevo_plugins.policies.rules.routing import same_job

SCOPES = 3
_TASKS = 6  # that a rule is screened on
CALLS = 1 + 2 * _TASKS
"""About what it takes to write a rule and screen it."""
_PASS = 0.6  # a score below this is a mistake
_KEPT_BACK = 2  # failures that the writer doesn't see, to test its rule on
_FAILURES, _SUCCESSES = 8, 4  # the most that it is shown
_EACH = 2  # tasks from one scope
_READ = 200
_MISTAKE = "mistake"  # in a rule's `data`: a hash of the mistake that it is for
_SHORT = "A rule for all scopes has to wait until the budget has room to test it. To speed that up, raise extra_calls."


class Sharing(Plugin):
    """Each scope counts once, however often it repeats itself. A proposal is screened first, and waits for approval."""

    name = "sharing"
    scopes: int = Field(default=SCOPES, ge=2)
    """How many scopes must give a rule, or report a mistake. That many acting together can cause a proposal."""
    automatic: bool = False
    """Whether a proposal that passes its screen goes on trial without approval."""

    @hookimpl
    async def coevo_share_insights(self, ctx: Context, episode: Episode, scopes: AllScopes) -> list[Change]:
        changes: list[Change] = []
        if book.rules_given(episode) or ctx.state.get("due"):
            changes = await self._from_staff(ctx, episode, scopes)
        if ctx.has_model and _failed(episode) and not changes:
            changes = await self._from_mistake(ctx, episode, scopes)
        return changes

    async def _from_staff(self, ctx: Context, episode: Episode, scopes: AllScopes) -> list[Change]:
        """The same words in several scopes are shared as they are. Different words are left to the writer."""
        groups: dict[tuple[str, str | None], list[Insight]] = {}
        for one in scopes.lessons():
            if one.author == "staff" and one.is_order and not one.pinned:
                groups.setdefault((one.text, one.type), []).append(one)
        shared = {(one.text, one.type): one for one in (*_waiting(ctx), *_shared(ctx))}
        changes = [change for at, copies in groups.items() if at in shared for change in _absorbed(shared[at], copies)]
        due = [copies for at, copies in groups.items() if at not in shared and self._is_due(ctx, copies)]
        now = next((copies for copies in due if copies[0].type in (None, episode.task.type)), None)
        proposed = [await self._copy(ctx, scopes, now)] if now and await _can_screen(ctx, episode) else []
        ctx.state.set("due", len(due) > len(proposed))
        return [*changes, *proposed]

    def _is_due(self, ctx: Context, copies: Sequence[Insight]) -> bool:
        """Each try that came to nothing doubles the scopes that it takes."""
        tries = sum(rule.text == copies[0].text for one in ctx.trials(limit=_READ) for rule in one.candidate.insights)
        return bool(len({one.scope for one in copies}) >= self.scopes * 2**tries)

    async def _copy(self, ctx: Context, scopes: AllScopes, copies: Sequence[Insight]) -> Candidate:
        firsts = list({one.scope: one for one in reversed(copies)}.values())[::-1]
        sources = tuple(one.origin.episodes[-1] for one in firsts[-self.scopes :])
        past, pool = await scopes.episodes(type=copies[0].type), book.whole_pool(ctx)
        rule = Insight(
            text=firsts[-1].text,
            type=copies[0].type,
            holders=tuple(dict.fromkeys(name for one in copies for name in one.holders if name in pool)),
            except_for=firsts[-1].except_for,
            replaces=tuple(dict.fromkeys(id for one in copies for id in (one.id, *one.rivals))),
            origin=Origin(episodes=sources),
            data={DataKey.COMMENTED: True},
        )
        # The scopes that have the rule already would show nothing.
        others = [one for one in past if one.task.scope not in {copy.scope for copy in copies}]
        near = await _nearest(ctx, [rule.text, *(one.task.topic for one in past if one.id in sources)], others)
        return self._proposal(rule, near, f"staff gave it in {len(firsts)} scopes")

    async def _from_mistake(self, ctx: Context, episode: Episode, scopes: AllScopes) -> list[Change]:
        key, type = mistakes.key_of(episode), book.named_type(episode.task)
        after, tries = ctx.state.get(key, [0, 0])
        waiting = [
            one for one in _waiting(ctx) if one.data.get(_MISTAKE) == key or one.text in book.rules_given(episode)
        ]
        if waiting:
            ctx.state.set(key, [max(after, episode.number), tries])  # these failures will be no news once it is decided
            return []
        rules = [one for one in _shared(ctx) if one.named_type in (None, type)]
        cures = [one for one in rules if one.data.get(_MISTAKE) == key or one.text in book.rules_given(episode)]
        after = max([after, *(one.origin.number for one in cures)])
        failures = [one for one in await scopes.episodes(type=type, failed=True, limit=100) if one.number > after]
        failures = [one for one in failures if _failed(one) and not _went_without(one, cures)]
        failures = await mistakes.like(ctx, episode, failures) if self._many(failures) else []
        wanted = (self.scopes + _KEPT_BACK) * 2 ** max(0, tries - len(cures))
        if not self._many(failures) or len(failures) < wanted or not await _can_screen(ctx, episode):
            return []
        ctx.state.set(key, [max(one.number for one in failures), tries + 1])
        failures, past = _in_turn(failures), await scopes.episodes(type=type)
        kept_back = failures[self.scopes :][:_KEPT_BACK]
        shown = [one for one in failures if one not in kept_back][:_FAILURES]
        rest = [one for one in past if one.id not in {known.id for known in (*shown, *kept_back)}]
        near = await _nearest(ctx, [one.task.topic for one in failures], rest)
        successes = [one for one in near[_TASKS - _KEPT_BACK :] if one.score == 1][:_SUCCESSES]
        if (text := await mistakes.write(ctx, shown, successes, rules, past)) is None:
            return []
        origin = Origin(episodes=tuple(one.id for one in (*shown, *successes)), read=tuple(one.id for one in rules))
        rule = Insight(text=text, type=type, holders=tuple(same_job(ctx, episode)), origin=origin, data={_MISTAKE: key})
        reason = f"{len({one.task.scope for one in failures})} scopes reported the same mistake"
        return [self._proposal(rule, [*kept_back, *near], reason)]

    def _proposal(self, rule: Insight, tasks: Sequence[Episode], reason: str) -> Candidate:
        """A small model may ignore a right rule until it has worked examples, so staff's need only do no harm."""
        held = {"status": "pending", "evidence": Evidence(verdict=f"{reason}, so it is proposed for all")}
        return Candidate.model_validate(
            {
                "changes": [rule if self.automatic else rule.model_copy(update=held)],
                "type": rule.type,
                "tasks": [one.id for one in tasks[:_TASKS]],
                "claim": "harmless" if rule.author == "staff" else "helps",
                "reason": reason,
            }
        )

    def _many(self, episodes: Sequence[Episode]) -> bool:
        return len({one.task.scope for one in episodes}) >= self.scopes


def _failed(episode: Episode) -> bool:
    return episode.score is None or episode.score < _PASS


def _shared(ctx: Context) -> list[Insight]:
    return in_force(ctx.insights(kind="lesson", holders=book.whole_pool(ctx)))


def _waiting(ctx: Context) -> list[Insight]:
    return ctx.insights(kind="lesson", holders=book.whole_pool(ctx), pending=True, limit=_READ)


def _absorbed(shared: Insight, copies: Sequence[Insight]) -> list[UpdateInsight]:
    covered = [one for one in copies if {*one.holders} <= {*shared.holders} and {*one.rivals} <= {*shared.replaces}]
    new = tuple(one.id for one in covered if one.id not in shared.replaces)
    reason = "staff gave the same rule in more scopes"
    return [UpdateInsight(insight=shared.id, replaces=new, reason=reason)] if new and shared.author == "staff" else []


def _went_without(episode: Episode, cures: Sequence[Insight]) -> bool:
    """Whether the rule for this mistake was not shown, as in its A/B test, or because it came later."""
    return any(all(cure.id not in attempt.insights for attempt in episode.attempts) for cure in cures)


def _in_turn(episodes: Sequence[Episode]) -> list[Episode]:
    """Every scope's first, and then every scope's second, so that none decides a test."""
    seen, rounds = Counter[str | None](), []
    for episode in episodes:
        seen[episode.task.scope] += 1
        rounds.append(seen[episode.task.scope])
    return [one for wanted in range(1, _EACH + 1) for at, one in zip(rounds, episodes, strict=True) if at == wanted]


async def _nearest(ctx: Context, to: Sequence[str], among: Sequence[Episode]) -> list[Episode]:
    """The tasks that a rule about these texts is likeliest to touch, whatever their scores."""
    if not among:
        return []
    vectors = await ctx.embed([*to, *(one.task.topic for one in among)])
    closeness = vectors[len(to) :] @ vectors[: len(to)].mean(axis=0)
    return _in_turn([among[at] for at in (-closeness).argsort(kind="stable")])


async def _can_screen(ctx: Context, episode: Episode) -> bool:
    """Whether the budget has room for it. An agent that can be neither replayed nor rehearsed needs none."""
    able = any(ctx.can_replay(episode, one) for one in ctx.leads) or any(
        ctx.can_rehearse(episode, one) for one in at_fault(episode)
    )
    enough = not able or await ctx.can_afford(CALLS * episode.runs[0].usage.calls)
    ctx.warn("budget", None if enough else _SHORT)
    return enough
