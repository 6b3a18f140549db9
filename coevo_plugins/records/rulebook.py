"""A seat's rulebook: which of its rules stand, and in what order."""

from collections.abc import Collection, Iterable

from coevo_plugins.records.base import Record
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.keys import DataKey


class Rulebook(Record):
    """The rules that one agent is shown on one type of task, in one scope."""

    agent: str
    """The agent's name."""
    type: str | None = None
    """The task type. None means any task whose type has no rules of its own."""
    scope: str | None = None
    """The scope. None means any that has no rules of its own."""
    rules: list[Insight]
    """The rules in their order, with those that other types and scopes share."""
    repeats: dict[str, int]
    """By rule id, how many times staff have given the rule again."""
    worked_examples: list[Insight]
    """The examples that show these rules being applied."""

    @property
    def text(self) -> str:
        """The rules as they are added to the agent's system prompt."""
        return Briefing(lessons=self.rules).system()


def in_force(rules: Collection[Insight]) -> list[Insight]:
    """Put rules in the order in which an agent is shown them, without those that a person's rule overrules.

    The earlier rule wins. The operator's come first, then staff's, then a model's. Among equals, a scope's own come
    before the shared ones, and the newest comes first unless a person or a test has placed them.
    """
    overruled = {id for one in rules if one.author != "plugin" for id in one.rivals}
    kept = in_order(one for one in rules if one.id not in overruled)
    first = {one.task: one for one in reversed(kept) if one.is_order}
    return [one for one in kept if first.get(one.task, one) is one]


def in_order(rules: Iterable[Insight]) -> list[Insight]:
    return sorted(rules, key=_place)


def rank_of(rule: Insight) -> int:
    """Lower outranks higher."""
    return 0 if rule.protected else 1 if rule.author == "staff" else 2


def _place(rule: Insight) -> tuple[int, bool, float, float]:
    given = rule.data.get(DataKey.GIVEN)
    latest = given if isinstance(given, float) else rule.created.timestamp()
    return rank_of(rule), rule.scope is None, rule.position, -latest
