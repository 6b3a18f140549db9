"""Proposes one rule for all scopes, where staff have given it in several, or several report the same mistake."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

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
    as_text,
    hookimpl,
    in_force,
    quotes,
    words,
)
from coevo_plugins.policies.common.outcomes import PASS, at_fault
from coevo_plugins.policies.common.quoting import case, numbered, quote, setting
from coevo_plugins.policies.common.wording import objection
from coevo_plugins.policies.rules import book
from coevo_plugins.policies.rules.route import same_job
from coevo_plugins.policies.rules.study import Edits

SCOPES = 3
_TASKS, _STAFF_TASKS = 6, 4  # that the budget must have room to screen a model's rule on, and staff's
CALLS = 1 + 2 * _TASKS
"""About what it takes to write a rule and screen it."""
_KEPT_BACK = 2  # failures that the writer doesn't see, to test its rule on
_FAILURES, _SUCCESSES = 8, 4  # the most that it is shown
_EACH = 2  # tasks from one scope
_READ = 200
_PROMPT_CHARS = 12_000
_ALIKE = 0.4  # in cosine similarity
_ROUND = re.compile(r"\d{1,3}([,.]?000?)*")  # a limit such as 200 may also be one task's amount
_CODE = re.compile(r"\w(?:[\w@.+/:#-]*\w)?", re.ASCII)
_MISTAKE = "mistake"  # in a rule's `data`: a hash of the mistake that it is for
_SHORT = "A rule for all scopes has to wait until the budget has room to test it. To speed that up, raise extra_calls."


class Sharing(Plugin):
    """Each scope counts once, however often it repeats itself. A proposal is screened first, and waits for approval.

    A mistake is the same if the agent did the same thing and should have done the same other thing, or else if the
    tasks are alike. Two of the five failures are kept back from the writer. Staff's rule is dropped if it breaks more
    past tasks than it fixes, and a model's unless it fixes more than it breaks.
    """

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
        proposed = [await self._copy(ctx, scopes, now)] if now and await _can_screen(ctx, episode, _STAFF_TASKS) else []
        ctx.state.set("due", len(due) > len(proposed))
        return [*changes, *proposed]

    def _is_due(self, ctx: Context, copies: Sequence[Insight]) -> bool:
        """After a try that came to nothing, it takes twice the scopes. One that was forgotten doesn't count."""
        if (count := len({one.scope for one in copies})) < self.scopes:
            return False
        tried = any(rule.text == copies[0].text for one in ctx.trials(limit=_READ) for rule in one.candidate.insights)
        return not tried or count >= 2 * int(ctx.state.get(_hash(copies[0].text), 0))

    async def _copy(self, ctx: Context, scopes: AllScopes, copies: Sequence[Insight]) -> Candidate:
        firsts = list({one.scope: one for one in reversed(copies)}.values())[::-1]
        sources = tuple(one.origin.episodes[-1] for one in firsts[-self.scopes :])
        ctx.state.set(_hash(copies[0].text), len(firsts))
        past = await scopes.episodes(type=copies[0].type)
        pool = {name for profile in ctx.profiles for name in (profile.id, profile.agent)}
        rule = Insight(
            text=firsts[-1].text,
            type=copies[0].type,
            holders=tuple(dict.fromkeys(name for one in copies for name in one.holders if name in pool)),
            except_for=firsts[-1].except_for,
            replaces=tuple(dict.fromkeys(id for one in copies for id in (one.id, *one.rivals))),
            origin=Origin(episodes=sources),
            data={DataKey.COMMENTED: True},
        )
        # The scopes that have the rule already would show nothing, and no customer's rating can veto staff.
        others = [one for one in past if one.task.scope not in {c.scope for c in copies} and not one.from_customer]
        near = await _nearest(ctx, [rule.text, *(one.task.topic for one in past if one.id in sources)], others)
        return self._proposal(rule, near[:_STAFF_TASKS], f"staff gave it in {len(firsts)} scopes")

    async def _from_mistake(self, ctx: Context, episode: Episode, scopes: AllScopes) -> list[Change]:
        key, type = _key_of(episode), book.named_type(episode.task)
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
        failures = await _like(ctx, episode, failures) if self._many(failures) else []
        # Where staff have said what the rule is, no failure need be kept back to tell it from a guess.
        told = self._many([one for one in failures if one.staff_comment or book.rules_given(one)])
        wanted = (self.scopes + _KEPT_BACK * (not told)) * 2 ** max(0, tries - len(cures))
        if not self._many(failures) or len(failures) < wanted:
            return []
        past = await scopes.episodes(type=type)
        solved = sum(one.score == 1 or _wanted(one) is not None for one in past)  # a thumbs-down can't score a retry
        if not await _can_screen(ctx, episode, min(solved, _TASKS)):
            return []
        ctx.state.set(key, [max(one.number for one in failures), tries + 1])
        failures = _in_turn(failures)
        kept_back = failures[self.scopes :][:_KEPT_BACK]
        shown = [one for one in failures if one not in kept_back][:_FAILURES]
        rest = [one for one in past if one.id not in {known.id for known in (*shown, *kept_back)}]
        near = await _nearest(ctx, [one.task.topic for one in failures], rest)
        successes = [one for one in near[_TASKS - _KEPT_BACK :] if one.score == 1][:_SUCCESSES]
        if (text := await _write(ctx, shown, successes, rules, past)) is None:
            return []
        origin = Origin(episodes=tuple(one.id for one in (*shown, *successes)), read=tuple(one.id for one in rules))
        rule = Insight(text=text, type=type, holders=tuple(same_job(ctx, episode)), origin=origin, data={_MISTAKE: key})
        reason = f"{len({one.task.scope for one in failures})} scopes reported the same mistake"
        return [self._proposal(rule, [*kept_back, *near][: 2 * _TASKS], reason)]

    def _proposal(self, rule: Insight, tasks: Sequence[Episode], reason: str) -> Candidate:
        """A small model may ignore a right rule until it has worked examples, so staff's need only do no harm."""
        held = {"status": "pending", "evidence": Evidence(verdict=f"{reason}, so it is proposed for all")}
        return Candidate.model_validate(
            {
                "changes": [rule if self.automatic else rule.model_copy(update=held)],
                "type": rule.type,
                "tasks": [one.id for one in tasks] or rule.origin.episodes,  # which are never used, so it waits
                "claim": "harmless" if rule.author == "staff" else "helps",
                "reason": reason,
            }
        )

    def _many(self, episodes: Sequence[Episode]) -> bool:
        return len({one.task.scope for one in episodes}) >= self.scopes


