"""Spacing out a plugin's costly tries: the wait doubles with each one that comes to nothing."""

from coevo_plugins import Context

_KEY = "pace"
_LONGEST = 31  # occasions, so that a better model or easier tasks are noticed


def is_due(ctx: Context, success: int = 0) -> bool:
    """Whether to try on this occasion. A new `success`, the number of the latest one, ends the wait."""
    memo = ctx.state.get(_KEY)
    memo = memo if memo and memo["kept"] == success else {"kept": success, "tries": 0, "passed": 0}
    due = memo["passed"] >= min(2 ** memo["tries"] - 1, _LONGEST)
    ctx.state.set(_KEY, memo | ({"tries": memo["tries"] + 1, "passed": 0} if due else {"passed": memo["passed"] + 1}))
    return bool(due)


def reset(ctx: Context) -> None:
    ctx.state.set(_KEY, None)
