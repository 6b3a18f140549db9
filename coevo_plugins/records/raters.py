"""Whose scores count for whom, so that no one scope can steer the others."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import log

Row = tuple[int, float, int | None]
"""An episode's number, its score, and its rater, which is None for a judge."""

STAFF, ANONYMOUS = 0, -1
"""The raters of tasks with no scope. A scope's staff are a greater number, and its customers are minus that."""

_ESTABLISHED = 10  # scores
_STALE = 300  # episodes
_OTHERS = 2  # later scores from the rest, for each more of a scope's that counts
_DISSENT = 4.0  # the log-likelihood ratio at which a rater is taken to disagree with the rest
_SAY, _TRUSTED_SAY = 5, 50  # how many of a rater's latest scores the others are compared with


def rater_of(scope: str | None, customer: bool = False) -> int:
    """So many names share each number that it gives none of them away."""
    if scope is None:
        return ANONYMOUS if customer else STAFF
    number = 2 + int.from_bytes(hashlib.blake2s(scope.encode(errors="replace"), digest_size=2).digest())
    return -number if customer else number


def window(rows: Iterable[Row], size: int) -> list[Row]:
    """The latest scores, except that a scope which fills half of the places pushes out only its own."""
    ordered = sorted(rows, key=lambda row: row[:2])
    if len(ordered) <= size or len({row[2] for row in ordered}) == 1:
        return ordered[-size:]
    counts, first, spare = Counter[int](), list[Row](), list[Row]()
    for row in reversed(ordered):
        counts[group := abs(row[2] or 0)] += 1
        (spare if group != STAFF and counts[group] > size // 2 else first).append(row)
    return sorted([*first, *spare][:size], key=lambda row: row[:2])


def anchors_of(rows: Iterable[Row]) -> tuple[int, ...]:
    """For a task type: the rater whom newcomers follow, and then the scopes that have a record of their own.

    That rater is the first staff with a record, or else the only one who rates. Failing both, it is unscoped staff.
    """
    rated = sorted((number, rater) for number, _, rater in rows if rater is not None)
    counts = Counter(rater for _, rater in rated)  # in order of first appearance
    established = [rater for rater, count in counts.items() if count >= _ESTABLISHED]
    # A crowd that can't be told apart takes over once nobody else rates any more.
    recent = Counter(rater for number, rater in rated if number > rated[-1][0] - _STALE)
    if recent.total() - recent[ANONYMOUS] < min(_ESTABLISHED, recent[ANONYMOUS]):
        return (ANONYMOUS,)
    only = [rater for rater, count in counts.most_common(1) if len(rated) - count < _ESTABLISHED]
    return [*(rater for rater in established if rater >= 0), *only, STAFF][0], *sorted(set(map(abs, established)))


def counted(rows: Sequence[Row], scope: str | None, anchors: Sequence[int]) -> tuple[Row, ...]:
    """The scores that count for a task in this scope.

    Its own scope's all do, as do judges' and unscoped staff's. Another scope's are left out if they clearly disagree
    with the rest, and otherwise count only as the rest go on rating.
    """
    own, anchor = rater_of(scope), anchors[0]
    if own in anchors[1:] or (anchor < 0 and scope is not None):  # a customer speaks for no other scope
        anchor = STAFF
    elif anchor < 0:
        own, anchor = abs(anchor), STAFF
    return _counted(tuple(rows), own if any(abs(row[2] or STAFF) == own for row in rows) else STAFF, anchor)


@lru_cache(maxsize=2048)
def _counted(rows: tuple[Row, ...], own: int, anchor: int) -> tuple[Row, ...]:
    low = min(0.0, *(score for _, score, _ in rows))  # gains run from -1 to 1
    scores: dict[int, list[float]] = defaultdict(list)
    for _, score, rater in reversed(rows):
        if rater is not None:
            scores[abs(rater)].append((score - low) / max(1 - low, score - low))
    while (worst := _dissenter(scores, {STAFF, own}, anchor)) is not None:
        del scores[worst]
    kept, later, taken = [], Counter[int](), Counter[int]()
    for place, row in enumerate(row for row in reversed(rows) if row[2] is None or abs(row[2]) in scores):
        group = abs(row[2] or STAFF)
        # A run of one scope's scores waits until others have rated after it.
        if group in (STAFF, own, anchor) or taken[group] * _OTHERS < place - later[group]:
            kept.append(row)
            taken[group] += 1
        later[group] += 1
    return tuple(reversed(kept))


def _dissenter(scores: dict[int, list[float]], trusted: set[int], anchor: int) -> int | None:
    """Of the raters whose latest scores, however many, differ from the rest's by more than chance: the furthest."""
    says = {one: given[: _TRUSTED_SAY if one in (*trusted, anchor) else _SAY] for one, given in scores.items()}
    total, count = sum(map(sum, says.values())), sum(map(len, says.values()))
    gaps = []
    for one in scores.keys() - trusted:
        rest, others, run = total - sum(says[one]), count - len(says[one]), 0.0
        for length, score in enumerate(scores[one] if others > 1 else (), 1):
            run += score
            # One score alone is no pattern, or a crowd could never report a rare failure.
            if length > 1 and _fit(run, length) + _fit(rest, others) - _fit(run + rest, length + others) > _DISSENT:
                gaps.append((one != anchor, abs(run / length - rest / others), one))
    return max(gaps)[2] if gaps else None


def _fit(total: float, count: int) -> float:
    return sum(part * log(part / count) for part in (total, count - total) if part > 1e-9)
