"""Shows each seat its whole rulebook, numbered, and the same from task to task."""

import warnings
from collections.abc import Sequence

from pydantic import Field

from coevo_plugins import Briefing, Context, Insight, ModelError, Policy, Profile, Task, hookimpl, in_force
from coevo_plugins.policies.adaptive.rules import book
from coevo_plugins.policies.adaptive.rules.comments import Comments
from coevo_plugins.policies.common.retrieval import Retrieval


class Rulebook(Comments):
    name = book.KEEPER

    @hookimpl
    def coevo_brief(self, ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing | None:
        said = {one.text for one in briefing.lessons if one.author != "plugin"}  # another plugin may copy comments too
        rules = [one for one in briefing.lessons if one.author != "plugin" or one.text not in said]
        passing = [one for one in rules if not one.origin.plugin]  # made for this briefing by another plugin
        rules = in_force([one for one in rules if one.origin.plugin])
        shown = self._fitting(rules)
        crowded = (
            f"The rules of {profile.agent} don't fit in its rulebook of {self.max_chars:,} characters, so each "
            "task gets only the most relevant. Shorten them with `coevo rules`, or raise rulebook.max_chars."
        )
        ctx.warn(f"size/{profile.id}/{book.named_type(task) or ''}", crowded if len(shown) < len(rules) else None)
        return briefing.model_copy(update={"lessons": [*(one for one in rules if one in shown), *passing]})

    def _fitting(self, rules: Sequence[Insight]) -> list[Insight]:
        """The operator's rules get room first, then staff's, then a model's. Remarks on one task come last."""

        def claim(rule: Insight) -> tuple[bool | float, ...]:
            return (
                not rule.pinned,
                not rule.protected,
                rule.author == "plugin",
                bool(rule.input),
                -(rule.similarity or -1),
            )

        kept, room = list[Insight](), self.max_chars
        for rule in sorted(rules, key=claim):
            if rule.pinned or len(rule.task) <= room or (not kept and rule.author != "plugin"):
                kept.append(rule)
                room -= len(rule.task)
        return kept


class RetrievalBesideRules(Retrieval):
    """Fetches all of a seat's rules, with the similarity of the nearest, by which a long rulebook is cut.

    In a policy that has no rulebook, it retrieves the nearest few lessons instead.
    """

    lessons: int = Field(default=3, ge=0)
    """0 shows only pinned lessons. Any other number counts only if the policy has no `rulebook`."""

    @hookimpl
    def coevo_check_policy(self, policy: Policy) -> None:
        if self._whole(policy) and self.lessons != type(self).model_fields["lessons"].default:
            warnings.warn(
                f"retrieval.lessons has no effect in the policy {policy.name!r}, where each seat's rulebook is shown "
                "whole. To limit that, set rulebook.max_chars.",
                FutureWarning,
                stacklevel=2,
            )

    @hookimpl(tryfirst=True)
    async def coevo_rank_insights(
        self, ctx: Context, task: Task, profile: Profile, insights: list[Insight]
    ) -> list[Insight]:
        rules = book.rules_for(ctx, [profile.id, profile.agent], task) if self._whole(ctx.policy) else []
        try:
            insights = await super().coevo_rank_insights(ctx, task, profile, insights)
        except ModelError as error:  # the rules need no embedder
            if not rules:
                raise
            ctx.note(f"the rules were shown without examples. {error}")
        # Retrieval searches every type for a task that has none.
        insights = [one for one in insights if one.author != "staff" or one.named_type in (None, task.type)]
        found = {one.id for one in insights}
        return insights + [one for one in rules if one.id not in found]

    @hookimpl(specname="coevo_rank_insights", trylast=True)
    def cut(self, ctx: Context, insights: list[Insight]) -> list[Insight]:
        if not self._whole(ctx.policy):
            return super().cut(ctx, insights)
        rules = [one for one in insights if one.kind == "lesson"]
        return rules + super().cut(ctx, [one for one in insights if one.kind != "lesson"])

    def _whole(self, policy: Policy) -> bool:
        return self.lessons > 0 and any(isinstance(one, Rulebook) for one in policy.plugins)