def _failed(episode: Episode) -> bool:
    return episode.score is None or episode.score < PASS


def _shared(ctx: Context) -> list[Insight]:
    return in_force(ctx.insights(kind="lesson", holders=ctx.profiles))


def _waiting(ctx: Context) -> list[Insight]:
    return ctx.insights(kind="lesson", holders=ctx.profiles, pending=True, limit=_READ)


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


async def _can_screen(ctx: Context, episode: Episode, tasks: int) -> bool:
    """Whether the budget has room for it. An agent that can be neither replayed nor rehearsed needs none."""
    able = any(ctx.can_replay(episode, one) for one in ctx.leads) or any(
        ctx.can_rehearse(episode, one) for one in at_fault(episode)
    )
    enough = not able or await ctx.can_afford(1 + 2 * tasks * episode.runs[0].usage.calls)
    ctx.warn("budget", None if enough else _SHORT)
    return enough


def _key_of(episode: Episode) -> str:
    """The same for failures in which the same seats did the same thing, and should have done the same other thing."""
    faulty = at_fault(episode)
    done = book.action_of([call for one in faulty for call in one.tool_calls], episode.answer)
    seats = episode.blame.seats if episode.blame else episode.pool
    return _hash((book.named_type(episode.task), sorted(seats), done, _wanted(episode)))


def _hash(value: object) -> str:
    return "a" + hashlib.sha256(repr(value).encode()).hexdigest()[:15]  # never all digits, which would be text


def _wanted(episode: Episode) -> str | None:
    calls = episode.feedback.expected_calls if episode.feedback else None
    return book.action_of(calls or (), episode.expected) or ("" if calls is not None else None)


