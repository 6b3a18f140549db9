"""Writing worked examples: solved tasks, each with a line that applies the rules before the answer.

A small model that writes such lines freely muddles them. So the writer only supplies each rule's question and each
task's facts. The verdicts come from the feedback, which says what rule decided the task, and all lines have one form.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate

from pydantic import BaseModel, Field

from coevo_plugins import (
    Attempt,
    Context,
    DataKey,
    Episode,
    Insight,
    Origin,
    Profile,
    Task,
    as_text,
    right_calls,
    words,
)
from coevo_plugins.policies.common.quoting import numbered, quote
from coevo_plugins.policies.examples.examples import Examples
from coevo_plugins.policies.rules import book

_QUESTIONS = "questions"  # a key of the first example's `data`: each rule's question, by a hash of the rule
_SET_CHARS = 12_000
_EXAMPLE_CHARS, _QUESTION_CHARS = 250, 50  # about what each example adds to a set, and each step of its check
_PART_CHARS = 200
_CORRECTIONS_READ = 20
_LINE = re.compile(r"^\W{0,3}(\d+)(?:[.):]\W*?\s+|[.\u3001\uff0e](?!\d)\s*)(\S.*)$", re.M)
_WRAPPED = re.compile(r'\A(\*\*|["`])(.*)\1\Z')
_FIGURE = re.compile(r"(?<![A-Za-z\d-])[$\u20ac\u00a3\u00a5]?\d+(?:[.,]\d+)*%?")
_MOST_FIGURES = 3
_TEST_CALLS = 6  # left in the budget, for screening the set

Case = tuple[Insight, Insight | None]
"""A solved task as an example, and the rule that decides it, if any does."""


class _Question(BaseModel):
    question: str = Field(min_length=1, max_length=_PART_CHARS)


def stored(ctx: Context, agent: str, task: Task) -> list[Insight]:
    """The seat's worked examples for this kind of task, of every set that is in use."""
    own = ctx.insights(kind="example", holders=[agent], worked=True)
    return [one for one in own if (one.type, one.signature) == (book.named_type(task), ctx.seats[agent].signature)]


def calls(ctx: Context, agent: str, rules: Sequence[Insight], task: Task) -> int:
    """What writing a set costs: a question for each rule that has none yet, and the facts."""
    known = _known_questions(ctx, agent, task)
    return sum(book.digest([rule]) not in known for rule in rules) + 1


def teachable(rules: Sequence[Insight]) -> list[Insight]:
    """The first rules, as many as a set has room for. Each rule's check goes through all those before it."""
    sizes = accumulate(len(one.text) + _EXAMPLE_CHARS + at * _QUESTION_CHARS for at, one in enumerate(rules, 1))
    return [one for one, size in zip(rules, sizes, strict=True) if size <= _SET_CHARS]


async def cases(
    ctx: Context, seat: Attempt, rules: Sequence[Insight], past: Sequence[Episode], clashes: int = 0
) -> list[Case]:
    """A task for each rule that has one, then the latest `clashes` that the seat got wrong despite its rule.

    Each example's `origin.episodes` has its task. `past` is the newest first.
    """
    past = [one for one in past if not one.from_customer]
    known = [(one, rule) for one in past if (rule := book.deciding(rules, one))]
    found: dict[str, Case] = {}
    for rule in rules:
        for episode in (one for one, own in reversed(known) if own is rule):
            if example := await _solved(ctx, episode, seat):
                found[episode.id] = example, rule
                break
    for episode, rule in [pair for pair in known if pair[0].id not in found and pair[0].score != 1][:clashes][::-1]:
        if example := await _solved(ctx, episode, seat):
            found[episode.id] = example, rule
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
    for episode in [one for one in past if one.score != 1 and not (one.comment or book.rules_given(one))][
        :_CORRECTIONS_READ
    ]:
        example = await _solved(ctx, episode, seat)
        if example and book.action_of(example.tool_calls, example.output) not in (*actions, None):
            return [(example, None)]
    return []


async def _solved(ctx: Context, episode: Episode, seat: Attempt) -> Insight | None:
    signature = ctx.seats[seat.agent].signature
    alike = [one for one in episode.attempts if one.agent in ctx.seats and ctx.seats[one.agent].signature == signature]
    for attempt in sorted(alike, key=lambda one: -episode.credits.get(one.profile, 0)):
        if example := await Examples().solved(ctx, episode, attempt):
            return example.model_copy(update={"origin": Origin(episodes=(episode.id,))})
    return None


