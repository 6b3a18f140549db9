"""A model edits the rulebook: when it is asked, what it is shown, and the candidate that its edits become.

This is CoDream on a budget. The writer is asked less often where its edits keep coming to nothing.
"""

from collections.abc import Sequence

from pydantic import Field, JsonValue

from coevo_plugins import (
    Candidate,
    Context,
    DataKey,
    Episode,
    Insight,
    Origin,
    Plugin,
    Trial,
    UpdateInsight,
    hookimpl,
)
from coevo_plugins.policies.common.beliefs import last_fall
from coevo_plugins.policies.common.outcomes import PASS, at_fault, scoring_calls, unreadable
from coevo_plugins.policies.common.wording import objection
from coevo_plugins.policies.rules import book, route, share, worked
from coevo_plugins.policies.rules.study import KEPT_BACK, MOST_EDITS, Edits, NewRule, Study, author, prepare, prompt_for
from coevo_plugins.policies.rules.teammates import tools_in

_ALIKE = 0.4  # the cosine similarity at which a failure of another type joins the cluster
_AT_ONCE = 2  # edits on trial for one type
_IDLE = 12  # tasks
_YOUNG = 10  # rated tasks
_SAME_FALL = 20  # episodes by which the estimate of where one fall began may wander
_FAILING = 3  # edits in a row
_REJECTED_SHOWN = 8
_EXAMPLE_CALLS = 3  # about what worked examples cost
_COPIED = ("text", "type", "scope", "holders", "position", "origin", "data")


