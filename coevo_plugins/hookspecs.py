"""The hooks that a plugin can implement.

A hook may be `def` or `async def`, and declares only the arguments that it uses. The first words of each hook's
description say how the results of several plugins are combined:

- First result: plugins are called in order until one returns something other than None.
- Collect: every plugin is called, and the results are joined.
- Chain: each plugin gets the previous one's result. Returning None leaves it unchanged.
- Veto: a chain that any plugin can end, by returning a reason.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import pluggy
from pydantic import AfterValidator, Field, InstanceOf, JsonValue, StrictStr

from coevo_plugins.engine.experiments.past_tasks import Experiment
from coevo_plugins.engine.plugins.specs import hookspec
from coevo_plugins.engine.work.all_scopes import AllScopes
from coevo_plugins.engine.work.context import Context
from coevo_plugins.records.adapter import Adapter
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.candidate import Candidate, Gate
from coevo_plugins.records.changes import Change, Event
from coevo_plugins.records.episode import Blame, Episode
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.limits import TAG_CHARS
from coevo_plugins.records.policy import Policy
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.repairs import Repair
from coevo_plugins.records.run import Run, Score
from coevo_plugins.records.task import Task

if TYPE_CHECKING:
    from typer import Typer

hookimpl = pluggy.HookimplMarker("coevo")
"""The decorator that marks a function or method as a hook implementation."""

Structure = Callable[[Context, Task, Sequence[Profile]], Awaitable[Run]]
"""An async function `(ctx, task, team)` that runs a team through `ctx.run`, and returns the run to answer with."""

_Name = Annotated[StrictStr, Field(min_length=1)]
_Tag = Annotated[_Name, Field(max_length=TAG_CHARS, pattern=r"^[^\x00]*$")]
_Unit = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
# A briefing is validated again, because `model_copy` checks nothing.
_Briefing = Annotated[InstanceOf[Briefing], AfterValidator(lambda briefing: Briefing(**dict(briefing)))]


@hookspec(list[InstanceOf[Policy]], "a list of Policy objects")
def coevo_register_policies() -> Iterable[Policy] | None:
    """Collect. Return policies that `policy="name"` can then select."""


@hookspec(dict[_Name, Callable[..., Any]], "a dict of async functions by name")
def coevo_register_structures() -> Mapping[str, Structure] | None:
    """Collect. Return structures (ways for a team to work) by name, for `coevo_choose_structure` to choose from."""


@hookspec()
def coevo_register_commands(app: Typer) -> None:
    """Collect. Add commands to `app`, the `coevo` command line. It is called only on installed plugins."""


@hookspec(list[InstanceOf[Policy]], "a list of Policy objects")
def coevo_check_policy(policy: Policy) -> Iterable[Policy] | None:
    """Collect. Raise `SetupError` if the plugin can't work in this policy.

    Return any overrides that the plugin may later give from `coevo_amend_policy`, to have them validated now.
    It is called once, when an `Evolution` is created.
    """


@hookspec(firstresult=True)
def coevo_adapt(agent: Any, name: str | None) -> Adapter | None:
    """First result. Return an `Adapter` for the user's `agent`, or None if the plugin doesn't handle such objects.

    `name` is the name that the user gave the agent, if any.
    """


@hookspec(_Tag, "a short name", firstresult=True)
def coevo_choose_variant(ctx: Context, task: Task) -> str | None:
    """First result. Return a label for this episode, such as an A/B test's arm. Later hooks see it as `ctx.variant`."""


@hookspec(InstanceOf[Policy], "a Policy", firstresult=True)
def coevo_amend_policy(ctx: Context, task: Task) -> Policy | None:
    """First result. Return policy overrides that apply to serving this task and to learning from it.

    The `Policy` may set only `settings`, `without`, and `plugins` given by name. Overrides never apply to redaction,
    judging or `coevo_evolve_population`.
    """