async def write(
    ctx: Context, seat: Attempt, rules: Sequence[Insight], solved: Sequence[Case], task: Task, by: Profile | None
) -> list[Insight]:
    """The set for these rules in this order. Empty if the writer's questions can't be used."""
    if not solved or not await ctx.can_afford(calls(ctx, seat.agent, rules, task)):
        return []
    if not (asked := await _questions(ctx, rules, _known_questions(ctx, seat.agent, task), by)):
        ctx.note("no worked examples were written, since the writer didn't give a question for each rule")
        return []
    # In the rules' order, so that each check is one question longer than the one before.
    places = {rule.id: at for at, rule in enumerate(rules)}
    solved = sorted(solved, key=lambda case: places[case[1].id] if case[1] else len(places))
    facts = await _facts(ctx, " ".join(asked.values()), [example.task for example, _ in solved], by)
    old = tuple(one.id for one in stored(ctx, seat.agent, task) if one.scope == task.scope and not one.protected)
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
                "scope": task.scope,
                "type": book.named_type(task),
                "holders": (seat.agent,),
                "replaces": () if at else old,
                "origin": origin,
                "data": example.data | shared | ({} if at else {_QUESTIONS: asked}),
            }
        )
        for at, ((example, rule), fact) in enumerate(zip(solved, facts, strict=True))
    ]


def _known_questions(ctx: Context, agent: str, task: Task) -> dict[str, str]:
    sets = (one.data.get(_QUESTIONS) for one in stored(ctx, agent, task))
    return {digest: str(question) for one in sets if isinstance(one, dict) for digest, question in one.items()}


async def _questions(
    ctx: Context, rules: Sequence[Insight], known: Mapping[str, str], by: Profile | None
) -> dict[str, str]:
    """By a hash of each rule. A small model muddles them if it is asked for several, and may copy a sample's figure."""
    asked: dict[str, str] = {}
    for rule in rules:
        if not (question := known.get(book.digest([rule]))):
            reply = await ctx.ask_json(ctx.prompt("worked_question", rule=quote(rule.text)), _Question, by=by)
            question = reply.question.strip() if reply else ""
        if not question or question in asked.values() or not _figures(question) <= _figures(rule.text):
            return {}
        asked[book.digest([rule])] = question
    return asked


async def _facts(ctx: Context, questions: str, tasks: list[str], by: Profile | None) -> list[str]:
    """A note on each task, or on none. A writer that mixes the tasks up is asked about one at a time."""

    async def ask(some: list[str]) -> list[str]:
        prompt = ctx.prompt("worked_facts", questions=quote(questions), tasks=numbered(some), count=len(some))
        return _lines(await ctx.ask(prompt, by=by), len(some))

    def are_sound(notes: list[str]) -> bool:
        return all(_figures(note) <= _figures(task + " " + questions) for note, task in zip(notes, tasks, strict=True))

    notes = await ask(tasks)
    if notes and not are_sound(notes) and await ctx.can_afford(len(tasks) + _TEST_CALLS):
        notes = [note for task in tasks for note in await ask([task])]
    if len(notes) < len(tasks) or not are_sound(notes):
        notes = [""] * len(tasks)
    return [_with_figures(note, task, questions) for note, task in zip(notes, tasks, strict=True)]


def _with_figures(note: str, task: str, questions: str) -> str:
    """Where the questions turn on a figure, a model compares far better once it has written the task's down.

    A part of the note that names a question's limit is a guess at the answer, and no fact.
    """
    limits, figures = _figures(questions) - _figures(task), _FIGURE.findall(task)
    note = " ".join(
        part for part in re.split(r"(?<=[,;.]) |(?<=[\uff0c\uff1b\u3002])", note) if limits.isdisjoint(_figures(part))
    ).rstrip(",;")
    if _figures(task) & _figures(note) or not _figures(questions) or not 0 < len(figures) <= _MOST_FIGURES:
        return note
    return f"{', '.join(figures)}. {note}".strip()


def _figures(text: str) -> set[str]:
    return {re.sub(r"\D", "", one) for one in _FIGURE.findall(text)}


def _check(
    ctx: Context, facts: str, rules: Sequence[Insight], asked: Mapping[str, str], decides: Insight | None
) -> str:
    """It stops at the deciding rule and quotes it, so that a model which copies the form can't go on to another."""
    steps = [f"{facts}." if facts[-1:].isalnum() else facts]
    for rule in rules:
        holds = decides is not None and rule.id == decides.id
        steps.append(f"{asked[book.digest([rule])]} {'Yes' if holds else 'No'}.")
        if holds:
            break
    ending = ctx.prompt("worked_rule", rule=decides.text) if decides else ctx.prompt("worked_no_rule")
    return re.sub(r"</?check>", "", " ".join(" ".join((*steps, ending)).split()))


def _lines(reply: str, count: int) -> list[str]:
    """The lines numbered 1 to `count`. Empty unless all are there, and short."""
    found = {int(number): _WRAPPED.sub(r"\2", text.strip()) for number, text in reversed(_LINE.findall(reply))}
    lines = [found.get(at, "") for at in range(1, count + 1)]
    return lines if all(0 < len(line) <= _PART_CHARS for line in lines) else []