class CoDream(Plugin):
    """Each edit is one candidate, so its rules stand or fall together.

    After `cluster` similar failures, a model proposes up to four edits. Four more tasks are kept back to screen them
    on. Without `model=`, the strongest profile's model writes.
    """

    name = "codream"
    cluster: int = Field(default=3, ge=1)
    """Failures to wait for. It doubles with each edit for the type that came to nothing."""
    worked_examples: bool = True
    """Whether an edit comes with worked examples, where the agent can be shown them."""

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Candidate]:
        # In a pool, the weak agent may never be chosen again, so the strong one's success is an occasion too.
        contrast = len({profile.agent for profile in ctx.leads}) > 1 and _succeeded(episode)
        if not ctx.has_model or not (contrast or _failed(ctx, episode)):
            return []
        z, memo, trials = episode.task.type, self._memo(ctx, episode.task.type), ctx.trials()
        _warn_if_failing(ctx, trials)
        wanted, type = self._wanted(ctx, z, memo["tries"], trials), book.named_type(episode.task)
        if contrast and _is_benched(ctx, episode, memo):
            wanted = 1
        busy = sum(one.verdict.outcome == "continue" and one.candidate.type == type for one in trials) >= _AT_ONCE
        enough = self._failures(ctx, episode, memo) >= wanted
        if busy or not (enough or (not contrast and _may_borrow(ctx, episode))):
            return []
        test_calls, seats = await _test_calls(ctx, episode), ctx.seats
        able = any(seats[one.agent].hides_checks for one in at_fault(episode) if one.agent in seats)
        with_examples = self.worked_examples and able and bool(test_calls)
        if not await ctx.can_afford(1 + test_calls + _EXAMPLE_CALLS * with_examples + _kept_for_sharing(ctx, episode)):
            if enough and not ctx.state.get("short"):  # said once
                ctx.state.set("short", True, shared=True)
                ctx.note("a lesson has to wait until the budget has room to write and test it. Raise extra_calls")
            return []
        past = [one for one in await ctx.episodes(limit=max(100, 8 * wanted)) if one.number >= memo["fell"]]
        failures = await self._cluster(ctx, episode, [one for one in past if one.number > memo["after"]])
        if len(failures) < wanted or (
            test_calls and sum(one.task.type == z for one in past) < self.cluster + KEPT_BACK
        ):
            return []
        successes = [one for one in past if _succeeded(one) and (one.task.type == z or episode.task.discovered)]
        material = prepare(ctx, failures, successes, self.cluster)
        if not material.pupils or (contrast and not material.teacher):
            return []
        ctx.state.set(f"type/{z}", memo | {"after": max(episode.number, memo["after"]), "tries": memo["tries"] + 1})
        ctx.state.set("edits", [*ctx.state.get("edits", [])[1 - _FAILING :], episode.number])
        candidate = await _propose(ctx, episode, material, past, with_examples and len(material.pupils) == 1)
        return [candidate] if candidate else []

    async def _cluster(self, ctx: Context, episode: Episode, recent: Sequence[Episode]) -> list[Episode]:
        """The latest failure of this type, and then those like it, the nearest first."""
        failed = [one for one in (episode, *(one for one in recent if one.id != episode.id)) if _failed(ctx, one)]
        if not (first := next((one for one in failed if one.task.type == episode.task.type), None)):
            return []
        others = [one for one in failed if one is not first and _blamed(one) == _blamed(first)]
        vectors = await ctx.embed([one.task.query for one in (first, *others)])
        near = sorted(zip(vectors[1:] @ vectors[0], others, strict=True), key=lambda pair: -pair[0])
        return [first, *(one for cosine, one in near if one.task.type == first.task.type or cosine >= _ALIKE)]

    def _memo(self, ctx: Context, z: str | None) -> dict[str, int]:
        """When the pool's scores fall, the rules may have changed, so earlier tries and tasks no longer count."""
        memo: dict[str, int] = ctx.state.get(f"type/{z}", {"after": 0, "tries": 0, "fell": 0})
        if (fell := last_fall(ctx, z)) > memo["fell"] + _SAME_FALL:
            return {"after": fell - 1, "tries": 0, "fell": fell}
        return memo

    def _wanted(self, ctx: Context, z: str | None, tries: int, trials: Sequence[Trial]) -> int:
        """Edits that came to nothing on other types count half: a model that can't write them fails everywhere."""
        kept = sum(one.verdict.outcome != "reject" for one in trials)
        types = [key.removeprefix("type/") for key in ctx.state.keys() if key.startswith("type/")]  # noqa: SIM118
        elsewhere = [ctx.state.get(f"type/{other}")["tries"] for other in types if other != z]
        return int(self.cluster * 2 ** (max(0, tries - kept) + max(0, sum(elsewhere) - kept) // max(2, len(elsewhere))))

    def _failures(self, ctx: Context, episode: Episode, memo: dict[str, int]) -> int:
        """Since the type's last lesson. They are counted from the skills, which spares reading episodes."""
        bar = 1 if episode.blame or isinstance(episode.expected, dict) else PASS
        credits = [credit for profile in ctx.profiles for credit in ctx.skill(profile, episode.task.type).recent]
        return len({number for number, score in credits if number > memo["after"] and score < bar})


def _is_benched(ctx: Context, episode: Episode, memo: dict[str, int]) -> bool:
    """Whether a member has failed since the last edit, and not been chosen for a while. It will fail no more."""
    for profile in ctx.leads:
        recent = ctx.skill(profile, episode.task.type).recent
        failed = any(number > memo["after"] and score < PASS for number, score in recent)
        if failed and episode.number - recent[-1][0] >= _IDLE * 2 ** memo["tries"]:
            return True
    return False


def _failed(ctx: Context, episode: Episode) -> bool:
    """A failure that a person's rule, or one that was withheld for its trial, may already cure asks for no other."""
    withheld = any(id not in attempt.insights for attempt in episode.attempts for id in attempt.trials)
    unknown = unreadable(episode) or episode.runs[episode.chosen].outage or _may_be_the_route(episode)
    return not (withheld or unknown or _succeeded(episode) or book.has_its_rule(ctx, episode))


def _may_be_the_route(episode: Episode) -> bool:
    """Past routes cure that at no cost. A rule is worth writing only if the member is at fault, or they didn't."""
    choosers = [one for one in episode.runs[episode.chosen].attempts if one.chose]
    if not choosers or len(episode.workers) != 1 or episode.comment:
        return False
    return episode.blame is None or any(one.agent in episode.blame.seats and not one.insights for one in choosers)


def _succeeded(episode: Episode) -> bool:
    """One wrong field among several is a failure, however good the mean is."""
    if episode.score is None or (episode.score < 1 and (episode.blame or isinstance(episode.expected, dict))):
        return False
    return min(episode.score, *episode.credits.values(), 1) >= PASS


async def _test_calls(ctx: Context, episode: Episode) -> int:
    """What screening an edit would cost. 0 if it can't be screened."""
    replayable = all(ctx.can_replay(episode, lead) for lead in ctx.leads)
    if not replayable and not any(ctx.can_rehearse(episode, one) for one in at_fault(episode)):
        return 0
    each = episode.runs[0].usage.calls if replayable else 1
    return 2 * KEPT_BACK * (each + (await scoring_calls(ctx) if episode.learning.calls else 0))


def _kept_for_sharing(ctx: Context, episode: Episode) -> int:
    """With many scopes, rules for single ones would spend each call as it is earned, and leave none for one for all."""
    if episode.task.scope is None:
        return 0
    if not ctx.state.get("counted"):
        ctx.state.set("counted", True)
        ctx.state.add("scopes", shared=True)
    return share.CALLS if ctx.state.get("scopes", 0) >= share.SCOPES else 0


def _may_borrow(ctx: Context, episode: Episode) -> bool:
    """Whether a cluster may exist that the type's scores don't show: a young type may find one among the others."""
    rated = sum(len(ctx.skill(profile, episode.task.type).recent) for profile in ctx.profiles)
    return episode.score is None or rated <= _YOUNG


def _blamed(episode: Episode) -> tuple[str, ...]:
    return episode.blame.seats if episode.blame else ()


def _warn_if_failing(ctx: Context, trials: Sequence[Trial]) -> None:
    latest = ctx.state.get("edits", [])
    standing = any(one.number in latest and one.verdict.outcome != "reject" for one in trials)
    message = (
        f"The last {_FAILING} edits that a model wrote for the rules were all rejected. Working out rules takes a "
        "strong model: pass one as model=, or as --writer to coevo run."
    )
    ctx.warn("writer", message if len(latest) >= _FAILING and not standing else None)


async def _propose(
    ctx: Context, episode: Episode, study: Study, past: Sequence[Episode], with_examples: bool
) -> Candidate | None:
    """None if the writer's edits come to nothing. A small model ignores even a right rule without worked examples."""
    task, by = episode.task, author(ctx, study)
    rules = book.rules_for(ctx, [name for one in study.pupils for name in (one.profile, one.agent)], task)
    failed = [one for one in ctx.trials(limit=_REJECTED_SHOWN) if one.verdict.outcome == "reject"]
    rejected = [rule.text for one in failed for rule in one.candidate.insights if rule.kind == "lesson"]
    if (edits := await ctx.ask_json(prompt_for(ctx, study, rules, rejected[:_REJECTED_SHOWN]), Edits, by=by)) is None:
        return None
    read = (*(one.id for one in rules), *(one.id for one in failed), *(study.teacher.insights if study.teacher else ()))
    teacher = study.teacher and study.teacher.profile
    origin = Origin(profile=teacher, episodes=tuple(one.id for one in study.tasks), read=read)
    # A model may change or remove only a model's rules, and only those of this scope.
    own = {at: one for at, one in enumerate(rules, 1) if one.author == "plugin" and not one.pinned}
    own = {at: one for at, one in own.items() if one.scope == task.scope}
    written = [_as_rule(one, own.get(one.replaces or 0), study, episode, origin) for one in edits.add[:MOST_EDITS]]
    added = await _usable(ctx, written, study, () if teacher else rejected)
    gone = {id for one in added for id in one.replaces}
    removed = [own[at] for at in dict.fromkeys(edits.remove) if at in own and own[at].id not in gone]
    removed = removed[: MOST_EDITS - len(added)]
    kept = [one for one in (*rules, *added) if one.id not in gone and one not in removed]
    order = book.placed([one for one in book.reordered([*rules, *written], edits.order) if one in kept], task.scope)
    if [one.id for one in order] == [one.id for one in rules]:
        ctx.note("the writer proposed no usable edit")
        return None
    examples, whole = [], [_again(one) if one.status == "trial" and one.scope == task.scope else one for one in order]
    if with_examples and (solved := await worked.cases(ctx, study.pupils[0], worked.teachable(whole), past)):
        examples = await worked.write(ctx, study.pupils[0], worked.teachable(whole), solved, task, by)
    retired = [UpdateInsight(insight=one.id, status="retired", reason="it did better without it") for one in removed]
    return Candidate.model_validate(
        {
            "changes": [*book.changes_to(rules, whole if examples else order), *retired, *examples],
            "seats": [one.profile for one in study.pupils],
            "type": book.named_type(task),
            "sources": origin.episodes,
            "reason": f"a model's edit to the rules, after {len(study.failures)} failures",
        }
    )


def _as_rule(new: NewRule, old: Insight | None, study: Study, episode: Episode, origin: Origin) -> Insight:
    decided = study.tasks[new.task - 1].id if new.task and 0 < new.task <= len(study.tasks) else None
    tools = {name for task in study.failures for one in at_fault(task) for name in tools_in(task, one)}
    data: dict[str, JsonValue] = {book.DECIDED: decided, DataKey.TOOLS: [*sorted(tools)]}
    return Insight(
        text=new.rule.strip(),
        type=book.named_type(episode.task),
        scope=episode.task.scope,
        replaces=(old.id,) if old else (),
        origin=origin,
        data={name: value for name, value in data.items() if value},
    )


def _again(rule: Insight) -> Insight:
    """Worked examples need all their rules, so one that an earlier edit still has on trial joins this edit too."""
    return Insight(replaces=(rule.id, *rule.replaces), **{name: getattr(rule, name) for name in _COPIED})


async def _usable(ctx: Context, written: Sequence[Insight], study: Study, rejected: Sequence[str]) -> list[Insight]:
    """A candidate stands or falls whole, so a rule that vetting would throw out must not take the others with it."""
    news, kept = {book.wording_of(one.text): one for one in written}, []
    again = "it has been tried before, and didn't help" if news.keys() <= set(map(book.wording_of, rejected)) else None
    for rule in news.values():
        if isinstance(found := objection(rule.text, study.tasks) or again or await route.against_older(ctx, rule), str):
            ctx.reject(rule, found)
        else:
            kept.append(rule)
    return kept
