"""One round of a model's edits to a rulebook: written, vetted, tested on other tasks, and then proposed."""

from collections.abc import Sequence
from typing import Any

from coevo_plugins import (
    Attempt,
    Briefing,
    Change,
    Context,
    Episode,
    Insight,
    ModelError,
    Origin,
    Task,
    UpdateInsight,
    in_force,
)
from coevo_plugins.policies.common.wording import Wording
from coevo_plugins.policies.rules import book, edits, exam, rulings, worked
from coevo_plugins.policies.rules.replay import Replay, described, vetted
from coevo_plugins.policies.rules.rivals import Rivals
from coevo_plugins.policies.rules.study import Study, author, prompt_for
from coevo_plugins.policies.rules.trials import BATCH
from coevo_plugins.policies.rules.tuning import Tuning

FROM_TYPE = "from_type"
"""A key of a lesson's `data`: the type of the failures that it was written from, which may be a discovered one."""

_REJECTED_KEPT = 8


async def edit(ctx: Context, episode: Episode, study: Study, past: Sequence[Episode]) -> list[Insight | Change]:
    """The new rules and the changes that go with them. Empty if the writer's edits came to nothing."""
    holders = [name for one in study.pupils for name in (one.profile, one.agent)]
    rules, by = book.rules_for(ctx, holders, episode.task), author(ctx, study)
    key = f"rejected/{book.named_type(episode.task) or ''}"
    rejected: list[dict[str, Any]] = ctx.state.get(key, [])
    prompt = prompt_for(ctx, study, rules, [one["text"] for one in rejected])
    if (proposed := await ctx.ask_json(prompt, edits.Edits, by=by)) is None:
        return []
    draft = edits.drafted(proposed, rules, study.tasks, episode)
    tried = {book.wording_of(one["text"]) for one in rejected}
    draft = _without(draft, [one for one in draft.added if _is_unusable(ctx, one, study, draft, tried)])
    draft = _without(draft, [one for one in draft.added if await _is_settled(ctx, one, rules)])
    if not draft.added and (not draft.removed and draft.rules == rules):
        ctx.note("the writer proposed no usable edit")
        return []
    examples, finding = await _test(ctx, episode, study, draft, rules, past)
    sources = tuple(one.id for one in study.tasks)
    if not (finding.is_enough(for_examples=bool(examples)) if finding else draft.added):
        for one in draft.added:
            ctx.reject(one, described(finding))
        ctx.state.set(
            key, [*rejected, *({"text": one.text, "from": list(sources)} for one in draft.added)][-_REJECTED_KEPT:]
        )
        return []
    read = [*(one.id for one in rules), *(id for one in rejected for id in one["from"])]
    read += study.teacher.insights if study.teacher else ()
    origin = Origin(profile=study.teacher and study.teacher.profile, episodes=sources, read=tuple(dict.fromkeys(read)))
    return _applied(draft, examples, origin, finding, episode.task)


def _is_unusable(ctx: Context, rule: Insight, study: Study, draft: edits.Draft, tried: set[str]) -> bool:
    """Vetting would throw it out anyway, and it must not be tested with those that stay."""
    wording = book.plugin_of(ctx, Wording)
    reason = wording and wording.objection(rule.text, study.tasks)
    if not reason and all(book.wording_of(one.text) in tried for one in draft.added) and not study.teacher:
        reason = "it has been tried before, and didn't help"
    if reason:
        ctx.reject(rule, reason)
    return bool(reason)


async def _is_settled(ctx: Context, rule: Insight, rules: Sequence[Insight]) -> bool:
    """Whether staff have already ruled on its case. A lucky test must not put the opposite beside their rule."""
    rivals = book.plugin_of(ctx, Rivals)
    staff = [one for one in rules if one.author == "staff"]
    if not rivals or not (olds := await rulings.nominate(ctx, rule, staff, rivals.staff_similarity)):
        return False
    same = []
    if await ctx.can_afford(1):
        ruling = await rulings.ask(ctx, rule, olds)
        same = [ruling.repeats] if ruling.repeats else ruling.replaces
    if same:
        ctx.reject(rule, f"it repeats or contradicts the staff rule {same[0].id}")
    return bool(same)


