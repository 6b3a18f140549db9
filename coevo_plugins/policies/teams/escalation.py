"""Uses a team in place of one agent where skill is low and teams have helped before."""

from math import sqrt

from pydantic import Field

from coevo_plugins import Attempt, Context, DataKey, Episode, Plugin, Profile, Task, answer_key, field_score, hookimpl
from coevo_plugins.policies.common import series
from coevo_plugins.policies.common.beliefs import estimates
from coevo_plugins.policies.common.outcomes import outvoted
from coevo_plugins.policies.teams import rescues

_FEWEST = 15  # rated tasks of a type, before a team is considered
_MARGIN = 0.15  # how far a member's skill may be below the leader's
_DOUBT = 0.5  # the standard deviation of a score, at most
_RESERVE = 10  # calls that teams leave in the budget, for writing rules


class Escalation(Plugin):
    """Measures what a team adds by comparing its final answer with its leader's first answer to the same task.

    Where the best skill is under `below` and others are near it, several agents work on the task, if teams have gained
    more than `price` for each call. The structure is chosen by its record. `tiebreak` is a vote that asks the third
    member only if two differ.
    """

    name = "escalation"
    below: float = Field(default=0.75, ge=0, le=1)
    """A team is considered only if the best estimated skill on the task type is below this."""
    team_size: int = Field(default=3, ge=2)
    structures: dict[str, float] = Field(default={"tiebreak": 0.75, "debate": 2.0, "generator-critic": 1.5})
    """The team structures that may be used, each with its model calls for each member beyond the first."""
    price: float = Field(default=0.015, ge=0)
    """The gain in score that each extra model call must bring."""

    @hookimpl
    async def coevo_select_team(
        self, ctx: Context, task: Task, candidates: list[Profile], size: int | None
    ) -> list[Profile] | None:
        if size is not None or len(candidates) < 2 or sum(ctx.skill(p, task.type).count for p in candidates) < _FEWEST:
            return None
        if len({one.agent for one in candidates}) == 1 < len(ctx.seats):
            return None  # what one seat's team adds can't be told from the whole team's score
        skills = estimates(ctx, candidates, task.type)
        lead = max(candidates, key=lambda profile: skills[profile.id])
        if ctx.has_verifier and ctx.repeatable(lead):
            return None  # a second answer is then paid for only once the first has failed
        best, able = skills[lead.id], [profile for profile in candidates if ctx.can_team_up(lead, profile)]
        counts = {profile.id: ctx.skill(profile, task.type).count for profile in able}
        # A member that has had few tasks gets the benefit of the doubt, and a team's tasks then test it.
        team = [p for p in able if counts[p.id] and skills[p.id] + _DOUBT / sqrt(counts[p.id]) >= best - _MARGIN]
        team = _complementary(ctx, task, team, skills, self.team_size)
        if best >= self.below or len(team) < 2 or not (draws := self._draw(ctx, task, len(team))):
            return None
        name = max(draws, key=draws.__getitem__)
        calls = round(self.structures[name] * (len(team) - 1))
        return team if draws[name] > 0 and await ctx.can_afford(calls + _RESERVE) else None

    @hookimpl
    def coevo_choose_structure(self, ctx: Context, task: Task, team: list[Profile]) -> str | None:
        draws = self._draw(ctx, task, len(team)) if len(team) > 1 else {}
        return max(draws, key=draws.__getitem__, default=None)

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        if episode.structure in self.structures:
            series.write(ctx, f"{episode.structure}#{episode.task.type}", episode, _gain(episode))
            rescues.record(ctx, episode)

    def _draw(self, ctx: Context, task: Task, members: int) -> dict[str, float]:
        """Sample a gain for each structure, minus the price of its calls. The sample is fixed within an episode."""
        draws = {}
        for name, calls in self.structures.items():
            # Voting needs three members, since the leader wins a tie. Critics need a model.
            able = {"voting": members > 2, "tiebreak": members > 2, "generator-critic": ctx.has_model}.get(name, True)
            if able and name in ctx.structures:
                gains = series.read(ctx, f"{name}#{task.type}")
                count = len(gains) + 3
                error = sqrt(0.1 + sum(gain**2 for gain in gains)) / count
                draws[name] = ctx.draw(name).gauss(sum(gains) / count, error) - self.price * calls * (members - 1)
        return draws


def _complementary(ctx: Context, task: Task, able: list[Profile], skills: dict[str, float], size: int) -> list[Profile]:
    """The best, and then those that are most often right where the ones before them are wrong."""
    team = sorted(able, key=lambda one: -skills[one.id])[:1]

    def adds(other: Profile) -> float:
        wins, losses = rescues.belief(ctx, task.type, team, other, skills[other.id])
        return skills[other.id] + wins / (wins + losses)

    while len(team) < min(size, len(able)):
        team.append(max((one for one in able if one not in team), key=adds))
    return team


def _gain(episode: Episode) -> float | None:
    """How much higher the team scored than its leader would have alone, or None if there is no score."""
    if episode.score is None:
        return None
    if DataKey.STEPS in episode.data:
        changed = episode.runs[0].profile in outvoted(episode)
        return (episode.score if episode.score > 0.5 else -0.5) if changed else 0.0
    first = min(episode.runs, key=lambda run: run.profile != episode.team[0].profile)
    if first.key in (None, episode.key):
        return 0.0
    if first in episode.last_runs and first.profile in episode.credits:
        return episode.score - episode.credits[first.profile]
    if answer_key(episode.expected) is not None:
        alone = field_score(Attempt(agent="", answer=first.extracted or first.answer), episode.expected)
        return None if alone is None else episode.score - alone
    return episode.score if episode.score > 0.5 else -0.5  # the leader's other answer may have been right
