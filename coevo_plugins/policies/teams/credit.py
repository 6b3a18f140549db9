"""Credit each member for its own answer where that can be scored, by agreement where not, and share otherwise."""

from coevo_plugins import (
    Attempt,
    Context,
    Episode,
    Plugin,
    Run,
    answer_key,
    field_score,
    hookimpl,
    own_score,
    uses_tools,
    word_count,
)
from coevo_plugins.policies.common.outcomes import outvoted

_LABEL_WORDS = 3


class MemberCredit(Plugin):
    """Credits each member for its own answer, or else by whether it agrees with the scored one, or else as the team."""

    name = "credit"

    @hookimpl
    async def coevo_assign_credit(self, ctx: Context, episode: Episode) -> dict[str, float] | None:
        given = episode.feedback
        if episode.score is None:
            return None
        shares: dict[str, float | None] = {member.profile: episode.score for member in episode.team}
        only_calls = given and given.expected_calls is not None and given.score is None and given.expected is None
        # With a verifier, a member's skill is that of its first try.
        firsts = {run.profile: run for run in reversed(episode.runs) if run.answers and run.verified}
        for run in (firsts.get(one.profile, one) if episode.by_verifier else one for one in episode.last_runs):
            score = await own_score(ctx, episode, run.answer)
            comparable = answer_key(episode.expected) or (run.key and episode.key) or episode.by_verifier
            if score is None and not comparable:
                score = episode.score  # prose can't be told apart
            for attempt in run.attempts:
                concerned = episode.blame is None or attempt.agent in episode.blame.seats
                if only_calls and len(run.attempts) > 1 and episode.expected_calls_of(attempt) is None:
                    concerned = False  # the feedback is silent on this seat
                own = await self._own(ctx, episode, run, attempt, score)
                # A seat that isn't at fault keeps only a score of its own that it earned in full.
                shares[attempt.profile] = (score if own is None else own) if concerned else own if own == 1 else None
        for id in outvoted(episode):  # the steps that were taken are not its own
            shares[id] = None
        if given and given.speaker:
            shares |= _for_the_route(ctx, episode, given.speaker)
        # A member that differed from a wrong answer may or may not have been right, and gets nothing.
        return {profile: share for profile, share in shares.items() if share is not None}

    async def _own(
        self, ctx: Context, episode: Episode, run: Run, attempt: Attempt, team: float | None
    ) -> float | None:
        """The score of a seat's own work, where the feedback gives one apart from the team's."""
        chosen, several = run.number == episode.chosen, len(run.attempts) > 1
        if (
            chosen
            and several
            and (own := episode.seat_scores.get(attempt.agent))
            and len({one.value for one in episode.seat_scores.values()}) > 1
        ):
            return own.value
        if (several or not chosen) and (right := episode.made_expected_calls(attempt)) is not None:
            return float(right)
        expected = episode.expected_of(attempt)
        if not attempt.final:
            return await self._seat(ctx, episode, attempt) if expected is None else field_score(attempt, expected)
        shared = sum(other.final for other in run.attempts) > 1
        return field_score(attempt, expected) if shared and attempt.fields and team != 1 else None

    async def _seat(self, ctx: Context, episode: Episode, attempt: Attempt) -> float | None:
        """A seat that didn't give the answer may do other work, like planning. One that has ever matched it doesn't."""
        if not isinstance(attempt.answer, str) or attempt.agent not in ctx.seats or attempt.chose:
            return None
        rival = ctx.seats[attempt.agent].places
        if uses_tools(attempt) and not rival:
            return None  # its work is its calls, however a later seat words their result
        # A later seat that rewords a sentence hasn't shown it to be wrong.
        is_label = rival or word_count(attempt.answer) <= _LABEL_WORDS
        own = await (own_score(ctx, episode, attempt.answer) if is_label else ctx.score(episode, attempt.answer))
        answers_too = rival or ctx.state.get(attempt.agent)
        if own == 1 and not answers_too:
            ctx.state.set(attempt.agent, answers_too := True, shared=True)
        return own if answers_too else None


def _for_the_route(ctx: Context, episode: Episode, speaker: str) -> dict[str, float | None]:
    """Whoever chose is credited for the choice. No member is marked down for a task that wasn't its own."""
    right, rated, shares = speaker in episode.workers, not episode.only_routed, dict[str, float | None]()
    for one in episode.attempts:
        if episode.blame and one.agent in episode.blame.seats and not right:
            shares[one.profile] = 0.0
        elif one.chose:
            selects = one.agent in ctx.seats and ctx.seats[one.agent].selects
            shares[one.profile] = 1.0 if right and (selects or one.chose == speaker) else None
        elif not rated or (not right and episode.score != 1):
            shares[one.profile] = None
    return shares
