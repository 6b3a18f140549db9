"""The changes that plugins ask for, and the events that record them."""

from datetime import UTC, datetime
from typing import Any

from pydantic import Field, JsonValue

from coevo_plugins.records.base import Record
from coevo_plugins.records.insight import Insight, Status
from coevo_plugins.records.limits import TAG_CHARS
from coevo_plugins.records.run import Run
from coevo_plugins.records.task import Task


class Event(Record):
    """An entry in the event log: a change to what was learned, or a reason why nothing changed."""

    number: int = 0
    """Its position in the log. `Evolution.rollback` accepts it."""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    """When it happened, in UTC."""
    kind: str
    """What happened, such as "insight_added" or "failure"."""
    reason: str
    """Why it happened, in words."""
    plugin: str | None = None
    """The name of the plugin responsible, if any."""
    episode: str | None = None
    """The id of the episode that it concerns, if any."""
    data: dict[str, JsonValue] = Field(default_factory=dict)
    """Details, which depend on the kind."""
    sources: tuple[str, ...] = Field(default=(), repr=False)
    """The ids of the other episodes and the insights that its plugin had read, and so might quote."""


class Change(Record):
    """The base of the changes that a plugin can request. The engine validates, commits and logs each one."""

    reason: str = Field(min_length=1)
    """Why the change is wanted. It is written to the event log."""


class AddProfile(Change):
    """Create a profile. With a parent it is a fork, and starts with the parent's insights."""

    agent: str
    """The name of the agent that the profile is for."""
    persona: str = ""
    """Text to add to the agent's system prompt."""
    parent: str | None = None
    """The id of the profile to fork."""
    priors: dict[str, float] = Field(default_factory=dict)
    """By task type, the score to expect before there is any evidence."""


class MergeProfiles(Change):
    """Retire one profile, and give its insights and evidence to another profile of the same agent."""

    keep: str
    """The id of the profile that stays."""
    drop: str
    """The id of the profile to retire."""


class RetireProfile(Change):
    """Archive a profile, so that it gets no more tasks. It is refused for an agent's last active profile."""

    profile: str
    """The profile's id."""


class SetPersona(Change):
    """Replace a profile's persona. Text is refused in review mode, and when it comes from a scoped episode."""

    profile: str
    """The profile's id."""
    persona: str
    """The new text to add to the agent's system prompt."""


class SetSpecialties(Change):
    """Replace the list of task types that a profile specialises in."""

    profile: str
    """The profile's id."""
    types: tuple[str, ...]
    """The task types."""


class RecordControl(Change):
    """Record how the unwrapped agent scored on the episode's task, to measure the gain.

    Both answers must be scored in the same way.
    """

    agent: str
    """The name of the agent that was run unwrapped."""
    control: float | None = Field(ge=0, le=1)
    """The score of the unwrapped agent's answer, or None if the scorer couldn't read it."""
    evolved: float = Field(ge=0, le=1)
    """The score of the answer that the user was given."""
    chance: float = Field(gt=0, le=1)
    """The probability that this episode had of being sampled for the comparison."""
    rehearsed: bool = False
    """True if the control is one seat's rehearsed step, and not the whole task. Those give a gain of their own."""


class AddInsight(Change):
    """Store an insight without vetting it. A lesson or an example that has no holders is routed."""

    insight: Insight
    """The insight to store."""


class UpdateInsight(Change):
    """Change an insight's status, place or data, or give it to more profiles."""

    insight: str
    """The insight's id."""
    status: Status | None = None
    """The new status, or None to keep it. "trial" restarts the insight's A/B test."""
    add_holders: tuple[str, ...] = ()
    """The profile ids or agent names that should also get it."""
    position: float | None = Field(default=None, allow_inf_nan=False)
    """A lesson's new place in the rulebook, or None to keep it."""
    replaces: tuple[str, ...] = ()
    """The ids of insights to retire in its favour. They come back if it is withdrawn.

    If one of them is the operator's, this insight waits for approval instead.
    """
    data: dict[str, JsonValue] = Field(default_factory=dict)
    """Entries to set in its `data`."""


class SetState(Change):
    """Set a key of the plugin's own state. In a `Candidate`, `ctx.state` gives the value on the tasks that test it."""

    key: str
    """The key."""
    value: JsonValue
    """Its new value."""


class VoidScores(Change):
    """Withdraw a judge's scores and all that was learned from them, and have those answers judged again."""

    judge: str
    """The judge's name, as in `Score.judge`."""


class RecordPractice(Change):
    """Store a run as a practice episode, to be learned from. Only `coevo_practice` may return it, once a round."""

    task: Task
    """The practice task."""
    run: Run
    """The run that answered it."""
    score: float | None = Field(default=None, ge=0, le=1)
    """The answer's score from 0 to 1, if known."""
    expected: JsonValue = None
    """The correct answer, if known."""


class Reward(Change):
    """Record the reward for one model reply in a role. It is logged as a trajectory, and adds to the role's skill."""

    role: str = Field(pattern="^[^#\\x00]+$", max_length=TAG_CHARS)
    """The role's name, such as "proposer"."""
    messages: list[dict[str, Any]]
    """The chat messages that the model was sent."""
    reply: str
    """The model's reply."""
    completion: list[dict[str, Any]] = Field(default_factory=list)
    """If there was more than that one reply: every message after `messages`, with tool calls and their results."""
    tools: list[dict[str, Any]] = Field(default_factory=list)
    """The tools that the model was offered, in OpenAI's form."""
    reward: float = Field(ge=0, le=1)
    """The reward, from 0 to 1."""
    type: str | None = None
    """The task type that the reward counts towards."""
    profile: str | None = None
    """The id of the profile that played the role, if any. No skill then changes: a profile's comes from episodes."""
