"""What the evidence says about a profile's skill, as a Beta distribution."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from coevo_plugins import Context, Profile, Skill
from coevo_plugins.policies.adaptive.sequential import change_point, fall

Belief = tuple[float, float]
"""Successes and failures."""

_BORROWED = 2.0  # what a parent, or the time before a change, may weigh, in tasks
_KIN = 4.0  # what other types may weigh, if they are just like this one
_STRANGER = 0.25  # how alike any two types are, at least
_CHANGE = 6.0
_FALL = 8.0
_FADING = 0.5


def beliefs(
    skills: Mapping[str, Mapping[str, Skill]], type: str, kinship: Mapping[str, float] | None = None
) -> dict[str, Belief]:
    """From each profile's skills by type. `kinship` says how alike other types are to this one, from 0 to 1."""
    seen = [own[type].recent for own in skills.values() if type in own and own[type].recent]
    first, last = min((one[0][0] for one in seen), default=0), max((one[-1][0] for one in seen), default=0)
    found = {}
    for id, own in skills.items():
        skill = own.get(type)
        total, count, before = _since_change(skill.recent, first) if skill else (0.0, 0.0, None)
        scale = (last - first + 1) ** -_FADING
        prior = before if before is not None or skill is None else skill.prior
        weight, mean = (_BORROWED, prior) if prior is not None else _borrowed(own, type, kinship or {})
        found[id] = 1 + weight * mean + scale * total, 1 + weight * (1 - mean) + scale * (count - total)
    return found


def estimates(ctx: Context, profiles: Sequence[Profile], type: str | None) -> dict[str, float]:
    found = beliefs({profile.id: ctx.skills(profile) for profile in profiles}, type or "")
    return {id: successes / (successes + failures) for id, (successes, failures) in found.items()}


def last_fall(ctx: Context, type: str | None) -> int:
    """The episode with which the whole pool began to do worse on a type, or 0. What came before may be out of date."""
    credits = sorted(dict(one for profile in ctx.profiles for one in ctx.skill(profile, type).recent).items())[-200:]
    at = fall([score for _, score in credits], _FALL)
    return credits[at][0] if at else 0


@lru_cache(maxsize=2048)
def _since_change(recent: tuple[tuple[int, float], ...], first: int) -> tuple[float, float, float | None]:
    """The weighted total and count since the level last changed, and the mean before that.

    A credit weighs by how far into the type's history it came. So the early ones, from before anything was learned,
    soon fade, while a long record loses little, as it would to a fixed discount.
    """
    scores = [score for _, score in recent]
    start = 0
    while at := change_point(scores[start:], _CHANGE):
        start += at
    weights = [(number - first + 1) ** _FADING for number, _ in recent[start:]]
    total = sum(weight * score for weight, score in zip(weights, scores[start:], strict=True))
    return total, sum(weights), sum(scores[:start]) / start if start else None


def _borrowed(own: Mapping[str, Skill], type: str, kinship: Mapping[str, float]) -> tuple[float, float]:
    total = count = nearest = 0.0
    for other, skill in own.items():
        if other != type and skill.count:
            alike = max(kinship.get(other, 0.0), _STRANGER)
            total, count, nearest = total + alike * skill.total, count + alike * skill.count, max(nearest, alike)
    return (min(count, _KIN * nearest), total / count) if count else (0.0, 0.5)
