"""Insights: the rules, examples, comments and notes that were learned."""

import json
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field, JsonValue

from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import Record, new_id
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.privacy import masked
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.task import is_cluster
from coevo_plugins.records.trace import ToolCall

Kind = Literal["lesson", "example", "comment", "note"]
Status = Literal["pending", "active", "trial", "proven", "retired", "withdrawn"]
Author = Literal["operator", "staff", "plugin"]

TRIAL_KEPT = 600
PERSON = "a person"
"""Stored instead of a plugin's name as the origin of anything that was added or edited by hand."""
HISTORY = "labelled history"
"""Likewise, the origin of an example from `add_examples`."""
RULEBOOK = "rulebook"
"""Likewise, the origin of a rule that staff gave."""
ANY = "*"
"""As a holder and a signature: any agent that answers tasks by itself, even one that the store doesn't know yet."""


class Origin(Record):
    """Where an insight came from. The engine adds the plugin and the episode being learned from."""

    plugin: str = ""
    """The name of the plugin that created it, or "a person"."""
    profile: str | None = None
    """The id of the profile whose work it came from."""
    episodes: tuple[str, ...] = ()
    """The ids of the episodes that it was learned from."""
    read: tuple[str, ...] = Field(default=(), repr=False)
    """The ids of the insights that its writer had read, and so may have repeated.

    It also lists the episodes behind any persona that the writer had.
    """
    number: int = 0
    """The number of the episode being learned from."""
    judge: str | None = None
    """That episode's judge, if its feedback wasn't real."""
    customer: bool = False
    """Whether a customer gave the feedback on any of its episodes."""
    scopes: int = 0
    """For a lesson that was drawn from several scopes, how many."""


class Evidence(Record):
    """The scores of the rated tasks on which an insight was shown, and the result of vetting it."""

    shown: int = 0
    """The number of tasks with real feedback on which it was shown."""
    total: float = 0.0
    """The sum of those tasks' scores."""
    judged_shown: int = 0
    """Like `shown`, for tasks scored by a judge or in practice."""
    judged_total: float = 0.0
    """Like `total`, for tasks scored by a judge or in practice. These never decide an A/B test."""
    vetting: str = ""
    """What the checks found before it was stored."""
    trial: tuple[tuple[int, float, bool, float], ...] = ()
    """The last 600 tasks of its A/B test, as (episode number, probability of being shown, shown, score)."""
    trial_scopes: dict[int, int] = Field(default_factory=dict)
    """For a shared insight: by the number of each scoped episode in `trial`, a number that stands for its scope."""
    since: int = 0
    """The number of the last episode before its A/B test began."""
    verdict: str = ""
    """Why it has its current status, or what it is waiting for."""


