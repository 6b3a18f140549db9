"""A new order and worked examples, from when they are written until their test ends, which may wait for budget."""

from collections.abc import Sequence

from pydantic import BaseModel

from coevo_plugins import Attempt, Briefing, Change, Context, Insight, ModelError, Task
from coevo_plugins.policies.rules import book, exam
from coevo_plugins.policies.rules.replay import Replay, described, vetted


class Draft(BaseModel):
    scope: str | None
    order: list[str]
    """The ids of the rules."""
    examples: list[Insight]
    progress: exam.Progress = exam.Progress()


def waiting(ctx: Context, seat: Attempt, task: Task, rules: Sequence[Insight]) -> Draft | None:
    """The seat's draft for these rules, if it has one."""
    if (kept := ctx.state.get(_key(seat, task))) is None:
        return None
    draft = Draft.model_validate(kept)
    return draft if (draft.scope, set(draft.order)) == (task.scope, {rule.id for rule in rules}) else None


def discard(ctx: Context, seat: Attempt, task: Task) -> None:
    if ctx.state.get(key := _key(seat, task)) is not None:
        ctx.state.set(key, None)


async def fair_questions(
    ctx: Context,
    replay: Replay,
    seat: Attempt,
    type: str | None,
    rules: Sequence[Insight],
    current: Sequence[Insight],
    new: Sequence[Insight],
) -> list[exam.Question]:
    # A task that is shown with its answer, or that a rule was given on, is no test.
    shown = {id for one in (*current, *new) for id in one.origin.episodes}
    shown |= {rule.origin.episodes[-1] for rule in rules if rule.origin.episodes}
    # Failures from before the present worked examples may be fixed already, and would show no gain.
    since = current[0].origin.number if current else 0
    return replay.questions(ctx, [seat], [one for one in await exam.past_tasks(ctx, type, shown) if one.number > since])


async def put_to_test(
    ctx: Context,
    task: Task,
    seat: Attempt,
    rules: list[Insight],
    current: Sequence[Insight],
    draft: Draft,
    questions: Sequence[exam.Question],
    count: int,
) -> list[Insight | Change] | None:
    """The draft's changes if it passes. None if the budget ran out first, and then it is kept for later."""
    order, examples = sorted(rules, key=lambda rule: draft.order.index(rule.id)), draft.examples

    def tuned(briefing: Briefing) -> Briefing:
        rest = [one for one in briefing.lessons if one.id not in draft.order]
        return briefing.model_copy(update={"lessons": [*order, *rest], "examples": examples or briefing.examples})

    try:
        finding = await exam.sit(ctx, questions, count, tuned, progress=draft.progress)
    except ModelError as error:  # a client or a parser may refuse the very form of a worked example
        ctx.note(f"the change to {seat.agent}'s rulebook couldn't be rehearsed: {error}")
        return []
    what = " and ".join(filter(None, ("a new order" * (order != rules), "worked examples" * bool(examples))))
    if finding is None or not finding.is_enough(for_examples=bool(examples)):
        if draft.progress.out_of_budget:
            ctx.state.set(_key(seat, task), draft.model_dump(mode="json"))
            return None
        ctx.note(f"{what} didn't help {seat.agent}: {described(finding)}", checks=[one.check for one in examples])
        return []
    made = [vetted(one, finding) for one in examples]
    made[:1] = [one.model_copy(update={"replaces": tuple(old.id for old in current)}) for one in made[:1]]
    everything = book.rules_for(ctx, [seat.profile, seat.agent], task)
    moves = book.moves(book.within_reach(everything, order, task.scope), task.scope, f"{what} helped: {finding}")
    return [*made, *moves]


def _key(seat: Attempt, task: Task) -> str:
    return f"draft/{seat.agent}/{book.named_type(task) or ''}"