def with_worked_examples(ctx: Context, seats: Sequence[Attempt]) -> bool:
    """Whether an edit is tested with worked examples. A small model ignores even a right rule without them."""
    tuning = book.plugin_of(ctx, Tuning)
    able = len(seats) == 1 and seats[0].agent in ctx.seats and ctx.seats[seats[0].agent].hides_checks
    return able and tuning is not None and tuning.worked_examples


def _without(draft: edits.Draft, dropped: Sequence[Insight]) -> edits.Draft:
    rules, added = ([one for one in own if one not in dropped] for own in (draft.rules, draft.added))
    return edits.Draft(rules, added, draft.removed)


async def _test(
    ctx: Context,
    episode: Episode,
    study: Study,
    draft: edits.Draft,
    rules: Sequence[Insight],
    past: Sequence[Episode],
) -> tuple[list[Insight], exam.Finding | None]:
    """Worked examples for the edited rulebook, and how it does on tasks that the writer didn't see."""
    if (replay := book.plugin_of(ctx, Replay)) is None:
        return [], None
    type, pupil = book.named_type(episode.task), study.pupils[0]
    teachable = worked.teachable(draft.rules)
    solved = await worked.cases(ctx, pupil, teachable, past) if with_worked_examples(ctx, study.pupils) else []
    seen = {*(one.id for one in study.tasks), *(id for example, _ in solved for id in example.origin.episodes)}
    questions = replay.questions(ctx, study.pupils, await exam.past_tasks(ctx, type, seen))
    # Their test must be able to show a gain, since they take the place of retrieved examples.
    worth_it = any(one.served != 1 for one in questions) and await ctx.can_afford(worked.CALLS + replay.tasks)
    examples = await worked.write(ctx, pupil, teachable, solved, type, author(ctx, study)) if worth_it else []

    def edited(briefing: Briefing) -> Briefing:
        rest = [one for one in briefing.lessons if one.id not in {rule.id for rule in rules}]
        return briefing.model_copy(update={"lessons": [*draft.rules, *rest], "examples": examples or briefing.examples})

    try:
        finding = await exam.sit(ctx, questions, replay.tasks, edited)
    except ModelError:
        if not examples:
            raise
        examples = []  # a client or a parser may refuse the very form of a worked example
        finding = await exam.sit(ctx, questions, replay.tasks, edited)
    if study.teacher and finding and finding.before == finding.after == finding.tasks:
        # The pupil passed anyway, as it may with its teacher's examples. So only a live trial can judge the rules.
        tested_with_examples, examples = bool(examples), []
        bare = await exam.sit(ctx, questions, replay.tasks, edited) if tested_with_examples else finding
        return [], (bare or finding)._replace(could_gain=False)
    return examples if finding else [], finding


def _applied(
    draft: edits.Draft, examples: Sequence[Insight], origin: Origin, finding: exam.Finding | None, task: Task
) -> list[Insight | Change]:
    """An edit that couldn't be tested only adds, since a live trial can judge nothing else."""
    own = [one for one in draft.rules if one.scope == task.scope]
    old = [one for one in own if one not in draft.added]
    order = own if finding else [*in_force(old), *draft.added]
    places, reason = {one.id: at for at, one in enumerate(order, 1)}, described(finding)
    shared = {BATCH: draft.added[0].text, FROM_TYPE: task.type} if draft.added else {}
    added = [
        one.model_copy(update={"origin": origin, "position": places[one.id], "data": one.data | shared})
        for one in draft.added
    ]
    return [
        *(vetted(one, finding) for one in (*added, *examples)),
        *(
            UpdateInsight(insight=one.id, position=places[one.id], reason=reason)
            for one in old
            if finding and not one.protected and one.position != places[one.id]
        ),
        *(UpdateInsight(insight=one.id, status="retired", reason=reason) for one in draft.removed if finding),
    ]
