"""Writing what was learned into a plain program."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

from coevo_dspy.cloning import clone
from coevo_dspy.connection import Connection
from coevo_dspy.steering import demos
from coevo_plugins import Briefing, Insight, Profile


def bake(connection: Connection, programs: Sequence[Any], lessons: int, examples: int) -> Any:
    """The pool's best program, with each predictor's best profile written in. Scoped insights stay out."""
    profiles, skills, insights = connection.pool.profiles(), connection.pool.skills(), connection.pool.insights()

    def merit(profile: Profile) -> float:
        own = [skill for skill in skills if skill.profile == profile.id]
        return (1 + sum(skill.total for skill in own)) / (2 + sum(skill.count for skill in own))

    def best(seat: str) -> Profile:
        return max((profile for profile in profiles if profile.agent == seat), key=merit)

    at = max(range(len(programs)), key=lambda at: merit(best(connection.adapters[at].seats[0].name)))
    seats = iter(connection.adapters[at].seats)

    def write(path: str, predictor: Any) -> None:
        if (seat := next(seats, None)) is None:
            return
        profile = best(seat.name)
        held = sorted((i for i in insights if i.scope is None and i.held_by(profile)), key=_worth, reverse=True)
        shown = [] if seat.tools else [i for i in held if i.kind == "example" and i.signature == seat.signature]
        briefing = Briefing(
            persona=profile.persona,
            lessons=[insight for insight in held if insight.kind == "lesson"][:lessons],
            examples=_varied(shown)[:examples],
        )
        predictor.demos = [*predictor.demos, *demos(briefing, predictor.signature)]
        if advice := briefing.system():
            predictor.signature = predictor.signature.append_instructions(advice)

    return clone(programs[at], write)


def _worth(insight: Insight) -> float:
    return (1 + insight.evidence.total) / (2 + insight.evidence.shown)


def _varied(examples: list[Insight]) -> list[Insight]:
    """Fixed demos have to serve every task, so each answer gets one before any gets two."""
    by_answer: dict[str, list[Insight]] = {}
    for example in examples:
        last = list(example.output.values())[-1] if isinstance(example.output, dict) else example.output
        by_answer.setdefault(str(last), []).append(example)
    return [example for example in chain(*zip_longest(*by_answer.values())) if example]
