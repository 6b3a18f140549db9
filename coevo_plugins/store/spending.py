"""Running totals of model calls, which every process on the store shares."""

from datetime import UTC, datetime

from coevo_plugins.records.base import Usage
from coevo_plugins.records.policy import Budget
from coevo_plugins.store.database import Transaction

PURPOSES = ("serving", "learning")
GRANTED = "granted.calls"  # granted explicitly with calls=, so not counted against the budget
# Without it, a new store couldn't afford to reflect on its first comment.
_FIRST_CALLS = 2


def add(tx: Transaction, purpose: str, usage: Usage, base: Usage | None = None) -> None:
    """`base` is the part that the unwrapped agent would have spent too."""
    base = base or Usage()
    amounts = {f"{purpose}.{name}": amount for name, amount in usage.model_dump().items()}
    amounts |= {"base.calls": base.calls, _today(): usage.tokens - base.tokens}
    for name, amount in amounts.items():
        if amount:
            tx.add(name, amount)


def totals(tx: Transaction) -> dict[str, Usage]:
    found = tx.counters(*(f"{purpose}.{name}" for purpose in PURPOSES for name in Usage.model_fields))
    return {p: Usage(**{name: found[f"{p}.{name}"] for name in Usage.model_fields}) for p in PURPOSES}


def left(tx: Transaction, budget: Budget, unrecorded: int = 0) -> tuple[float, float]:
    """The extra calls and tokens that the budget still allows, with what `unrecorded` more base calls earn."""
    calls = tokens = float("inf")
    today = _today()
    found = tx.counters("base.calls", "serving.calls", "learning.calls", GRANTED, today)
    if budget.extra_calls is not None:
        allowed = max(
            budget.extra_calls * (found["base.calls"] + unrecorded), _FIRST_CALLS if budget.extra_calls else 0
        )
        calls = allowed + found[GRANTED] - (found["serving.calls"] + found["learning.calls"] - found["base.calls"])
    if budget.daily_tokens is not None:
        tokens = budget.daily_tokens - found[today]
    return calls, tokens


def _today() -> str:
    return f"extra_tokens.{datetime.now(UTC):%Y-%m-%d}"
