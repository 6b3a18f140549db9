"""How a store is doing, and why one episode went as it did."""

from pydantic import Field, JsonValue

from coevo_plugins.records.base import Record, Usage
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.candidate import Pair, Verdict
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.gain import Gain, Trend
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.records.savings import Savings
from coevo_plugins.records.trace import TraceStep

WARNINGS = "(warnings)"
"""Stands for a plugin's name in the state entries that hold `ctx.warn`'s messages."""


class Workload(Record):
    """Who took the tasks of one type, at first and of late, where a team or a pool had a choice."""

    type: str
    """The task type."""
    first: dict[str, int]
    """By seat, how many of the earliest tasks it took."""
    latest: dict[str, int]
    """By seat, how many of the latest tasks it took."""

    def __str__(self) -> str:
        def share(counts: dict[str, int], seat: str) -> str:
            return f"{counts.get(seat, 0) / sum(counts.values()):.0%}"

        seats = sorted(self.first | self.latest, key=lambda seat: -self.latest.get(seat, 0))
        return ", ".join(f"{seat} {share(self.latest, seat)} (at first {share(self.first, seat)})" for seat in seats)


class Health(Record):
    """A summary of a store, as `Evolution.status` returns it."""

    tasks: int
    """The number of tasks served."""
    rated: int
    """The number of tasks with real feedback."""
    judged: int
    """The number of tasks that have only a score from the verifier or a judge."""
    practiced: int
    """The number of practice tasks. They count towards `usage`, but no other figure."""
    gain: Gain
    """The measured improvement over the unwrapped agents."""
    rehearsed_gain: Gain | None = None
    """The improvement on rehearsed steps, for agents that can't be run again. None until a step has been rehearsed."""
    trend: Trend | None = None
    """How the scores have moved. None until twenty tasks have one."""
    usage: dict[str, Usage]
    """Model calls and tokens, under "serving" and "learning"."""
    savings: Savings | None = None
    """What recall and the cascade have saved. None unless a policy with recall or prices has served tasks."""
    work: list[Workload] = Field(default_factory=list)
    """Who gets which work, and how that has changed, for the busiest task types."""
    insights: dict[str, int]
    """Counts of lessons and examples by kind and status, under keys such as "lesson proven"."""
    pending: list[Insight] = Field(default_factory=list)
    """Up to 50 of the insights that wait for approval, lessons first. Each one's `evidence.verdict` says why."""
    recheck: list[Insight] = Field(default_factory=list)
    """The rules that were in force when their agent's own prompt changed. Approve, edit or retire each."""
    waiting: int
    """The number of queued learning jobs."""
    lag: float = 0.0
    """For how many seconds the oldest feedback in the queue has waited to be learned from."""
    parked: int
    """The number of learning jobs set aside after failing. `settle(retry=True)` tries them again."""
    frozen: bool
    """Whether learning is paused by `Evolution.freeze`."""
    review: bool
    """Whether new insights need approval."""
    failures: list[Event]
    """The latest few "failure" events."""
    idle: list[str]
    """Why nothing has been learned: by the whole store, or by an agent that has had feedback."""
    warnings: list[str]
    """Problems that need attention, such as a falling score."""


class Prompted(Record):
    """What one seat was given in one run."""

    run: int
    """The run's number in the episode."""
    step: str
    """The run's label, such as "answer"."""
    profile: str
    """The id of the profile that filled the seat."""
    briefing: Briefing
    """What was added to its prompt."""
    withheld: list[str]
    """The text of the lessons that their A/B tests left out at random."""
    forgotten: int
    """The number of insights that were shown, and have since been erased."""
    answer: JsonValue
    """What the seat produced."""
    trace: tuple[TraceStep, ...] = ()
    """The seat's model calls, tool calls and results."""


class Tested(Record):
    """A candidate and its verdict so far, as `Evolution.trials` lists them."""

    id: str
    """The id that its insights have in `Insight.candidate`, and that `coevo explain` takes."""
    number: int
    """The number of the episode at which it was proposed."""
    plugin: str
    """The plugin that proposed it."""
    title: str
    """That plugin's words for it."""
    seats: tuple[str, ...]
    """The agents or profiles that it is tested on."""
    type: str | None
    """The task type that it is tested on, or None for all."""
    scope: str | None
    """The scope that it is for, or None for all."""
    changes: list[str]
    """Each of its changes, in words."""
    insights: list[str]
    """The ids of the stored insights that it adds or changes."""
    pairs: tuple[Pair, ...]
    """The past tasks that screened it."""
    scores: str
    """While live tasks are testing it, its scores so far, in words. The verdict may be older."""
    verdict: Verdict
    """The latest verdict."""


class Explanation(Record):
    """Why an episode went as it did, as `Evolution.explain` returns it."""

    episode: Episode
    """The episode."""
    why: list[str]
    """Sentences that say how its type, team and structure were chosen."""
    prompts: list[Prompted]
    """What each seat was given in each run."""
    events: list[Event]
    """The episode's entries in the event log."""
    trials: list[Tested] = Field(default_factory=list)
    """The candidates that it helped to test, or that were proposed or decided after it."""


class Promotion(Record):
    """What `Evolution.promote` has changed, or would."""

    added: list[Insight]
    """The rules, comments and examples that the target gets."""
    moved: list[Insight]
    """The rules that an earlier promotion brought, and that the source has since reordered, in their new order."""
    retired: list[Insight]
    """Those that an earlier promotion brought, and that the source has since taken out of use."""
    kept: list[Insight]
    """The target's own that stay in use, though the source has retired them or has another answer."""
    profiles: list[Profile]
    """The profiles that get a persona."""
    skills: list[Skill]
    """The skills that start from the source's mean score, since the target has none."""
    strangers: list[str]
    """The source's agents that the target has never seen."""
    undo: str | None = None
    """The checkpoint that undoes it. None for a preview, or if there was nothing to change."""
    event: int | None = None
    """The number of its event, with which `undo` takes back this and nothing later."""

    @property
    def changes(self) -> int:
        """How many things it changes."""
        return len(self.added) + len(self.moved) + len(self.retired) + len(self.profiles) + len(self.skills)


class Practiced(Record):
    """The result of `Evolution.practice`."""

    rounds: int = 0
    """The number of rounds completed."""
    tasks: int = 0
    """The number of rounds whose task was good enough to keep."""
    usage: Usage = Usage()
    """What the rounds cost."""
    stopped: str | None = None
    """Why it ended early, if it did."""
