"""Always shows the examples and comments that a person has pinned. The engine shows the pinned rules."""

from coevo_plugins import CONTROL, Briefing, Context, Plugin, Profile, Task, hookimpl


class Pins(Plugin):
    """Always shows what a person has pinned. Every policy but `none` has it."""

    name = "pins"

    @hookimpl(trylast=True)
    def coevo_brief(self, ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing | None:
        shown, signature = {insight.id for insight in briefing.insights}, ctx.seats[profile.agent].signature
        own = ctx.insights(holders=[profile], pinned=True)
        # Only the operator's approval lets an insight overrule a pinned one.
        shown |= {id for one in briefing.insights if one.origin.plugin for id in one.rivals}
        own = [one for one in own if one.type in (None, task.type) and one.id not in shown]
        if not own or ctx.variant == CONTROL:
            return None
        comments = [one for one in own if one.kind == "comment"] + briefing.comments
        examples = [one for one in own if one.kind == "example" and one.fits(signature)] + briefing.examples
        return briefing.model_copy(update={"comments": comments, "examples": examples})
