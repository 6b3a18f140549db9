"""Profiles and their skills."""

from coevo_plugins.records.base import Record

RECENT_KEPT = 200
ROLE = "role:"
"""Before a role's name, it makes the name of that role's agent."""


def profile_id(agent: str, number: int = 1) -> str:
    """An agent's profiles are numbered from 1, as in "clerk#1"."""
    return f"{agent}#{number}"


def agent_of(id: str) -> str:
    return id.rpartition("#")[0]


def is_first(id: str) -> bool:
    """Whether this is the profile that its agent started with."""
    return id == profile_id(agent_of(id))


class Profile(Record):
    """An evolving identity laid over one agent."""

    id: str
    agent: str
    persona: str = ""
    episodes: tuple[str, ...] = ()
    """The episodes that the persona was written from."""
    role: str | None = None
    """Set on a role that a plugin's model plays, such as a proposer. It answers no task."""
    specialties: tuple[str, ...] = ()
    """The types on which it beats the rest of its pool by more than chance."""
    parent: str | None = None
    active: bool = True
    merged_into: str | None = None


class Member(Record):
    """A profile's place in one episode's team."""

    agent: str
    profile: str


class Skill(Record):
    """The evidence of how one profile does on one task type. Each policy draws its own estimate from it."""

    profile: str
    type: str
    count: int = 0
    total: float = 0.0
    judged_count: int = 0
    judged_total: float = 0.0
    """The part of those two that came from judges and practice."""
    recent: tuple[tuple[int, float], ...] = ()
    """The last 200 credits as (episode number, score), oldest first."""
    prior: float | None = None
    """What was believed before any of this evidence: a parent's estimate, or an earlier version's mean."""

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    @property
    def real(self) -> tuple[float, int]:
        """The total and the count from real feedback alone."""
        return max(0.0, round(self.total - self.judged_total, 9)), self.count - self.judged_count

    def credited(self, number: int, score: float, judged: bool = False) -> "Skill":
        """A credit for episode 0 belongs to no episode, and so is not among the recent."""
        recent = tuple(sorted((*self.recent, (number, score)))[-RECENT_KEPT:]) if number else self.recent
        part = {"judged_count": self.judged_count + 1, "judged_total": self.judged_total + score} if judged else {}
        return self.model_copy(update={"count": self.count + 1, "total": self.total + score, "recent": recent, **part})
