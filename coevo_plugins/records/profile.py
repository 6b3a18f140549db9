"""Profiles and their skills."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from coevo_plugins.records.base import Record
from coevo_plugins.records.raters import STAFF, Row, anchors_of, counted, rater_of, window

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
    raters: tuple[int | None, ...] = Field(default=(), repr=False)
    """For each of `recent`, a number for who gave it, or None for a judge. Empty if no scope or customer gave any."""
    anchors: tuple[int, ...] = Field(default=(), repr=False)
    """The raters with a record on this task type, after the one whom a scope without a record follows."""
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

    def credited(
        self,
        number: int,
        score: float,
        judged: bool = False,
        *,
        scope: str | None = None,
        customer: bool = False,
        keep: int = RECENT_KEPT,
    ) -> "Skill":
        """Return a copy with one more score.

        Args:
            number: The episode's number. 0 means no episode, and the score is then left out of `recent`.
            score: The score, from 0 to 1.
            judged: Whether it came from a judge or practice.
            scope: The episode's scope.
            customer: Whether a customer gave the score.
            keep: How many scores `recent` holds.
        """
        new = [(number, score, None if judged else rater_of(scope, customer))] if number else []
        if self.raters or any(row[2] for row in new):
            recent = with_rows(window([*rows_of(self), *new], keep), True)
        else:  # with no scopes, the latest are kept
            recent = {"recent": tuple(sorted([*self.recent, *(row[:2] for row in new)])[-keep:])}
        part = {"judged_count": self.judged_count + 1, "judged_total": self.judged_total + score} if judged else {}
        return self.model_copy(update={"count": self.count + 1, "total": self.total + score, **recent, **part})

    def seen_from(self, scope: str | None) -> "Skill":
        """Return it as it counts for a task in this scope, which no other scope alone can move by much.

        Another scope's scores are left out if they clearly disagree with the rest, and otherwise are a small share.
        Where scopes or customers have given any scores, `count` and `total` cover only the real ones in `recent`.
        """
        if not self.raters:
            return self
        rows = rows_of(self)
        kept = counted(rows, scope, self.anchors or anchors_of(rows))
        real = [score for _, score, rater in kept if rater is not None]
        sums = {"count": len(real) + self.judged_count, "total": sum(real) + self.judged_total}
        return self.model_copy(update=with_rows(kept, True) | sums)


def rows_of(skill: Skill) -> list[Row]:
    raters = skill.raters if len(skill.raters) == len(skill.recent) else (STAFF,) * len(skill.recent)
    return [(*pair, rater) for pair, rater in zip(skill.recent, raters, strict=True)]


def with_rows(rows: Sequence[Row], with_raters: bool) -> dict[str, Any]:
    """The fields of a `Skill` that hold these scores."""
    return {"recent": tuple(row[:2] for row in rows), "raters": tuple(row[2] for row in rows if with_raters)}
