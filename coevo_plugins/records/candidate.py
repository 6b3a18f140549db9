"""A change that is to be tested, the scores that test it, and the verdict."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import Field, SerializeAsAny, field_serializer, field_validator

from coevo_plugins.records.base import Record
from coevo_plugins.records.changes import AddInsight, Change
from coevo_plugins.records.insight import Insight


class Candidate(Change):
    """Changes that are made only if they pass a test: all of them, or none.

    The engine screens a candidate on past tasks, then shows it on a random share of live ones, until the gate decides.

    Example:
        ```python
        Candidate(changes=[Insight(text="Answer in one word.")], reason="long answers keep failing")
        ```
    """

    changes: tuple[SerializeAsAny[Change], ...] = Field(min_length=1)
    """The changes. An `Insight` among them stands for adding it, after it has been vetted and routed."""
    seats: tuple[str, ...] = ()
    """The agents or profiles that it is tested on. By default, those that hold its insights, or else all."""
    type: str | None = None
    """The task type that it is tested on, or None for all."""
    sources: tuple[str, ...] = ()
    """The ids of the episodes that it was written from. It is never tested on those, nor on its insights' own."""
    tasks: tuple[str, ...] = ()
    """The ids of the past episodes to screen it on, in order. By default, the latest failures and successes in turn."""
    claim: Literal["helps", "harmless"] = "helps"
    """What the test has to show."""
    supersedes: tuple[str, ...] = ()
    """The ids of the plugin's own running trials that this is a new try at. It is screened without them, and they end
    unless it is rejected."""
    plugin: str = ""
    """The plugin that proposed it, which the engine fills in. A gate or an experiment can tell its own by this."""

    @property
    def insights(self) -> list[Insight]:
        """The insights that it adds."""
        return [one.insight for one in self.changes if isinstance(one, AddInsight)]

    @field_validator("changes", mode="before")
    @classmethod
    def _read(cls, given: Any) -> Any:
        kinds = {kind.__name__: kind for kind in Change.__subclasses__()}

        def change(one: Any) -> Any:
            if isinstance(one, dict) and one.get("change") in kinds:
                return kinds[one["change"]].model_validate({**one["fields"]}, extra="ignore")
            return AddInsight(insight=one, reason=f"a new {one.kind}") if isinstance(one, Insight) else one

        return [change(one) for one in given] if isinstance(given, list | tuple) else given

    @field_serializer("changes")
    def _write(self, changes: Sequence[Change]) -> list[dict[str, Any]]:
        return [{"change": type(one).__name__, "fields": one.model_dump(mode="json")} for one in changes]


class Pair(Record):
    """One past task, scored afresh without a candidate and with it."""

    episode: int
    """The number of the task's episode."""
    before: float = Field(ge=0, le=1)
    """The score without the candidate."""
    after: float = Field(ge=0, le=1)
    """The score with it."""
    weight: float = Field(default=1, gt=0, le=1)
    """Less than 1 for a kind of task that was sampled more often than it occurs."""
    how: str = "replays"
    """How such scores are got, in the plural."""
    simulated: bool = False
    """Whether a score rests on a judge or on made-up tool results. It can then only reject a candidate."""


class Draw(Record):
    """One live task, on which a candidate was shown or withheld at random."""

    episode: int
    """The number of the task's episode."""
    chance: float = Field(gt=0, le=1)
    """The probability that the candidate had of being shown."""
    shown: bool
    """Whether it was."""
    score: float = Field(ge=0, le=1)
    """The task's score."""


class Verdict(Record):
    """What a gate makes of a candidate's scores so far."""

    outcome: Literal["continue", "accept", "reject"]
    """With "continue", the candidate's insights have the status "trial". They are then "proven" or "retired"."""
    reason: str = Field(min_length=1)
    """Why, in words and figures."""
    how: str = ""
    """Where the scores came from, such as "replays" or "live tasks"."""
    tasks: int = 0
    """How many tasks were scored."""
    before: float | None = None
    """The mean score without the candidate."""
    after: float | None = None
    """The mean score with it."""
    evidence: float = 1.0
    """The e-value for its claim. A false claim ever reaches k with a chance of at most 1 in k."""
    simulated: bool = False
    """Whether any of the scores were."""
    chance: float = Field(default=0.5, ge=0, lt=1)
    """With "continue": the share of live tasks to show it on. At 0, it is rejected when the past tasks run out."""


@runtime_checkable
class Gate(Protocol):
    """Decides a candidate from its scores. It is asked again after each new one, and keeps nothing between calls."""

    def decide(self, candidate: Candidate, seen: Sequence[Pair | Draw]) -> Verdict:
        """Return the verdict on all the scores so far, which are in the order that they came in."""


class Trial(Record):
    """One of a plugin's candidates, and how it has fared, as `ctx.trials` returns it."""

    id: str
    """The id that its insights have in `Insight.candidate`."""
    number: int
    """The number of the episode at which it was proposed."""
    candidate: Candidate
    """What was proposed, without any examples."""
    pairs: tuple[Pair, ...] = ()
    """The scores that screened it."""
    draws: tuple[Draw, ...] = Field(default=(), exclude=True)
    """The scores of its live tasks."""
    verdict: Verdict
    """The latest verdict."""
    made: bool = False
    """Whether its changes have been made. If scores fall later, its insights go on trial again."""
