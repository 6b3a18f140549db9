"""Writing worked examples: solved tasks, each with a line that applies the rules before the answer.

A small model that writes such lines freely muddles them. So the writer only supplies each rule's question and each
task's facts. The verdicts come from the feedback, which says what rule decided the task, and all lines have one form.
"""

import re
from collections.abc import Mapping, Sequence

from coevo_plugins import Attempt, Context, DataKey, Episode, Insight, Origin, Profile, as_text, words
from coevo_plugins.policies.common.actions import right_calls
from coevo_plugins.policies.common.quoting import numbered, quote
from coevo_plugins.policies.examples.examples import Examples
from coevo_plugins.policies.rules import book, faithful

CALLS = 2
"""What writing one set costs."""

_MOST_RULES, _MOST_EXAMPLES = 8, 8
_PART_CHARS = 200
_CORRECTIONS_READ = 20
_LINE = re.compile(r"^\W{0,3}(\d+)[.):]\W*?\s+(\S.*)$", re.M)
_WRAPPED = re.compile(r'\A(\*\*|["`])(.*)\1\Z')
_TEST_CALLS = 4  # left in the budget, for rehearsing the set

Case = tuple[Insight, Insight | None]
"""A solved task as an example, and the rule that decides it, if any does."""


def teachable(rules: Sequence[Insight]) -> list[Insight]:
    """A remark on one task is already shown with that task."""
    return [one for one in rules if not one.input][:_MOST_RULES]


async def cases(
    ctx: Context, seat: Attempt, rules: Sequence[Insight], past: Sequence[Episode], clashes: int = 0
) -> list[Case]:
    """A task for each rule that has one, then the latest `clashes` that the seat got wrong despite its rule.

    Each example's `origin.episodes` has its task. `past` is the newest first.
    """
    if not ctx.seats[seat.agent].hides_checks:
        return []
    decided = book.tasks_decided(ctx, rules)
    known = [one for one in past if one.id in decided]
    found: dict[str, Case] = {}
    for rule in rules:
        for episode in (one for one in reversed(known) if decided[one.id] is rule):
            if example := await _solved(ctx, episode, seat):
                found[episode.id] = example, rule
                break
    missed = [one for one in known if one.id not in found and one.score != 1]
    for episode in missed[: min(clashes, _MOST_EXAMPLES - len(found))][::-1]:
        if example := await _solved(ctx, episode, seat):
            found[episode.id] = example, decided[episode.id]
    ruled = list(found.values())
    return [*await _unruled(ctx, seat, rules, ruled, past), *ruled] if ruled else []


async def _unruled(
    ctx: Context, seat: Attempt, rules: Sequence[Insight], ruled: Sequence[Case], past: Sequence[Episode]
) -> list[Case]:
    """A task that no rule decides, or the seat would learn that one always applies. Successes come first."""
    actions = {book.action_of(example.tool_calls, example.output) for example, _ in ruled}
    if None in actions or len({rule.id for _, rule in ruled if rule}) < len(rules):
        return []
    for episode in (one for one in past if one.score == 1):
        for own in (one for one in episode.attempts if one.agent == seat.agent):
            calls = right_calls(episode, own) or ()
            # "No. It is too heavy." is the same decision as "No".
            said = "" if calls else f" {' '.join(words(as_text(own.answer)))} "
            same = any(f" {' '.join(words(action or ''))} " in said for action in actions)
            differs = not same and book.action_of(calls, own.answer) not in (*actions, None)
            if differs and (example := await _solved(ctx, episode, seat)):
                return [(example, None)]
    for episode in [one for one in past if one.score != 1 and not (one.comment or book.gave_rule(one))][
        :_CORRECTIONS_READ
    ]:
        example = await _solved(ctx, episode, seat)
        if example and book.action_of(example.tool_calls, example.output) not in (*actions, None):
            return [(example, None)]
    return []


async def _solved(ctx: Context, episode: Episode, seat: Attempt) -> Insight | None:
    examples, signature = book.plugin_of(ctx, Examples), ctx.seats[seat.agent].signature
    alike = [one for one in episode.attempts if one.agent in ctx.seats and ctx.seats[one.agent].signature == signature]
    for attempt in sorted(alike, key=lambda one: -episode.credits.get(one.profile, 0)):
        if examples and (example := await examples.solved(ctx, episode, attempt)):
            return example.model_copy(update={"origin": Origin(episodes=(episode.id,))})
    return None


