"""Trying a change of briefing on past tasks: by replay where the agent can be run again, and otherwise by rehearsal."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

from pydantic import BaseModel

from coevo_plugins import Attempt, Briefing, Context, Episode, Profile, answer_key
from coevo_plugins.policies.common.actions import uses_tools
from coevo_plugins.policies.common.beliefs import last_fall
from coevo_plugins.policies.common.outcomes import own_score
from coevo_plugins.policies.common.rehearsing import Exercise, Rehearsed, Simulator

Amend = Callable[[Briefing], Briefing]

_CLEAR, _FEWEST = 2, 4  # so many tasks gained and none lost, among at least so many, settle it


class Question(NamedTuple):
    episode: Episode
    served: float | None
    """How this seat did on it at the time. None if another answered."""
    calls: int
    how: str
    take: Callable[[Amend | None], Awaitable[Rehearsed]]


class Result(NamedTuple):
    episode: str
    succeeded: bool
    """Whether this seat got the task right at the time."""
    before: float
    after: float


class Progress(BaseModel):
    """How far a test has got, so that one which ran out of budget can go on later."""

    results: list[Result] = []
    simulated: bool = False
    out_of_budget: bool = False


class Finding(NamedTuple):
    tasks: int
    before: float
    after: float
    gain: float
    """With failures and successes weighted as they occur, since the sample has as many of each."""
    how: str
    simulated: bool
    could_gain: bool
    """False where only successes can be rehearsed, as with thumbs alone. Those can show harm, but no gain."""

    @property
    def helps(self) -> bool:
        return self.gain > 0 if self.could_gain else self.after >= self.before

    @property
    def clear(self) -> bool:
        return self.helps and self.after - self.before >= _CLEAR

    def is_enough(self, *, for_examples: bool) -> bool:
        """Worked examples push out the retrieved ones, so one lucky task must not put them in place."""
        return self.clear if for_examples else self.helps

    def __str__(self) -> str:
        return (
            f"{self.how} of {self.tasks} other tasks scored {self.before:.3g} without it and {self.after:.3g} with it"
        )


async def past_tasks(ctx: Context, type: str | None, unlike: Collection[str] = ()) -> list[Episode]:
    """Rated tasks of the type since the rules last seemed to change, the newest first."""
    since = last_fall(ctx, type)
    return [one for one in await ctx.episodes(type=type, limit=50) if one.id not in unlike and one.number >= since]


def questions(
    ctx: Context, seats: Sequence[Attempt], episodes: Sequence[Episode], simulate: Simulator | None = None
) -> list[Question]:
    """The episodes on which these seats can be tested. Each seat is given by one of its own attempts."""
    last = next((one for one in reversed(seats) if one.final), None)
    profile = last and ctx.profile(last.profile)
    # A replay is scored by its answer, so it can't test what a tool call should have been.
    by_answer = [one for one in episodes if one.expected is not None or not any(map(uses_tools, seats))]
    if profile and (replays := [_replay(ctx, one, profile) for one in by_answer if replayable(ctx, one, profile)]):
        # Successes alone show a gain only where the agent doesn't always repeat them.
        known = any(one.served != 1 for one in replays)
        return replays if known else [one._replace(served=None) for one in replays]
    own = {one.agent: one for one in seats}.values()
    return [found for one in episodes for seat in own if (found := _rehearsal(ctx, one, seat, simulate))]


def replayable(ctx: Context, episode: Episode, profile: Profile) -> bool:
    known = episode.expected is not None or (episode.score == 1 and answer_key(episode.answer) is not None)
    return episode.score is not None and known and ctx.can_replay(episode, profile)


def _replay(ctx: Context, episode: Episode, profile: Profile) -> Question:
    async def take(amend: Amend | None) -> Rehearsed:
        return Rehearsed(await own_score(ctx, episode, (await ctx.replay(episode, profile, amend)).answer), False)

    return Question(episode, episode.credits.get(profile.id), episode.runs[0].usage.calls, "replays", take)


def _rehearsal(ctx: Context, episode: Episode, seat: Attempt, simulate: Simulator | None) -> Question | None:
    """In a pool, a seat can also be asked what another was, if that one's step is known to be right."""
    own = [one for one in episode.attempts if one.agent == seat.agent]
    others = [one for one in episode.attempts if seat.final and one.final and one.agent in ctx.seats]
    peers = [one for one in others if ctx.seats[one.agent].signature == ctx.seats[seat.agent].signature]
    for attempt in (*own[::-1], *peers):
        exercise = Exercise(ctx, episode, attempt, None if attempt.agent == seat.agent else seat)
        if exercise.possible:
            served = episode.credits.get(attempt.profile) if attempt.agent == seat.agent else None
            return Question(episode, served, exercise.steps, "rehearsals", partial(exercise.take, simulate=simulate))
    return None


def sample(every: Sequence[Question], count: int) -> list[Question]:
    """Failures show what a change fixes, and successes what it breaks. They alternate, the newest first."""
    sides = zip_longest([one for one in every if one.served != 1], [one for one in every if one.served == 1])
    return [one for one in chain(*sides) if one][:count]


async def sit(
    ctx: Context,
    every: Sequence[Question],
    count: int,
    amend: Amend,
    *,
    whole: bool = False,
    progress: Progress | None = None,
) -> Finding | None:
    """Ask up to `count` of the questions with the change. None if there are none, or no budget for them.

    The briefing as it stands is tried too only where the result differs from the recorded one, which halves the cost.
    With `whole`, a good start doesn't end the test early. The test goes on from `progress`, and updates it.
    """
    progress = progress or Progress()
    results, done = progress.results, {one.episode for one in progress.results}
    asked = sample(sorted(every, key=lambda one: one.episode.id not in done), count)
    left = [one for one in asked if one.episode.id not in done][: max(0, count - len(results))]
    progress.out_of_budget = bool(left) and not await ctx.can_afford(sum(one.calls for one in left) + left[0].calls)
    if not asked or progress.out_of_budget:
        return None
    for at, one in enumerate(left):
        if not await ctx.can_afford(2 * one.calls):
            progress.out_of_budget = True
            break
        new = await one.take(amend)
        old = new if new.score in (None, one.served) else await one.take(None)
        progress.simulated |= old.simulated or new.simulated
        if old.score is not None and new.score is not None:
            results.append(Result(one.episode.id, one.served == 1, old.score, new.score))
        leads = [result.after - result.before for result in results]
        if not whole and len(leads) >= _FEWEST and sum(leads) >= _CLEAR and min(leads) >= 0:
            break
        if any(lead < 0 for lead in leads) and sum(leads) + sum(rest.served != 1 for rest in left[at + 1 :]) <= 0:
            break
    if not results:
        return None
    gain = 0.0
    for succeeded in (True, False):
        if leads := [one.after - one.before for one in results if one.succeeded == succeeded]:
            gain += sum((one.served == 1) == succeeded for one in every) / len(every) * sum(leads) / len(leads)
    before, after = sum(one.before for one in results), sum(one.after for one in results)
    could_gain = any(one.served != 1 for one in asked)
    return Finding(len(results), before, after, gain, asked[0].how, progress.simulated, could_gain)
