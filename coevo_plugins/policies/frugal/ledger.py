"""How often a cheap agent's answers were right, by what the examples said of them."""

from enum import IntEnum

from coevo_plugins import Context, Episode

_KEPT = 300
_HALF_LIFE = 0.3  # of the record's length, since a cheap agent improves as examples come in
_PRIOR_WEIGHT = 2.0  # in tasks
_UNKNOWN = -1


class Sign(IntEnum):
    """What the nearest examples say of an answer."""

    UNLIKE = 0
    SAME_FORM = 1
    KNOWN = 2
    """One of them has it, but they point to another."""
    LIKELY = 3
    CONFIRMED = 4


class Ledger:
    """Rows of (episode number, sign, the cheap agent's score, the most expensive agent's) for one task type."""

    def __init__(self, ctx: Context, agent: str, type: str | None) -> None:
        self._ctx, self._key = ctx, f"{agent}#{type}"
        # Customers' ratings count only in their own scope.
        self._shared, self._own = (ctx.state.get(f"{whose}#{self._key}", []) for whose in ("staff", "customer"))
        rows = sorted(self._shared + self._own)
        half_life = max(10, _HALF_LIFE * len(rows))
        self._rows = [(0.5 ** (age / half_life), *row[1:]) for age, row in enumerate(reversed(rows))]

    def put(self, episode: Episode, sign: Sign, own: float, top: float | None) -> None:
        staff = not episode.from_customer
        rows = [row for row in (self._shared if staff else self._own) if row[0] != episode.number]
        rows.append([episode.number, sign.value, own, _UNKNOWN if top is None else top])
        self._ctx.state.set(f"{'staff' if staff else 'customer'}#{self._key}", sorted(rows)[-_KEPT:], shared=staff)

    def loss(self, sign: Sign) -> float:
        """The score that is expected to be lost by accepting an answer with this sign."""
        right = _mean([(weight, own) for weight, seen, own, _ in self._rows if seen == sign], 0.5, 1.0)
        both = [(weight, own, top) for weight, _, own, top in self._rows if top != _UNKNOWN]
        rescued = _mean([(weight * (1 - own), top) for weight, own, top in both], 0.9, _PRIOR_WEIGHT)
        spoiled = _mean([(weight * own, 1 - top) for weight, own, top in both], 0.0, _PRIOR_WEIGHT)
        return (1 - right) * rescued - right * spoiled

    def share_accepted(self, max_loss: float) -> float:
        accepted = {sign for sign in Sign if self.loss(sign) <= max_loss}
        return _mean([(weight, sign in accepted) for weight, sign, _, _ in self._rows], 0.0, 1.0)


def _mean(weighted: list[tuple[float, float]], prior: float, prior_weight: float) -> float:
    total = sum(weight * value for weight, value in weighted)
    return (total + prior * prior_weight) / (sum(weight for weight, _ in weighted) + prior_weight)
