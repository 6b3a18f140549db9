"""Credit each member for its own answer where that can be scored, by agreement where not, and share otherwise."""

from statistics import fmean

from coevo_plugins import Attempt, Context, Episode, Plugin, answer_key, hookimpl
from coevo_plugins.policies.common.outcomes import own_fields, own_score


class MemberCredit(Plugin):
    name = "credit"

    @hookimpl
    async def coevo_assign_credit(self, ctx: Context, episode: Episode) -> dict[str, float] | None:
        if episode.score is None:
            return None
        shares: dict[str, float | None] = {member.profile: episode.score for member in episode.team}
        for run in episode.last_runs:
            score = await own_score(ctx, episode, run.answer)
            if score is None and not (answer_key(run.answer) and answer_key(episode.answer)):
                score = episode.score  # prose can't be told apart
            for attempt in run.attempts:
                if not attempt.final:
                    shares[attempt.profile] = await self._seat(ctx, episode, attempt, score)
                elif sum(other.final for other in run.attempts) > 1:
                    shares[attempt.profile] = self._part(episode, attempt, score)
                else:
                    shares[attempt.profile] = score
        # Who differed from a wrong answer may or may not have been right, and gets nothing.
        return {profile: share for profile, share in shares.items() if share is not None}

    def _part(self, episode: Episode, attempt: Attempt, share: float | None) -> float | None:
        """Where several seats made the answer, each answers for its own fields."""
        given = attempt.answer if isinstance(attempt.answer, dict) else {}
        keys = {name: key for name, value in own_fields(episode, attempt).items() if (key := answer_key(value))}
        return fmean(answer_key(given.get(name)) == key for name, key in keys.items()) if keys and share != 1 else share

    async def _seat(self, ctx: Context, episode: Episode, attempt: Attempt, share: float | None) -> float | None:
        """A seat that didn't give the answer may do other work, like planning. One that has ever matched it doesn't."""
        if not isinstance(attempt.answer, str) or attempt.agent not in ctx.seats:
            return share
        own = await own_score(ctx, episode, attempt.answer)
        answers_too = ctx.seats[attempt.agent].places or ctx.state.get(attempt.agent)
        if own == 1 and not answers_too:
            ctx.state.set(attempt.agent, answers_too := True, shared=True)
        return own if answers_too and own is not None else share
