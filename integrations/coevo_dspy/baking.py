"""Writing what was learned into a plain program."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

from coevo_dspy.cloning import clone
from coevo_dspy.connection import Connection
from coevo_dspy.demos import INSTRUCTED, demos
from coevo_plugins import Briefing, Insight, Profile, as_text, in_force

_TASKS_READ = 200


def bake(connection: Connection, programs: Sequence[Any], lessons: int, examples: int) -> Any:
    """The pool's best program, with each predictor's best profile written in. Scoped insights stay out."""
    profiles, skills, insights = connection.pool.profiles(), connection.pool.skills(), connection.pool.insights()
    scopes = {one.scope for one in insights} | {one.task.scope for one in connection.evolution.episodes(_TASKS_READ)}
    # Everyone is shown the result. Where there are scopes, a task without one may be a customer's.
    insights = [one for one in insights if one.scope is None and all(map(one.is_open_to, scopes))]

    def merit(profile: Profile) -> float:
        own = [skill.seen_from(None) for skill in skills if skill.profile == profile.id]
        return (1 + sum(skill.total for skill in own)) / (2 + sum(skill.count for skill in own))

    def best(seat: str) -> Profile:
        return max((profile for profile in profiles if profile.agent == seat), key=merit)

    at = max(range(len(programs)), key=lambda at: merit(best(connection.adapters[at].seats[0].name)))
    seats = iter(connection.adapters[at].seats)

    def write(path: str, predictor: Any) -> None:
        if (seat := next(seats, None)) is None:
            return
        profile = best(seat.name)
        held = [one.masked() for one in insights if one.held_by(profile) and _is_settled(one)]
        held.sort(key=_worth, reverse=True)
        shown = [one for one in held if one.kind == "example" and not one.check and one.fits(seat.signature)]
        shown = [one for one in shown if bool(one.tool_calls) == seat.tools and INSTRUCTED not in one.data]
        if react := connection.adapters[at].reacts.get(seat.name):
            shown = [one for one in shown if all(call.name in react.tools for call in one.tool_calls)]
        briefing = Briefing(
            persona=profile.persona,
            lessons=_rules([one for one in held if one.kind == "lesson"], lessons),
            examples=_varied(shown)[:examples],
        )
        predictor.demos = [*predictor.demos, *demos(briefing, predictor.signature)]
        if advice := "\n\n".join(filter(None, (briefing.system(), _actions(briefing.examples)))):
            predictor.signature = predictor.signature.append_instructions(advice)

    return clone(programs[at], write)


def _rules(best_first: Sequence[Insight], limit: int) -> list[Insight]:
    """All that people gave, and the best of a model's, in the rulebook's order."""
    from_people = [one for one in best_first if one.is_order]
    return in_force(from_people + [one for one in best_first if not one.is_order][:limit])


def _is_settled(insight: Insight) -> bool:
    """Nothing tests a baked insight again, or retires it."""
    from_person = insight.pinned or insight.author != "plugin"
    return from_person or insight.status == "proven" or (insight.status != "trial" and insight.origin.judge is None)


def _actions(examples: Sequence[Insight]) -> str:
    """As instructions, because DSPy leaves the tool calls out of a demo when function calling is native."""
    lines = [
        f"- {as_text([one.input])[1:-1]} -> {', then '.join(map(str, one.tool_calls))}"
        for one in examples
        if one.tool_calls
    ]
    return "\n".join(["Earlier tasks, and their right tool calls:", *lines]) if lines else ""


def _worth(insight: Insight) -> float:
    return (1 + insight.evidence.total) / (2 + insight.evidence.shown)


def _varied(examples: list[Insight]) -> list[Insight]:
    """Fixed demos have to serve every task, so each answer gets one before any gets two."""
    by_answer: dict[str, list[Insight]] = {}
    for example in examples:
        last = list(example.output.values())[-1] if isinstance(example.output, dict) else example.output
        by_answer.setdefault(str([call.name for call in example.tool_calls] or last), []).append(example)
    return [example for example in chain(*zip_longest(*by_answer.values())) if example]
