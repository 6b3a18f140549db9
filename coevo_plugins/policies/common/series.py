"""Short histories of numbers in a plugin's state. Entries are keyed by episode, so revised feedback replaces one."""

from typing import Any

from coevo_plugins import Attempt, Context, Episode, Insight, Skill

_KEPT = 100
_EMPTY = Skill(profile="", type="")


def read(ctx: Context, key: str) -> list[float]:
    """The values under this key that count in this scope, oldest first. As with skills, no other scope steers them."""
    rows = ctx.state.get(key, [])
    return [row[1] for row in (_as_skill(rows).seen_from(ctx.scope).recent if _has_raters(rows) else rows)]


def write(ctx: Context, key: str, episode: Episode, value: float | None, *, shared: bool = True) -> list[list[Any]]:
    """Set this episode's value, or remove it if `value` is None. Returns the rows."""
    old = ctx.state.get(key, [])
    new = [row for row in old if row[0] != episode.number]
    scope, customer = (episode.task.scope, episode.from_customer) if shared else (None, False)
    if value is not None and (scope is not None or customer or _has_raters(new)):
        history = _as_skill(new).credited(episode.number, value, scope=scope, customer=customer, keep=_KEPT)
        new = [[*pair, rater] for pair, rater in zip(history.recent, history.raters, strict=True)]
    elif value is not None:  # with one rater, the latest are kept
        new = sorted([*new, [episode.number, value]])[-_KEPT:]
    if new != old:
        ctx.state.set(key, new, shared=shared)
    return new


def _has_raters(rows: list[list[Any]]) -> bool:
    """A row is an episode's number, its value and, once a scope or a customer has given any, its rater."""
    return bool(rows) and len(rows[0]) > 2


def _as_skill(rows: list[list[Any]]) -> Skill:
    raters = tuple(row[2] for row in rows if len(row) > 2)
    return _EMPTY.model_copy(update={"recent": tuple((row[0], row[1]) for row in rows), "raters": raters})


def siblings(ctx: Context, prefix: str, key: str) -> list[list[float]]:
    """The histories of all keys with this prefix, apart from `key`."""
    keys = ctx.state.keys()
    return [read(ctx, other) for other in keys if other.startswith(prefix) and other != key]


def examples_shown(ctx: Context, attempt: Attempt) -> list[Insight]:
    """The retrieved examples that this attempt was shown, with the most similar last."""
    shown = (one for id in attempt.insights if (one := ctx.insight(id)) and one.kind == "example")
    return [one for one in shown if not one.check and not one.is_route]


def had_worked_examples(ctx: Context, attempt: Attempt) -> bool:
    return any((one := ctx.insight(id)) and one.check for id in attempt.insights)


def nearly_all_rated(ctx: Context, window: int = 30) -> bool:
    """Whether at least 80% of the latest tasks were rated.

    People who choose what to rate tend to choose failures, on which any alternative looks good.
    """
    numbers = {
        n for profile in ctx.profiles for skill in ctx.skills(profile).values() for n, _ in skill.recent[-window:]
    }
    latest = max(numbers, default=0)
    return sum(number > latest - window for number in numbers) >= 0.8 * min(window, latest)