@hookspec(_Tag, "a type's short name", firstresult=True)
def coevo_classify_task(ctx: Context, task: Task) -> str | None:
    """First result. Return the type of a task that came without one."""


@hookspec(Annotated[list[InstanceOf[Profile]], Field(min_length=1)], "a list of the candidates", firstresult=True)
def coevo_select_team(
    ctx: Context, task: Task, candidates: list[Profile], size: int | None
) -> Sequence[Profile] | None:
    """First result. Return the `candidates` that should work on the task, the leader first.

    `size` is how many are wanted, or None if the plugin may decide.
    """


@hookspec(JsonValue, "an answer as text or fields", firstresult=True)
def coevo_recall(ctx: Context, task: Task, profile: Profile) -> JsonValue:
    """First result. Return an answer to give in the leader's name, without calling its model.

    It is asked only for an agent with one seat and no tools, on a task that is plain data and not a follow-up. The
    agent still answers if its output type can't hold the result. A recalled answer earns no credit.
    """


@hookspec(_Name, "a structure's name", firstresult=True)
def coevo_choose_structure(ctx: Context, task: Task, team: list[Profile]) -> str | None:
    """First result. Return the name of the structure that the team should use, from `ctx.structures`.

    If the leader is not `ctx.repeatable`, the structure works on each of its model steps. By default, a team of one
    works alone, and a larger team uses the first registered structure.
    """


@hookspec(list[InstanceOf[Insight]], "a list of Insight objects")
def coevo_rank_insights(
    ctx: Context, task: Task, profile: Profile, insights: list[Insight]
) -> Sequence[Insight] | None:
    """Chain. Return the insights to show a profile, the best first. The first plugin gets an empty list.

    Built-in plugins run first to add candidates (lessons, staff comments and examples), and last to shorten the list.
    """


