"""A seat's rulebook, as `Evolution.rulebooks` returns it."""

from coevo_plugins.records.base import Record
from coevo_plugins.records.insight import Briefing, Insight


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