async def are_still_right(ctx: Context, seat: Attempt, examples: Sequence[Insight], past: Sequence[Episode]) -> bool:
    """Whether each example's task is in `past`, and its feedback still gives that answer."""
    tasks = {one.id: one for one in past}
    for at, example in enumerate(examples):  # each lists the tasks of the whole set, in order
        episode = tasks.get(example.origin.episodes[at])
        now = episode and await _solved(ctx, episode, seat)
        if not now or (now.output, now.tool_calls) != (example.output, example.tool_calls):
            return False
    return True


async def write(
    ctx: Context, seat: Attempt, rules: Sequence[Insight], solved: Sequence[Case], type: str | None, by: Profile | None
) -> list[Insight]:
    """The set for these rules in this order. Empty if the writer's questions can't be used."""
    if not solved:
        return []
    asked = await _questions(ctx, "worked_questions", rules, by)
    if not asked and await ctx.can_afford(CALLS + _TEST_CALLS):
        asked = await _questions(ctx, "worked_questions_plain", rules, by)
    if not asked:
        ctx.note("no worked examples were written, since the writer didn't give a question for each rule")
        return []
    facts = await _facts(ctx, " ".join(asked.values()), [example.task for example, _ in solved], by)
    origin = Origin(
        episodes=tuple(id for example, _ in solved for id in example.origin.episodes),
        read=tuple(one.id for one in rules),
    )
    shared = {DataKey.RULES: [rule.id for rule in rules], DataKey.WORKED_SET: [example.id for example, _ in solved]}
    return [
        example.model_copy(
            update={
                "check": _check(ctx, fact, rules, asked, rule),
                "position": at,
                "type": type,
                "holders": (seat.agent,),
                "replaces": (),
                "origin": origin,
                "data": example.data | shared,
            }
        )
        for at, ((example, rule), fact) in enumerate(zip(solved, facts, strict=True))
    ]


async def _questions(ctx: Context, template: str, rules: Sequence[Insight], by: Profile | None) -> dict[str, str]:
    """By rule id. Empty unless each rule has a question of its own, since one can't be answered both ways."""
    prompt = ctx.prompt(template, rules=numbered([rule.text for rule in rules]), count=len(rules))
    written = _lines(await ctx.ask(prompt, by=by), len(rules))
    asked = {rule.id: faithful.question_for(rule.text, line) or "" for rule, line in zip(rules, written, strict=False)}
    return asked if len(set(asked.values()) - {""}) == len(rules) else {}


async def _facts(ctx: Context, questions: str, tasks: list[str], by: Profile | None) -> list[str]:
    """A note on each task, or on none. A writer that mixes the tasks up is asked about one at a time."""

    async def ask(some: list[str]) -> list[str]:
        prompt = ctx.prompt("worked_facts", questions=quote(questions), tasks=numbered(some), count=len(some))
        return _lines(await ctx.ask(prompt, by=by), len(some))

    def are_sound(notes: list[str]) -> bool:
        return all(faithful.is_about(*pair, " ".join(tasks), questions) for pair in zip(notes, tasks, strict=True))

    notes = await ask(tasks)
    if notes and not are_sound(notes) and await ctx.can_afford(len(tasks) + _TEST_CALLS):
        notes = [note for task in tasks for note in await ask([task])]
    if len(notes) < len(tasks) or not are_sound(notes):
        notes = [""] * len(tasks)
    return [
        faithful.with_figures(faithful.without_verdicts(note, task, questions), task, questions)
        for note, task in zip(notes, tasks, strict=True)
    ]


def _check(
    ctx: Context, facts: str, rules: Sequence[Insight], asked: Mapping[str, str], decides: Insight | None
) -> str:
    """It stops at the deciding rule and quotes it, so that a model which copies the form can't go on to another."""
    steps = [f"{facts}." if facts[-1:].isalnum() else facts]
    for rule in rules:
        holds = (rule is decides) != faithful.is_inverted(rule.text, asked[rule.id])
        steps.append(f"{asked[rule.id]} {'Yes' if holds else 'No'}.")
        if rule is decides:
            break
    ending = ctx.prompt("worked_rule", rule=decides.text) if decides else ctx.prompt("worked_no_rule")
    return re.sub(r"</?check>", "", " ".join(" ".join((*steps, ending)).split()))


def _lines(reply: str, count: int) -> list[str]:
    """The lines numbered 1 to `count`. Empty unless all are there, and short."""
    found = {int(number): _WRAPPED.sub(r"\2", text.strip()) for number, text in reversed(_LINE.findall(reply))}
    lines = [found.get(at, "") for at in range(1, count + 1)]
    return lines if all(0 < len(line) <= _PART_CHARS for line in lines) else []
