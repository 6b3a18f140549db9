"""A seat's rulebook: which of its rules stand, and in what order."""

from collections.abc import Collection

from coevo_plugins.records.base import Record
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.insight import Insight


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

    A scope's own rules come before the shared ones, but never before the operator's.
    """
    overruled = {id for one in rules if one.author != "plugin" for id in one.rivals}
    kept = [one for one in rules if one.id not in overruled]
    kept.sort(key=lambda one: (one.scope is None, one.position, one.created))
    end = max((at + 1 for at, one in enumerate(kept) if one.protected and one.scope is None), default=0)
    return [*sorted(kept[:end], key=lambda one: one.scope is not None and not one.protected), *kept[end:]]
