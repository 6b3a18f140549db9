"""Estimates each profile's skill on a task type as a Beta distribution, from its past scores."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from coevo_plugins import Context, Profile, Skill
from coevo_plugins.gates import change_point, fall

Belief = tuple[float, float]
"""The two parameters of a Beta distribution: weighted successes and weighted failures."""

_PRIOR_WEIGHT = 2.0  # in tasks, for a prior from a parent profile or from before a change point
_OTHER_TYPES_WEIGHT = 4.0  # in tasks, the most that scores on other types can weigh
_MIN_SIMILARITY = 0.25  # assumed between any two types
_CHANGE = 6.0  # the log-likelihood ratio that counts as a change point
_FALL = 8.0  # the same, for a drop in the whole pool's scores
_RECENCY_POWER = 0.5


def beliefs(
    skills: Mapping[str, Mapping[str, Skill]], type: str, similarity: Mapping[str, float] | None = None
) -> dict[str, Belief]:
    """Each profile's belief for one task type, given its skills on every type.

    `similarity` says how similar each other type is to this one, from 0 to 1. Similar types supply a prior.
    """
    seen = [own[type].recent for own in skills.values() if type in own and own[type].recent]
    first, last = min((one[0][0] for one in seen), default=0), max((one[-1][0] for one in seen), default=0)
    found = {}
    for id, own in skills.items():
        skill = own.get(type)
        total, count, before = _since_change(skill.recent, first) if skill else (0.0, 0.0, None)
        scale = (last - first + 1) ** -_RECENCY_POWER
        prior = before if before is not None or skill is None else skill.prior
        weight, mean = (_PRIOR_WEIGHT, prior) if prior is not None else _prior_from_others(own, type, similarity or {})
        found[id] = 1 + weight * mean + scale * total, 1 + weight * (1 - mean) + scale * (count - total)
    return found


def estimates(ctx: Context, profiles: Sequence[Profile], type: str | None) -> dict[str, float]:
    """Each profile's expected score on a task type, by profile id."""
    found = beliefs({profile.id: ctx.skills(profile) for profile in profiles}, type or "")
    return {id: successes / (successes + failures) for id, (successes, failures) in found.items()}


def last_fall(ctx: Context, type: str | None) -> int:
    """The number of the episode at which the whole pool's scores on a type dropped, or 0 if they haven't.

    What was learned before that episode may be out of date.
    """
    credits = sorted(dict(one for profile in ctx.profiles for one in ctx.skill(profile, type).recent).items())[-200:]
    at = fall([score for _, score in credits], _FALL)
    return credits[at][0] if at else 0


@lru_cache(maxsize=2048)
def _since_change(recent: tuple[tuple[int, float], ...], first: int) -> tuple[float, float, float | None]:
    """The weighted total and count of the scores since the last change point, and the mean score before it.

    A score weighs more the later it came in the type's history. So the early scores, from before anything was learned,
    soon stop mattering, while a long record keeps most of its weight. A fixed discount would lose that.
    """
    scores = [score for _, score in recent]
    start = 0
    while at := change_point(scores[start:], _CHANGE):
        start += at
    weights = [(number - first + 1) ** _RECENCY_POWER for number, _ in recent[start:]]
    total = sum(weight * score for weight, score in zip(weights, scores[start:], strict=True))
    return total, sum(weights), sum(scores[:start]) / start if start else None


def _prior_from_others(own: Mapping[str, Skill], type: str, similarity: Mapping[str, float]) -> tuple[float, float]:
    """A prior as (weight, mean), from the profile's scores on other task types."""
    total = count = nearest = 0.0
    for other, skill in own.items():
        if other != type and skill.count:
            alike = max(similarity.get(other, 0.0), _MIN_SIMILARITY)
            total, count, nearest = total + alike * skill.total, count + alike * skill.count, max(nearest, alike)
    return (min(count, _OTHER_TYPES_WEIGHT * nearest), total / count) if count else (0.0, 0.5)
