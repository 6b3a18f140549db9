"""How often a cheap agent's answers were right, by what the examples said of them."""

from enum import IntEnum

from coevo_plugins import Context, Episode

_KEPT = 300
_HALF_LIFE = 0.5  # of the record's length, since a cheap agent improves as examples come in
_PRIOR_WEIGHT = 3.0  # in tasks
_UNKNOWN = -1


class Sign(IntEnum):
    """What the nearest examples, or another agent, say of an answer."""

    UNLIKE = 0
    SAME_FORM = 1
    KNOWN = 2
    """One of them has it, but they point to another."""
    LIKELY = 3
    CONFIRMED = 4
    AGREED = 5
    """A cheaper agent has given the same answer."""


Row = tuple[float, int, float, float]
"""A weight, a sign, the cheap agent's score, and the most expensive agent's."""


class Ledger:
    """One cheap agent's record on one task type. Its record on all types is the prior."""

    def __init__(self, ctx: Context, agent: str, type: str | None) -> None:
        self._ctx, self._keys = ctx, (f"{agent}#{type}", agent)
        self._rows, self._everywhere = map(self._read, self._keys)

    def put(self, episode: Episode, sign: Sign, own: float, top: float | None) -> None:
        """Customers' ratings count only in their own scope."""
        staff = not episode.from_customer
        for key in (f"{'staff' if staff else 'customer'}#{key}" for key in self._keys):
            rows = [row for row in self._ctx.state.get(key, []) if row[0] != episode.number]
            rows.append([episode.number, sign.value, own, _UNKNOWN if top is None else top])
            self._ctx.state.set(key, sorted(rows)[-_KEPT:], shared=staff)

    def loss(self, sign: Sign) -> float:
        """The score that is expected to be lost by accepting an answer with this sign."""
        right = _right(self._rows, sign, _right(self._everywhere, sign, 0.5))
        both = [(weight, own, top) for weight, _, own, top in self._rows if top != _UNKNOWN]
        rescued = _mean([(weight * (1 - own), top) for weight, own, top in both], 0.9)
        spoiled = _mean([(weight * own, 1 - top) for weight, own, top in both], 0.0)
        return (1 - right) * rescued - right * spoiled

    def share_accepted(self, max_loss: float) -> float:
        accepted = {sign for sign in Sign if self.loss(sign) <= max_loss}
        return _mean([(weight, sign in accepted) for weight, sign, _, _ in self._rows], 0.0)

    def share_of(self, sign: Sign) -> float:
        return _mean([(weight, seen == sign) for weight, seen, _, _ in self._rows], 0.0)

    def _read(self, key: str) -> list[Row]:
        rows = sorted(row for whose in ("staff", "customer") for row in self._ctx.state.get(f"{whose}#{key}", []))
        half_life = max(10, _HALF_LIFE * len(rows))
        return [(0.5 ** (age / half_life), sign, own, top) for age, (_, sign, own, top) in enumerate(reversed(rows))]


def _right(rows: list[Row], sign: Sign, prior: float) -> float:
    """A confirmed answer is no worse than a likely one, so the successes of those count for it too."""
    return max(
        _mean([(weight, own) for weight, seen, own, _ in rows if lowest <= seen <= sign], prior)
        for lowest in (sign, sign - (sign == Sign.CONFIRMED))
    )


def _mean(weighted: list[tuple[float, float]], prior: float) -> float:
    total = sum(weight * value for weight, value in weighted)
    return (total + prior * _PRIOR_WEIGHT) / (sum(weight for weight, _ in weighted) + _PRIOR_WEIGHT)
