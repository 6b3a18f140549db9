"""Who is right where another is wrong, counted on the tasks that both answered."""

from collections.abc import Sequence
from itertools import permutations

from coevo_plugins import Context, Episode, Profile
from coevo_plugins.policies.common import series
from coevo_plugins.policies.common.outcomes import PASS

_PRIOR_WEIGHT = 6.0  # in tasks
_HARDER = 0.5  # the share of its usual skill that a member is presumed to keep on a task that another has failed
_AGAIN = 0.08  # the chance that is presumed for a second try by the same agent


def record(ctx: Context, episode: Episode) -> None:
    """For each run that failed, what each other run of the task scored."""
    scored = []
    for run in episode.runs if episode.by_verifier else episode.last_runs:
        passed = float(run.passed) if run.verified else None
        score = passed if episode.by_verifier else episode.credits.get(run.profile)
        if score is not None and (profile := ctx.profile(run.profile)):
            scored.append((run.number, profile.agent, score))
    for (first, failed, score), (second, other, theirs) in permutations(scored, 2):
        if score < PASS and (failed != other or first < second):
            series.write(ctx, _key(failed, other, episode.task.type), episode, theirs)


def belief(
    ctx: Context, type: str | None, failed: Sequence[Profile], other: Profile, skill: float
) -> tuple[float, float]:
    """Weighted successes and failures for `other`, given that these have failed: the lowest of its records."""

    def after(one: Profile) -> tuple[float, float]:
        scores = series.read(ctx, _key(one.agent, other.agent, type))
        prior = _AGAIN if one.agent == other.agent else max(skill, 0.2) * _HARDER
        return sum(scores) + _PRIOR_WEIGHT * prior, len(scores) - sum(scores) + _PRIOR_WEIGHT * (1 - prior)

    return min(map(after, failed), key=lambda pair: pair[0] / sum(pair))


def _key(failed: str, other: str, type: str | None) -> str:
    return f"rescues#{failed}#{other}#{type}"
