"""Scoring a candidate on past tasks: by replay where the agent can be run again, and otherwise by rehearsal."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple, Protocol, runtime_checkable

from coevo_plugins.engine.experiments import world_model
from coevo_plugins.engine.experiments.exercise import Exercise, Rehearsed
from coevo_plugins.engine.experiments.grading import is_approved, own_score, uses_tools
from coevo_plugins.engine.work.context import Context
from coevo_plugins.engine.work.trials import applied
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.candidate import Candidate, Pair
from coevo_plugins.records.changes import SetState
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.profile import Profile

Amend = Callable[[Briefing], Briefing]

_FEWEST, _MOST = 3, 12  # pairs


@runtime_checkable
class Experiment(Protocol):
    """A way to screen a candidate before it meets live tasks."""

    async def cost(self, ctx: Context, candidate: Candidate) -> int | None:
        """Return the fewest model calls that are worth starting with, or None if it can't test this candidate."""

    def observe(self, ctx: Context, candidate: Candidate) -> AsyncIterator[Pair]:
        """Yield scores, one task at a time. The engine stops asking once the gate has decided."""


class Question(NamedTuple):
    episode: Episode
    profile: Profile
    calls: int
    """What one try costs."""
    take: Callable[[Amend | None], Awaitable[Rehearsed]]
    weight: float = 1


class OnPastTasks(ABC):
    """Both sides of a pair are run afresh, since a task that was chosen for failing would flatter any second try."""

    how: str

    def __init__(self, past: Sequence[Episode]) -> None:
        self._past = past

    async def cost(self, ctx: Context, candidate: Candidate) -> int | None:
        first = self._questions(ctx, candidate)[:_FEWEST]
        in_briefing = not any(isinstance(one, SetState) for one in candidate.changes)
        return 2 * sum(one.calls for one in first) if first and in_briefing else None

    async def observe(self, ctx: Context, candidate: Candidate) -> AsyncIterator[Pair]:
        for episode, profile, calls, take, weight in self._questions(ctx, candidate)[:_MOST]:
            if not await ctx.can_afford(2 * calls):
                return
            new = await take(partial(applied, changes=candidate.changes, profile=profile, task=episode.task))
            if new.score is not None and (old := await take(None)).score is not None:
                simulated = old.simulated or new.simulated or not (episode.rated or episode.by_verifier)
                scores = {"before": old.score, "after": new.score, "weight": weight}
                yield Pair(episode=episode.number, how=self.how, simulated=simulated, **scores)

    def _questions(self, ctx: Context, candidate: Candidate) -> list[Question]:
        """Failures show what a change fixes, and successes what it breaks, so rare failures take turns with them."""
        seats = [one for name in candidate.seats for one in ctx.profiles if name in (one.id, one.agent)]
        found = []
        for episode in self._past:
            took_part = {one.profile for one in episode.attempts}
            asked = (self._ask(ctx, episode, one) for one in sorted(seats, key=lambda one: one.id not in took_part))
            found += [question] if (question := next(filter(None, asked), None)) else []
        passed = [one for one in found if one.episode.credits.get(one.profile.id) == 1]
        failed = [one for one in found if one not in passed]
        if candidate.tasks or len(failed) >= len(passed):
            return found
        turns = zip_longest([one._replace(weight=len(failed) / len(passed)) for one in failed], passed)
        return [one for one in chain(*turns) if one]

    @abstractmethod
    def _ask(self, ctx: Context, episode: Episode, profile: Profile) -> Question | None:
        """None if this profile can't be tested on this task."""


class Replay(OnPastTasks):
    """Runs the whole agent again, and scores its answer."""

    how = "replays"

    def _ask(self, ctx: Context, episode: Episode, profile: Profile) -> Question | None:
        async def take(amend: Amend | None) -> Rehearsed:
            return Rehearsed(await own_score(ctx, episode, (await ctx.replay(episode, profile, amend)).answer), False)

        # An answer can't show what a tool call should have been.
        accepted = is_approved(episode) and episode.key and not any(map(uses_tools, episode.attempts))
        scorable = episode.expected is not None or accepted or (episode.by_verifier and ctx.has_verifier)
        own = [one for one in episode.runs[episode.chosen].attempts if one.agent == profile.agent]
        # An early stage shapes the answer too, unless the feedback is about one seat's own output.
        whole = not (episode.feedback and episode.feedback.seat)
        matters = any(one.final or whole for one in own) if own else profile in ctx.leads
        able = scorable and matters and ctx.can_replay(episode, profile)
        return Question(episode, profile, episode.runs[0].usage.calls, take) if able else None


class Rehearse(OnPastTasks):
    """Asks one seat's model its recorded step again, so no tool runs."""

    how = "rehearsals"

    def _ask(self, ctx: Context, episode: Episode, profile: Profile) -> Question | None:
        """In a pool, a seat can also be asked what another was, if that one's step is known to be right."""
        own = [one for one in reversed(episode.attempts) if one.agent == profile.agent]
        seat = next((one for task in self._past for one in task.attempts if one.agent == profile.agent), None)
        signature = ctx.seats[profile.agent].signature
        peers = [one for one in episode.attempts if seat and seat.final and one.final and one.agent in ctx.seats]
        peers = [one for one in peers if ctx.seats[one.agent].signature == signature]
        simulate = partial(world_model.simulate, ctx) if ctx.policy.world_model else None
        for attempt in (*own, *peers):
            if (exercise := Exercise(ctx, episode, attempt, None if attempt in own else seat)).possible:
                return Question(episode, profile, exercise.steps, partial(exercise.take, simulate=simulate))
        return None
