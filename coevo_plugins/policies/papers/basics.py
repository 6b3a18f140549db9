"""What both papers' policies have in common with the default one: rules, comments, examples, routes and the gain."""

from coevo_plugins import Context, Insight, Plugin, hookimpl
from coevo_plugins.policies.common.discovery import TypeDiscovery
from coevo_plugins.policies.common.proof import Proof
from coevo_plugins.policies.common.wording import Wording
from coevo_plugins.policies.examples.conflicts import Conflicts
from coevo_plugins.policies.examples.examples import Examples
from coevo_plugins.policies.examples.pins import Pins
from coevo_plugins.policies.examples.retrieval import Retrieval
from coevo_plugins.policies.rules.comments import Comments
from coevo_plugins.policies.rules.route import ALREADY_GIVEN, Rivals
from coevo_plugins.policies.rules.rulebook import Rulebook
from coevo_plugins.policies.rules.tuning import Tuning
from coevo_plugins.policies.teams.blame import Blaming
from coevo_plugins.policies.teams.speakers import Speakers


class Alone(Plugin):
    """Says so in `status` if no team can form."""

    name = "alone"

    @hookimpl(tryfirst=True)
    def coevo_choose_variant(self, ctx: Context) -> None:
        able = any(map(ctx.repeatable, ctx.leads)) or any(seat.proposes for seat in ctx.seats.values())
        message = (
            f"{min(ctx.seats)} answers alone under {ctx.policy.name!r}, since it might have side effects and its model "
            "calls can't be seen. If running it again does no harm, pass repeatable=True."
        )
        ctx.warn(min(ctx.seats), None if able else message)


class PeoplesRivals(Rivals):
    """Only people's rules turn a lesson away. EVOCHAMBER merges a model's own by itself."""

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, insight: Insight) -> Insight | str | None:
        return ALREADY_GIVEN if await super().coevo_vet_insight(ctx, insight) == ALREADY_GIVEN else None


def basics(lessons: int) -> tuple[Plugin, ...]:
    return (
        TypeDiscovery(),
        Alone(),
        Proof(),
        Retrieval(lessons=lessons),
        Rulebook(),
        Comments(),
        Pins(),
        Speakers(),
        Blaming(),
        Examples(),
        Conflicts(),
        Wording(),
        PeoplesRivals(),
        Tuning(),
    )
