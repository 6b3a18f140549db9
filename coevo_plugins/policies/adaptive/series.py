"""Short records of numbers in a plugin's state, by episode, so that revised feedback replaces its earlier entry."""

from coevo_plugins import Attempt, Context, Episode, Insight

_KEPT = 100


def read(ctx: Context, key: str) -> list[float]:
    """Oldest first."""
    return [value for _, value in ctx.state.get(key, [])]


def write(ctx: Context, key: str, episode: Episode, value: float | None, *, shared: bool = True) -> None:
    """None takes the episode's entry out."""
    old = ctx.state.get(key, [])
    new = [row for row in old if row[0] != episode.number] + ([] if value is None else [[episode.number, value]])
    if new != old:
        ctx.state.set(key, sorted(new)[-_KEPT:], shared=shared)


def siblings(ctx: Context, prefix: str, key: str) -> list[list[float]]:
    """The other records whose keys begin the same way."""
    keys = ctx.state.keys()
    return [read(ctx, other) for other in keys if other.startswith(prefix) and other != key]


def examples_shown(ctx: Context, attempt: Attempt) -> list[Insight]:
    """The nearest comes last."""
    return [one for id in attempt.insights if (one := ctx.insight(id)) and one.kind == "example"]


def nearly_all_rated(ctx: Context, window: int = 30) -> bool:
    """Where people choose what to rate, they choose failures, and any alternative looks good on those."""
    numbers = {
        n for profile in ctx.profiles for skill in ctx.skills(profile).values() for n, _ in skill.recent[-window:]
    }
    latest = max(numbers, default=0)
    return sum(number > latest - window for number in numbers) >= 0.8 * min(window, latest)
