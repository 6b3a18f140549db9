"""One round of a model's edits to a rulebook, from its prompt to the candidate that the engine tests."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, model_validator

from coevo_plugins import Candidate, Context, Episode, Insight, Origin, UpdateInsight
from coevo_plugins.policies.common.wording import objection
from coevo_plugins.policies.rules import book, worked
from coevo_plugins.policies.rules.study import MOST_EDITS, Study, author, prompt_for

_REJECTED_SHOWN = 8


class NewRule(BaseModel):
    rule: str
    task: int | None = None
    """The number of a task whose right answer follows from it."""
    replaces: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"rule": given} if isinstance(given, str) else given


class Edits(BaseModel):
    add: list[NewRule] = []
    remove: list[int] = []
    order: list[int] = []


async def propose(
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
    added = _usable(ctx, written, rules, study, () if teacher else rejected)
    gone = {id for one in added for id in one.replaces}
    removed = [own[at] for at in dict.fromkeys(edits.remove) if at in own and own[at].id not in gone]
    removed = removed[: MOST_EDITS - len(added)]
    kept = [one for one in (*rules, *added) if one.id not in gone and one not in removed]
    order = book.placed([one for one in book.reordered([*rules, *written], edits.order) if one in kept], task.scope)
    if [one.id for one in order] == [one.id for one in rules]:
        ctx.note("the writer proposed no usable edit")
        return None
    examples, teachable = [], worked.teachable(order)
    if with_examples and (solved := await worked.cases(ctx, study.pupils[0], teachable, past)):
        examples = await worked.write(ctx, study.pupils[0], teachable, solved, task, by)
    retired = [UpdateInsight(insight=one.id, status="retired", reason="it did better without it") for one in removed]
    return Candidate.model_validate(
        {
            "changes": [*book.changes_to(rules, order), *retired, *examples],
            "seats": [one.profile for one in study.pupils],
            "type": book.named_type(task),
            "sources": origin.episodes,
            "reason": f"a model's edit to the rules, after {len(study.failures)} failures",
        }
    )


def _as_rule(new: NewRule, old: Insight | None, study: Study, episode: Episode, origin: Origin) -> Insight:
    decided = study.tasks[new.task - 1].id if new.task and 0 < new.task <= len(study.tasks) else None
    return Insight(
        text=new.rule.strip(),
        type=book.named_type(episode.task),
        scope=episode.task.scope,
        replaces=(old.id,) if old else (),
        origin=origin,
        data={book.DECIDED: decided} if decided else {},
    )


def _usable(
    ctx: Context, written: Sequence[Insight], rules: Sequence[Insight], study: Study, rejected: Sequence[str]
) -> list[Insight]:
    """A candidate stands or falls whole, so a rule that vetting would throw out must not take the others with it."""
    known, tried = {book.wording_of(one.text) for one in rules}, set(map(book.wording_of, rejected))
    news = {book.wording_of(one.text): one for one in written if book.wording_of(one.text) not in known}
    kept = []
    for rule in news.values():
        again = "it has been tried before, and didn't help" if news.keys() <= tried else None
        if reason := objection(rule.text, study.tasks) or again:
            ctx.reject(rule, reason)
        else:
            kept.append(rule)
    return kept
