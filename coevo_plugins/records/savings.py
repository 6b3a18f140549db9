"""What recall and the cascade have saved."""

from coevo_plugins.records.base import Record


class Savings(Record):
    """What was saved against asking the pool's most expensive agent, with its briefing, on every task.

    What that agent would have cost is its mean on the tasks that it did answer. Learning's calls are subtracted, so a
    figure may be negative. A pool in which that agent has never run counts as having saved nothing.
    """

    tasks: int
    """The number of tasks that the figures cover."""
    recalled: int
    """How many of them were answered with no model call."""
    cheaper: int
    """How many were answered by a cheaper agent alone."""
    calls: float
    """Model calls saved. A cascade makes more calls, at a lower price."""
    tokens: float
    """Tokens saved."""
    money: float | None
    """Money saved, at `Policy.prices`. None without prices or token counts."""
    share: float | None
    """The share of the cost that was saved: in money if that is known, and otherwise in calls."""
    recall_errors: tuple[int, int]
    """Of the recalled answers that have a real score: (how many were wrong, how many there are)."""
    cheaper_errors: tuple[int, int]
    """The same for the cheaper agents' answers."""

    def __str__(self) -> str:
        counts = {"calls": self.calls, "tokens": self.tokens}
        parts = [f"{abs(count):,.0f} {'more' if count < 0 else 'fewer'} {unit}" for unit, count in counts.items()]
        money = [] if self.money is None else [f"{self.money:,.4f} in money"]
        share = "" if self.share is None else f"{self.share:.0%} of the cost, "
        return f"{share}net of learning: {', '.join(money + parts)}"


def shortcuts_taken(savings: Savings) -> list[str]:
    """A sentence on how often each shortcut was taken, and how often it was wrong."""
    ways = (
        ("were recalled", savings.recalled, savings.recall_errors),
        ("were left to a cheaper agent", savings.cheaper, savings.cheaper_errors),
    )
    return [
        f"{count:,} of {savings.tasks:,} tasks {way}. "
        + (
            f"Of the {rated:,} that were rated, {wrong / rated:.1%} were wrong."
            if rated
            else "None of them was rated, so their error is not measured."
        )
        for way, count, (wrong, rated) in ways
        if count
    ] or ["No task was recalled or left to a cheaper agent. Recall needs about a hundred rated tasks first."]
