"""What a writer of rules is shown (failures beside successes, and any stronger agent), and the form of its reply."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, model_validator

from coevo_plugins import Attempt, Context, Episode, Insight, Profile, answer_key
from coevo_plugins.policies.common.beliefs import estimates
from coevo_plugins.policies.common.outcomes import at_fault
from coevo_plugins.policies.common.quoting import case, quote, setting, steps_of
from coevo_plugins.policies.rules.route import same_job

MOST_EDITS = 4
"""Rules that one edit may add, change or remove. A larger step is harder to test."""
KEPT_BACK = 4
"""Tasks that the writer doesn't see. With fewer, a useless edit could be rejected only by a long live trial."""
_PROMPT_CHARS = 12_000  # of tasks, beyond the first few failures
_BATCH = 18  # tasks, failures and successes together
_LEAD = 0.1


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


class Study(NamedTuple):
    pupils: list[Attempt]
    """An attempt of each seat that the rules are for."""
    teacher: Attempt | None
    """A successful attempt of a stronger agent with the same job."""
    failures: list[Episode]
    successes: list[Episode]

    @property
    def tasks(self) -> list[Episode]:
        return [*self.failures, *self.successes]


def prepare(ctx: Context, failures: Sequence[Episode], successes: Sequence[Episode], fewest: int) -> Study:
    """Some tasks are kept back, to test the edits on."""
    skills = estimates(ctx, ctx.profiles, failures[0].task.type)

    def skill(attempt: Attempt) -> float:
        return skills.get(attempt.profile, 0.0)

    weakest = min(failures, key=lambda one: min(map(skill, at_fault(one)), default=1))
    peers, faulty = same_job(ctx, weakest), [one for one in at_fault(weakest) if one.agent in ctx.seats]
    team = weakest.runs[weakest.chosen].attempts
    apart = len(team) > 1 and not all(ctx.seats[one.agent].places for one in faulty)
    pupils = list({one.agent: one for one in faulty}.values()) if apart else sorted(faulty, key=skill)[:1]
    names = {one.agent for one in pupils}
    better = [
        one
        for episode in (*failures, *successes)
        for one in episode.attempts
        if one.agent not in names and episode.credits.get(one.profile) == 1
        if one.agent in peers or (episode.score != 1 and _gave_the_right_answer(episode, one))
    ]
    teacher = max(better, key=skill, default=None)
    if teacher and skill(teacher) < max(map(skill, pupils), default=1) + _LEAD:
        teacher = None

    def by(agents: set[str], episode: Episode) -> bool:
        return any(one.agent in agents for one in episode.attempts)

    own = [one for one in failures if not teacher or by(names, one)]
    good = sorted(successes, key=lambda one: not (teacher and by({teacher.agent}, one)))
    shown = [*own[:fewest], *own[fewest + KEPT_BACK :]][: max(fewest, 2 * _BATCH // 3)]
    good = [*good[:2], *good[2 + KEPT_BACK * (2 if teacher else 1) :]]  # a teacher's successes may be the only test
    study = Study(pupils, teacher, shown, good[: max(2, _BATCH - len(shown))])
    while sum(len(case(one, one.answer)) for one in study.tasks) > _PROMPT_CHARS and len(study.tasks) > fewest + 1:
        enough = 2 * len(study.successes) > len(study.failures) or len(study.failures) <= fewest
        (study.successes if enough else study.failures).pop()
    return study


def prompt_for(ctx: Context, study: Study, rules: Sequence[Insight], rejected: Sequence[str]) -> str:
    in_team = len(study.failures[0].runs[study.failures[0].chosen].attempts) > 1
    lines = ["A team of agents works on tasks." if in_team else "An agent works on tasks."]
    for seat in study.pupils:
        lines += [f"One of them is {quote(seat.agent)}."] * in_team + setting(ctx, seat)
    if rules:
        lines.append("Its rules so far:")
        for at, one in enumerate(rules, 1):
            lines.append(f"{at}. {quote(one.task)}{'' if one.author == 'plugin' else ' (fixed by a person)'}")
    if study.teacher:
        lines += ["", ctx.prompt("codream_teacher", setting="\n".join(_teacher_lines(ctx, study.teacher, rules)))]
    seen: set[str] = set()
    bad = [f"({at}) {_contrasted(ctx, one, seen)}" for at, one in enumerate(study.failures, 1)]
    good = "\n\n".join(
        f"({at}) {case(one, one.answer, seen)}{_answered_by(study, one)}"
        for at, one in enumerate(study.successes, len(bad) + 1)
    )
    return ctx.prompt(
        "codream",
        setting="\n".join(lines),
        who=", ".join(quote(one.agent) for one in study.pupils) if in_team else "the agent",
        failures="\n\n".join(bad),
        successes=good and ctx.prompt("codream_successes", cases=good) + "\n\n",
        rejected=ctx.prompt("codream_rejected", edits="\n".join(map(quote, rejected))) + "\n\n" if rejected else "",
        most=MOST_EDITS,
        next=len(rules) + 1,
    )


def author(ctx: Context, study: Study) -> Profile:
    """Where no model was given for learning, the strongest agent's own writes."""
    skills = estimates(ctx, ctx.profiles, study.failures[0].task.type)
    return (study.teacher and ctx.profile(study.teacher.profile)) or max(ctx.profiles, key=lambda one: skills[one.id])


def _gave_the_right_answer(episode: Episode, attempt: Attempt) -> bool:
    """A teammate that only did its own step well has nothing to teach about this one."""
    return episode.expected is not None and answer_key(attempt.answer) == (answer_key(episode.expected) or "")


def _teacher_lines(ctx: Context, teacher: Attempt, known: Sequence[Insight]) -> list[str]:
    own = [one for one in ctx.insights(kind="lesson", holders=[teacher.agent, teacher.profile]) if one not in known]
    persona = [f"Its persona: {quote(teacher.persona)}"] if teacher.persona else []
    told = [line for line in setting(ctx, teacher) if not line.startswith("Its tool")]
    return [*told, *persona, *(f"Its rule: {quote(one.task)}" for one in own if one.id in teacher.insights)]


def _answered_by(study: Study, episode: Episode) -> str:
    answering = {one.agent for one in episode.runs[episode.chosen].attempts if one.final}
    return "\nThe stronger agent gave this answer." if study.teacher and study.teacher.agent in answering else ""


def _contrasted(ctx: Context, episode: Episode, seen: set[str]) -> str:
    """The worst answer to the task, beside a better one and its steps, if another member of the pool gave one."""
    if episode.by_verifier and (passed := episode.runs[episode.chosen]).passed and not episode.runs[0].passed:
        return "\n".join(
            [case(episode, episode.runs[0].answer, seen), ctx.prompt("codream_pass", answer=quote(passed.answer))]
        )
    runs = sorted(
        (run for run in episode.last_runs if run.profile in episode.credits),
        key=lambda run: episode.credits[run.profile],
    )
    if not runs or episode.credits[runs[0].profile] == episode.credits[runs[-1].profile]:
        return case(episode, episode.answer, seen)
    steps = steps_of(episode.task, runs[-1].attempts)
    better = [ctx.prompt("codream_teammate", answer=quote(runs[-1].answer)), *steps]
    return "\n".join([case(episode, runs[0].answer, seen), *better])