async def _like(ctx: Context, episode: Episode, failures: Sequence[Episode]) -> list[Episode]:
    """Without a short right answer to go by, the tasks or the comments have to be alike too."""
    key = _key_of(episode)
    same = [one for one in failures if _key_of(one) == key]
    if _wanted(episode) is not None or not same:
        return same
    vectors = await ctx.embed([text for one in (episode, *same) for text in (one.task.topic, one.comment or "")])
    tasks, comments = vectors[2::2] @ vectors[0], vectors[3::2] @ vectors[1]
    return [
        one
        for one, by_task, by_comment in zip(same, tasks, comments, strict=True)
        if (by_comment if episode.comment and one.comment else by_task) >= _ALIKE
    ]


async def _write(
    ctx: Context,
    failures: Sequence[Episode],
    successes: Sequence[Episode],
    rules: Sequence[Insight],
    everything: Sequence[Episode],
) -> str | None:
    """A rule that holds no scope's details. The writer gets one chance to take them out."""
    cases, shown = [case(one, one.answer) for one in (*failures, *successes)], [*failures, *successes]
    while sum(map(len, cases)) > _PROMPT_CHARS and len(cases) > SCOPES:
        cases.pop()
    texts = [f"({at}) {text}" for at, text in enumerate(cases, 1)]
    good = "\n\n".join(texts[len(failures) :])
    seats = {one.agent: one for one in at_fault(failures[0])}.values()
    lines = [line for seat in seats for line in setting(ctx, seat)]
    lines += ["Its rules so far:", numbered([one.task for one in rules])] if rules else []
    prompt = ctx.prompt(
        "sharing",
        setting="".join(f"{line}\n" for line in lines),
        failures="\n\n".join(texts[: len(failures)]),
        successes=good and ctx.prompt("codream_successes", cases=good) + "\n\n",
    )
    public = [ctx.prompt("sharing", setting="", failures="", successes=""), *(one.text for one in rules)]
    private = _private_terms(ctx, [*shown, *everything]) - _terms("\n".join(public))
    known, again = {book.wording_of(one.text) for one in rules}, ""
    for last in (False, True):
        reply = await ctx.ask_json(prompt + again, Edits)
        written = [one.rule.strip() for one in reply.add] if reply else []
        if not (text := next((one for one in written if book.wording_of(one) not in known), None)):
            ctx.note("the writer proposed no rule for the mistake that several scopes report")
            return None
        if (reason := _objection(text, shown, private)) is None:
            return text
        if last or not await ctx.can_afford(1):
            ctx.reject(Insight(text=text), reason)
            break
        again = "\n\n" + ctx.prompt("sharing_again", rule=quote(text), objection=reason)
    return None


def _objection(text: str, shown: Sequence[Episode], private: set[str]) -> str | None:
    if found := sorted(term for term in _terms(text) & private if not _ROUND.fullmatch(term)):
        return f"it has words from one customer alone: {', '.join(map(quote, found))}"
    said = [part for one in shown if one.untrusted for part in (one.comment, one.task.query, one.expected)]
    if any(quotes(text, as_text(part)) for part in said):
        return "it repeats a customer's words"
    return objection(text, shown)


def _private_terms(ctx: Context, episodes: Sequence[Episode]) -> set[str]:
    """A word that two scopes use is no detail of either."""
    by_scope: dict[str | None, set[str]] = {}
    for episode in episodes:
        told = [line for attempt in at_fault(episode) for line in setting(ctx, attempt)]
        by_scope.setdefault(episode.task.scope, set()).update(_terms("\n".join([case(episode, episode.answer), *told])))
    return {term for term, count in Counter(term for own in by_scope.values() for term in own).items() if count == 1}


def _terms(text: str) -> set[str]:
    """Words, and also whole addresses and codes, whose parts may each be common. So may a Chinese name's characters."""
    text = re.sub(r"\\[nrt]", " ", text.casefold())
    pairs = (a + b for a, b in pairwise(words(text)) if len(a + b) == 2 and not (a + b).isascii() and a + b in text)
    codes = (code for code in _CODE.findall(text) if not code.isalnum())
    return {*words(text), *codes, *pairs}
