"""Profiles and their skills."""

from coevo_plugins.records.base import Record

RECENT_KEPT = 200
ROLE = "role:"
"""The prefix that turns a role's name into the name of that role's agent."""


def profile_id(agent: str, number: int = 1) -> str:
    """An agent's profiles are numbered from 1, as in "clerk#1"."""
    return f"{agent}#{number}"


def agent_of(id: str) -> str:
    return id.rpartition("#")[0]


def is_first(id: str) -> bool:
    """Whether this is the profile that its agent started with."""
    return id == profile_id(agent_of(id))


class Profile(Record):
    """A variant of one agent, with its own persona, insights and skills. The agent itself is never changed."""

    id: str
    """The agent's name and a number, as in "clerk#1"."""
    agent: str
    """The agent's name."""
    persona: str = ""
    """Text that is added to the agent's system prompt."""
    episodes: tuple[str, ...] = ()
    """The ids of the episodes that the persona was written from."""
    role: str | None = None
    """Set if the profile tracks a role that a plugin's model plays, such as a proposer. It then answers no tasks."""
    specialties: tuple[str, ...] = ()
    """The task types on which it beats the rest of its pool by more than chance."""
    parent: str | None = None
    """The id of the profile that it was forked from."""
    active: bool = True
    """False once it has been retired or merged."""
    merged_into: str | None = None
    """The id of the profile that it was merged into."""


class Member(Record):
    """A profile's place in one episode's team."""

    agent: str
    """The agent's name."""
    profile: str
    """The profile's id."""


class Skill(Record):
    """One profile's scores on one task type. Each policy computes its own estimate of ability from them."""

    profile: str
    """The profile's id."""
    type: str
    """The task type."""
    count: int = 0
    """The number of scores."""
    total: float = 0.0
    """The sum of the scores."""
    judged_count: int = 0
    """The part of `count` that came from judges and practice."""
    judged_total: float = 0.0
    """The part of `total` that came from judges and practice."""
    recent: tuple[tuple[int, float], ...] = ()
    """The last 200 scores as (episode number, score), oldest first."""
    prior: float | None = None
    """The score expected before any of this evidence: a parent's estimate, or an earlier version's mean."""

    @property
    def mean(self) -> float | None:
        """The mean score, or None if there are no scores."""
        return self.total / self.count if self.count else None

    @property
    def real(self) -> tuple[float, int]:
        """(total, count) without the scores from judges and practice."""
        return max(0.0, round(self.total - self.judged_total, 9)), self.count - self.judged_count

    def credited(self, number: int, score: float, judged: bool = False) -> "Skill":
        """Return a copy with one more score.

        Args:
            number: The episode's number. 0 means no episode, and the score is then left out of `recent`.
            score: The score, from 0 to 1.
            judged: Whether it came from a judge or practice.
        """
        recent = tuple(sorted((*self.recent, (number, score)))[-RECENT_KEPT:]) if number else self.recent
        part = {"judged_count": self.judged_count + 1, "judged_total": self.judged_total + score} if judged else {}
        return self.model_copy(update={"count": self.count + 1, "total": self.total + score, "recent": recent, **part})
