"""The whole plugin contract.

Any hook may be `def` or `async def`, and takes only the arguments that it wants. Each is one of:

- first result: plugins are asked in order until one returns something other than None;
- collect: every plugin is asked, and the results are joined;
- chain: each plugin gets the previous one's result, and None leaves it as it is;
- veto: a chain that any plugin can end, by returning its reason.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import pluggy
from pydantic import AfterValidator, Field, InstanceOf, JsonValue, StrictStr

from coevo_plugins.engine.plugins.specs import hookspec
from coevo_plugins.engine.work.context import Context
from coevo_plugins.records.adapter import Adapter
from coevo_plugins.records.changes import Change, Event
from coevo_plugins.records.episode import Episode, Run, Score
from coevo_plugins.records.insight import Briefing, Insight
from coevo_plugins.records.limits import TAG_CHARS
from coevo_plugins.records.policy import Policy
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.task import Task

if TYPE_CHECKING:
    from typer import Typer

hookimpl = pluggy.HookimplMarker("coevo")

Structure = Callable[[Context, Task, Sequence[Profile]], Awaitable[Run]]
"""Has a team work on a task through `ctx.run`, and returns the run whose answer is to be given."""

_Name = Annotated[StrictStr, Field(min_length=1)]
_Tag = Annotated[_Name, Field(max_length=TAG_CHARS, pattern=r"^[^\x00]*$")]
_Unit = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
# A briefing is validated again, because `model_copy` checks nothing.
_Briefing = Annotated[InstanceOf[Briefing], AfterValidator(lambda briefing: Briefing(**dict(briefing)))]


@hookspec(list[InstanceOf[Policy]], "a list of Policy objects")
def coevo_register_policies() -> Iterable[Policy] | None:
    """Collect. Policies that `policy="name"` can then select."""


@hookspec(dict[_Name, Callable[..., Any]], "a dict of async functions by name")
def coevo_register_structures() -> Mapping[str, Structure] | None:
    """Collect. Structures, by the names that `coevo_choose_structure` returns."""


@hookspec()
def coevo_register_commands(app: Typer) -> None:
    """Collect. Add commands to the `coevo` command line. Asked of installed plugins."""


@hookspec(list[InstanceOf[Policy]], "a list of Policy objects")
def coevo_check_policy(policy: Policy) -> Iterable[Policy] | None:
    """Collect. Raise `SetupError` if the plugin can't work in this policy. Amendments that it returns are checked."""


@hookspec(firstresult=True)
def coevo_adapt(agent: Any, name: str | None) -> Adapter | None:
    """First result. An adapter for one of the user's objects."""


@hookspec(_Tag, "a short name", firstresult=True)
def coevo_choose_variant(ctx: Context, task: Task) -> str | None:
    """First result. A label for this episode, which every later hook sees as `ctx.variant`."""


@hookspec(InstanceOf[Policy], "a Policy", firstresult=True)
def coevo_amend_policy(ctx: Context, task: Task) -> Policy | None:
    """First result. Other `settings`, `without` and named `plugins`, for serving and learning from this task."""


@hookspec(_Tag, "a type's short name", firstresult=True)
def coevo_classify_task(ctx: Context, task: Task) -> str | None:
    """First result. The type of a task that came without one."""


@hookspec(Annotated[list[InstanceOf[Profile]], Field(min_length=1)], "a list of the candidates", firstresult=True)
def coevo_select_team(
    ctx: Context, task: Task, candidates: list[Profile], size: int | None
) -> Sequence[Profile] | None:
    """First result. Who works on the task, the leader first. `size` is None where the plugin may choose it."""


@hookspec(_Name, "a structure's name", firstresult=True)
def coevo_choose_structure(ctx: Context, task: Task, team: list[Profile]) -> str | None:
    """First result. How a repeatable team works. By default, one works alone, and more use the first structure."""


@hookspec(list[InstanceOf[Insight]], "a list of Insight objects")
def coevo_rank_insights(
    ctx: Context, task: Task, profile: Profile, insights: list[Insight]
) -> Sequence[Insight] | None:
    """Chain. The insights to show a profile, the best first. The chain starts empty."""


@hookspec(_Briefing, "a Briefing of Insight objects")
def coevo_brief(ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing | None:
    """Chain. A profile's briefing, as it is to be given."""


@hookspec(StrictStr, "text")
def coevo_redact(text: str) -> str | None:
    """Chain. A text of a task, an answer or feedback, as it may be stored."""


@hookspec(InstanceOf[Score] | _Unit, "a score from 0 to 1", firstresult=True)
def coevo_judge(ctx: Context, episode: Episode) -> float | Score | None:
    """First result. A score for an answer that has no feedback, asked after serving. Real feedback replaces it."""


@hookspec(InstanceOf[Score] | _Unit, "a score from 0 to 1", firstresult=True)
def coevo_score(ctx: Context, episode: Episode, answer: JsonValue) -> float | Score | None:
    """First result. The score of an answer to an episode's task. The `scorer` option is asked last."""


@hookspec(dict[_Name, _Unit], "a dict of scores from 0 to 1 by profile id", firstresult=True)
def coevo_assign_credit(ctx: Context, episode: Episode) -> Mapping[str, float] | None:
    """First result. A score from 0 to 1 for each member that has earned one, by profile id."""


@hookspec(list[InstanceOf[Insight]], "a list of Insight objects")
def coevo_propose_insights(ctx: Context, episode: Episode) -> Iterable[Insight] | None:
    """Collect. What a rated episode teaches. Each insight is then vetted and routed."""


@hookspec(InstanceOf[Insight] | _Name, "a reason or an Insight")
def coevo_vet_insight(ctx: Context, episode: Episode, insight: Insight) -> str | Insight | None:
    """Veto. The reason to reject an insight, or an amended one, or None to pass it on."""


@hookspec(list[_Name], "a list of profile ids or agent names", firstresult=True)
def coevo_route_insight(ctx: Context, episode: Episode, insight: Insight) -> Iterable[str] | None:
    """First result. Who gets an insight: profile ids or agent names. By default, its own holders."""


@hookspec(list[InstanceOf[Change]], "a list of changes")
def coevo_evolve_population(ctx: Context) -> Iterable[Change] | None:
    """Collect. Changes to the population, asked every `Policy.evolve_every` rated tasks. Sees no scoped text."""


@hookspec(list[InstanceOf[Change]], "a list of changes")
def coevo_periodic(ctx: Context, episode: Episode) -> Iterable[Change] | None:
    """Collect. Upkeep, asked after each rated episode."""


@hookspec(InstanceOf[Task], "one of the seeds", firstresult=True)
def coevo_choose_seed(ctx: Context, seeds: list[Task]) -> Task | None:
    """First result. The task that a round of practice starts from. By default, any."""


@hookspec(list[InstanceOf[Change]], "a list of changes", firstresult=True)
def coevo_practice(ctx: Context, seed: Task | None) -> Iterable[Change] | None:
    """First result. One round of practice, as a `RecordPractice` and any other changes. None ends the practice."""


@hookspec()
def coevo_on_event(event: Event) -> None:
    """Collect. Told of each event once it is committed."""