class Insight(Record):
    """Something learned: a lesson (a rule), an example (a solved task), a comment on a task, or a note."""

    id: str = Field(default_factory=new_id)
    """The unique id."""
    kind: Kind = "lesson"
    """"lesson", "example", "comment" or "note". Notes are for plugins, and are never shown to an agent."""
    text: str
    """A lesson's rule, or the task of an example or a comment. This is what is embedded for search."""
    type: str | None = None
    """The task type that it is for, or None for all."""
    scope: str | None = None
    """The scope (tenant) that may see it, or None for all. The engine sets it from the episode."""
    holders: tuple[str, ...] = ()
    """Who may be shown it: profile ids, or agent names, which stand for all of an agent's profiles."""
    except_for: tuple[str, ...] | None = None
    """If it is not None, every agent but these holds it too, even one that is added later."""
    shared: bool = False
    """Whether staff shared an example or a comment with every scope. See `is_open_to`."""
    status: Status = "active"
    """Where it is in its life.

    "active", "trial" (being A/B tested) and "proven" are in use. "pending" awaits approval, "retired" was taken out of
    use, and "withdrawn" came from feedback that was revised or rolled back.
    """
    candidate: str | None = None
    """The id of the `Trial` that tests it together with other changes, if any."""
    former: Status | None = None
    """The status that it gets when it is approved, or when the insight that replaced it is withdrawn."""
    pinned: bool = False
    """Whether a person pinned it, so that it is always shown on its task type and no plugin can retire it."""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    """When it was created, in UTC."""
    origin: Origin = Field(default_factory=Origin)
    """Where it came from."""
    evidence: Evidence = Field(default_factory=Evidence)
    """How the tasks went on which it was shown."""
    replaces: tuple[str, ...] = ()
    """The ids of the insights that are retired when this one is accepted."""
    signature: str | None = None
    """For an example, the `Seat.signature` of the seat that it came from, or "*" if it came from labelled history."""
    input: JsonValue = None
    """An example's input, as text or fields. For a comment, or a lesson that needs it, its task's text."""
    output: JsonValue = None
    """An example's answer, as text or fields, or a comment's words."""
    tool_calls: tuple[ToolCall, ...] = ()
    """In an example of actions: the calls to make, in order. Their results and the final answer are not kept."""
    check: str = ""
    """In a worked example: the line that applies the rules to the task, before the answer."""
    position: float = 0
    """A lesson's place in a rulebook, or a worked example's in its set, lowest first. 0 if nobody has placed it."""
    data: dict[str, JsonValue] = Field(default_factory=dict)
    """Extra data for the plugin or adapter that created it."""
    similarity: float | None = Field(default=None, exclude=True)
    """Its cosine similarity to the task that it was retrieved for. Never stored."""

    @property
    def task(self) -> str:
        """An example's input as text, or a lesson with the task that it was said of, if it needs that."""
        if self.kind == "lesson" and self.input:
            return f"{self.text} (Said of the task {json.dumps(as_text(self.input), ensure_ascii=False)})"
        return as_text(self.input) or self.text

    @property
    def answer(self) -> str:
        """An example's output as text, or its tool calls as JSON."""
        return as_text([call.model_dump(include={"name", "arguments"}) for call in self.tool_calls] or self.output)

    @property
    def in_use(self) -> bool:
        """Whether its status is "active", "trial" or "proven"."""
        return self.status not in ("pending", "retired", "withdrawn")

    @property
    def author(self) -> Author:
        """Whose words it is: "operator" (added or edited by hand), "staff" (a rule in feedback), or "plugin"."""
        return "operator" if self.origin.plugin == PERSON else "staff" if self.data.get(DataKey.COMMENTED) else "plugin"

    @property
    def protected(self) -> bool:
        """Whether the operator wrote, edited or pinned it, so that learning never retires or overrules it."""
        return self.pinned or self.author == "operator"

    @property
    def is_order(self) -> bool:
        """Whether it is a rule that a person gave or pinned. It is shown on every task that it is for."""
        return self.kind == "lesson" and (self.pinned or (self.author != "plugin" and self.status != "trial"))

    @property
    def is_route(self) -> bool:
        """Whether it is an example of who should take a task, and not of how to answer one."""
        return self.kind == "example" and DataKey.ROUTE in self.data

    @property
    def named_type(self) -> str | None:
        """Its task type, unless that was found by clustering. Only a type that the user named limits a rule."""
        return None if is_cluster(self.type) else self.type

    @property
    def rivals(self) -> list[str]:
        """The ids of the older lessons that are left out whenever this one is shown."""
        return self.ids(DataKey.RIVALS)

    def ids(self, key: str) -> list[str]:
        """Return the ids or names that are listed under a key of its `data`."""
        return [str(id) for id in stored] if isinstance(stored := self.data.get(key), list) else []

    def masked(self, known: str = "") -> "Insight":
        """Return it as another person may be shown it, with the personal details from its task masked.

        Args:
            known: Text that the reader has anyway. The details in it are left as they are.
        """
        if self.kind == "lesson":
            return self.model_copy(update={"input": masked(self.input, known)}) if self.input else self
        parts = self.model_dump(include={"text", "input", "output", "tool_calls", "check", "data"}, mode="json")
        if (hidden := {name: part and masked(part, known) for name, part in parts.items()}) == parts:
            return self
        calls = tuple(map(ToolCall.model_validate, hidden["tool_calls"]))
        return self.model_copy(update=hidden | {"tool_calls": calls})

    def held_by(self, profile: Profile) -> bool:
        """Return whether `holders` names this profile or its agent, or it is for any agent."""
        everyones = self.except_for is not None and profile.agent not in self.except_for
        return everyones or not {profile.id, profile.agent, ANY}.isdisjoint(self.holders)

    def is_open_to(self, scope: str | None) -> bool:
        """Return whether a task in this scope may be shown it.

        A task with no scope may be anyone's whose scope was lost, so its text goes only to other tasks with none.
        """
        quotes_a_task = self.kind in ("example", "comment") and bool(self.origin.episodes)
        return self.scope == scope or (self.scope is None and (self.shared or self.pinned or not quotes_a_task))

    def fits(self, signature: str) -> bool:
        """Return whether an example can be shown to a seat with this `Seat.signature`."""
        return self.signature in (signature, ANY)
