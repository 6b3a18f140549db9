"""The changes that plugins ask for, and the events that record them."""

from datetime import UTC, datetime

from pydantic import Field, JsonValue

from coevo_plugins.records.base import Record
from coevo_plugins.records.episode import Run
from coevo_plugins.records.insight import Insight, Status
from coevo_plugins.records.limits import TAG_CHARS
from coevo_plugins.records.task import Task


class Event(Record):
    """One recorded change to what was learned, or one reason why nothing changed."""

    number: int = 0
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    kind: str
    reason: str
    plugin: str | None = None
    episode: str | None = None
    data: dict[str, JsonValue] = Field(default_factory=dict)
    sources: tuple[str, ...] = Field(default=(), repr=False)
    """Other episodes, and insights, that its plugin had read, and so might quote."""


class Change(Record):
    """Something that a plugin asks the engine to do. The engine validates it, commits it and logs it."""

    reason: str = Field(min_length=1)


class AddProfile(Change):
    """A new profile. With a parent it is a fork, and holds what the parent holds."""

    agent: str
    persona: str = ""
    parent: str | None = None
    priors: dict[str, float] = Field(default_factory=dict)


class MergeProfiles(Change):
    """Retire `drop`, and give its insights and evidence to `keep`. Both must lie over one agent."""

    keep: str
    drop: str


class RetireProfile(Change):
    """Archive a profile. Refused for an agent's last one."""

    profile: str


class SetPersona(Change):
    profile: str
    persona: str


class SetSpecialties(Change):
    profile: str
    types: tuple[str, ...]


class RecordControl(Change):
    """How the agent as written did on the episode's task, beside the answer given. Both need the same judge."""

    agent: str
    control: float = Field(ge=0, le=1)
    evolved: float = Field(ge=0, le=1)
    chance: float = Field(gt=0, le=1)
    """The chance that this episode had of being compared."""


class AddInsight(Change):
    insight: Insight


class UpdateInsight(Change):
    """Change an insight's status, or give it to more holders. The status "trial" starts its trial afresh."""

    insight: str
    status: Status | None = None
    add_holders: tuple[str, ...] = ()


class VoidScores(Change):
    """Take back a judge's scores with all that they taught, and have those answers judged again."""

    judge: str


class RecordPractice(Change):
    """From `coevo_practice`, at most once: keep a run as a practice episode, which is then learned from."""

    task: Task
    run: Run
    score: float | None = Field(default=None, ge=0, le=1)
    expected: JsonValue = None


class Reward(Change):
    """One reply in a role, with what it earned. It is logged as a trajectory, and adds to the role's skill."""

    role: str = Field(pattern="^[^#\\x00]+$", max_length=TAG_CHARS)
    messages: list[dict[str, str]]
    reply: str
    reward: float = Field(ge=0, le=1)
    type: str | None = None
    profile: str | None = None
    """The profile that played the role, if one did. Its skill comes from its episodes, and is left alone."""
