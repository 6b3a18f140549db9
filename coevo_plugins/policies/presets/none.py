"""The `none` policy: agents run exactly as written and learn nothing. Use it as a baseline."""

from coevo_plugins import Briefing, Context, Plugin, Policy, Profile, hookimpl
from coevo_plugins.policies.common.pools import oldest


class Frozen(Plugin):
    """Picks agents at random, and adds nothing to their prompts."""

    name = "frozen"

    @hookimpl
    def coevo_select_team(self, ctx: Context, candidates: list[Profile], size: int | None) -> list[Profile]:
        return ctx.rng.sample(oldest(candidates), size or 1)

    @hookimpl(tryfirst=True)
    def coevo_brief(self, briefing: Briefing) -> Briefing:
        return briefing.model_copy(update={"persona": ""})  # another policy may have stored a persona


POLICY = Policy(name="none", plugins=(Frozen(),), shows_rules=False)