@hookspec(_Briefing, "a Briefing of Insight objects")
def coevo_brief(ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing | None:
    """Chain. Return the briefing to give a profile, or None to leave it unchanged."""


@hookspec(StrictStr, "text")
def coevo_redact(text: str) -> str | None:
    """Chain. Return a text with anything that must not be stored removed. Every stored text passes through it.

    That includes what models, scorers, plugins and the operator write, so it may see its own output again. It doesn't
    see tags, names or state keys. If it fails, nothing is stored: the episode is dropped, the job is parked, and
    `feedback` raises.
    """


@hookspec(InstanceOf[Score] | _Unit, "a score from 0 to 1", firstresult=True)
def coevo_judge(ctx: Context, episode: Episode) -> float | Score | None:
    """First result. Return a score from 0 to 1 for an answer that has no feedback.

    It is called after the task is served. Real feedback, if it comes, replaces the score.
    """


@hookspec(InstanceOf[Score] | _Unit, "a score from 0 to 1", firstresult=True)
def coevo_score(ctx: Context, episode: Episode, answer: JsonValue) -> float | Score | None:
    """First result. Score `answer` to the episode's task, from 0 to 1. The `scorer` option is tried last."""


@hookspec(InstanceOf[Blame], "a Blame", firstresult=True)
def coevo_assign_blame(ctx: Context, episode: Episode) -> Blame | None:
    """First result. Say which seats of a team caused a bad outcome. Later hooks find it in `episode.blame`.

    It is asked after scoring and before credit, unless the feedback names a seat.
    """


@hookspec(dict[_Name, _Unit], "a dict of scores from 0 to 1 by profile id", firstresult=True)
def coevo_assign_credit(ctx: Context, episode: Episode) -> Mapping[str, float] | None:
    """First result. Return a score from 0 to 1 for each team member that should be credited, by profile id."""


@hookspec(list[InstanceOf[Insight] | InstanceOf[Change]], "a list of Insight objects or changes")
def coevo_propose_insights(ctx: Context, episode: Episode) -> Iterable[Insight | Change] | None:
    """Collect. Return the insights to learn from a rated episode.

    Each then goes through `coevo_vet_insight` and `coevo_route_insight`. Changes that belong with them, such as
    retiring an older one, may be returned too. Put them in a `Candidate` to have them tested together.
    """


@hookspec(list[InstanceOf[Insight] | InstanceOf[Change]], "a list of Insight objects or changes")
def coevo_learn_from_errors(ctx: Context, episode: Episode, repairs: list[Repair]) -> Iterable[Insight | Change] | None:
    """Collect. Return what to learn from tool calls that failed, and were then changed and worked.

    It needs no feedback, and is called after the task is served. A call may have failed in the turn before.
    """


@hookspec(InstanceOf[Insight] | _Name, "a reason or an Insight")
def coevo_vet_insight(ctx: Context, episode: Episode, insight: Insight) -> str | Insight | None:
    """Veto. Return a reason to reject a proposed insight, a changed insight to use instead, or None to let it pass."""


@hookspec(InstanceOf[Gate], "a Gate", firstresult=True)
def coevo_choose_gate(ctx: Context, candidate: Candidate) -> Gate | None:
    """First result. Return the `Gate` that decides a candidate. With none, the default gate does.

    A lesson that a plugin proposes by itself is tested only if a plugin has a gate for it, as the default policy does.
    """


@hookspec(list[InstanceOf[Experiment]], "a list of Experiment objects")
def coevo_register_experiments(ctx: Context, episode: Episode | None) -> Iterable[Experiment] | None:
    """Collect. Return ways to screen a candidate. The first that can is used, before replay and rehearsal.

    `episode` is the one that is being learned from. It is None for a candidate from `coevo_evolve_population` or
    `coevo_share_insights`.
    """


@hookspec(list[_Name], "a list of profile ids or agent names", firstresult=True)
def coevo_route_insight(ctx: Context, episode: Episode, insight: Insight) -> Iterable[str] | None:
    """First result. Return the profile ids or agent names that should get a new insight.

    By default it goes to its own `holders`, or to the whole pool if it has none.
    """


@hookspec(list[InstanceOf[Insight] | InstanceOf[Change]], "a list of Insight objects or changes")
def coevo_share_insights(ctx: Context, episode: Episode, scopes: AllScopes) -> Iterable[Insight | Change] | None:
    """Collect. Return lessons for all scopes, drawn from several. It is called after each rated episode with a scope.

    No other hook can read across scopes. Each lesson lists its sources in `origin.episodes`, and is vetted as usual.
    Give it the status "pending" to have a person approve it. Here `ctx` has no scope, and its state keeps no text.
    """


@hookspec(list[InstanceOf[Change]], "a list of changes")
def coevo_evolve_population(ctx: Context) -> Iterable[Change] | None:
    """Collect. Return changes to the profiles, such as forks and merges.

    It is called once in every `Policy.evolve_every` rated tasks. Its `ctx` shows no text that has a scope.
    """


@hookspec(list[InstanceOf[Change]], "a list of changes")
def coevo_periodic(ctx: Context, episode: Episode) -> Iterable[Change] | None:
    """Collect. Return maintenance changes, such as retiring an insight. It is called after each rated episode."""


@hookspec(InstanceOf[Task], "one of the seeds", firstresult=True)
def coevo_choose_seed(ctx: Context, seeds: list[Task]) -> Task | None:
    """First result. Return the one of `seeds` that a round of practice starts from. By default, a random one."""


@hookspec(list[InstanceOf[Change]], "a list of changes", firstresult=True)
def coevo_practice(ctx: Context, seed: Task | None) -> Iterable[Change] | None:
    """First result. Run one round of practice, and return a `RecordPractice` and any other changes.

    Practice ends when every plugin returns None.
    """


@hookspec()
def coevo_on_event(event: Event) -> None:
    """Collect. Receive each event after it is committed to the store."""
