"""Shows each seat its whole rulebook, numbered, and the same from task to task."""

import warnings
from collections.abc import Sequence
from math import sqrt
from statistics import fmean

from pydantic import Field

from coevo_plugins import (
    Briefing,
    Context,
    Episode,
    Insight,
    ModelError,
    Plugin,
    Policy,
    Profile,
    Task,
    hookimpl,
    in_force,
)
from coevo_plugins.policies.examples.retrieval import Retrieval
from coevo_plugins.policies.rules import book

_WATCHED, _WINDOW, _FEWEST, _ERRORS = 3, 40, 8, 3.0  # rules; scores either side; scores; standard errors


class Rulebook(Plugin):
    """The engine shows every rule that a person gave. This adds a model's, as far as there is room."""

    name = book.KEEPER
    max_chars: int = Field(default=2000, ge=1)
    """The most characters of a model's rules that a seat is shown. Past that, each task gets the most relevant."""

    @hookimpl
    def coevo_brief(self, ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing | None:
        passing = [one for one in briefing.lessons if not one.origin.plugin]  # made for this briefing by another plugin
        rules = in_force([one for one in briefing.lessons if one.origin.plugin])
        left_out = self._surplus([one for one in rules if not one.is_order])
        crowded = (
            f"The rules that a model wrote for {profile.agent} don't fit in {self.max_chars:,} characters, so each "
            "task gets only the most relevant. Shorten them with `coevo rules`, or raise rulebook.max_chars."
        )
        ctx.warn(f"size/{profile.id}/{book.named_type(task) or ''}", crowded if left_out else None)
        return briefing.model_copy(update={"lessons": [*(one for one in rules if one.id not in left_out), *passing]})

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        """A staff rule is never withheld to test it, so a fall in scores is the only sign that one does harm."""
        staff = [one for one in book.rules_for(ctx, book.whole_pool(ctx), episode.task) if one.author == "staff"]
        newest = sorted(staff, key=lambda rule: -rule.origin.number)[:_WATCHED]
        falls = [(figures, rule) for rule in newest if (figures := _fall_after(ctx, rule))]
        message = None
        if falls:
            (before, after), rule = min(falls, key=lambda pair: pair[0][1] - pair[0][0])
            message = (
                f"The score fell from {before:.2f} to {after:.2f} after staff gave the rule {rule.id}. "
                "Read it with `coevo rules`. `coevo insights retire` takes it out."
            )
        ctx.warn(f"fall/{min(episode.pool)}/{book.named_type(episode.task) or ''}", message)

    def _surplus(self, rules: Sequence[Insight]) -> set[str]:
        left_out, room = set(), self.max_chars
        for rule in sorted(rules, key=lambda rule: -(rule.similarity or -1)):
            if len(rule.task) <= room:
                room -= len(rule.task)
            else:
                left_out.add(rule.id)
        return left_out


def _fall_after(ctx: Context, rule: Insight) -> tuple[float, float] | None:
    """The mean scores before a rule and since, if the second is lower by more than chance."""
    skills = (skill for one in ctx.profiles if rule.held_by(one) for skill in ctx.skills(one).values())
    scores = sorted(dict(pair for skill in skills if rule.type in (None, skill.type) for pair in skill.recent).items())
    before = [score for number, score in scores if number < rule.origin.number][-_WINDOW:]
    after = [score for number, score in scores if number > rule.origin.number][-_WINDOW:]
    if min(len(before), len(after)) < _FEWEST:
        return None
    both = fmean(before + after)
    error = sqrt(both * (1 - both) * (1 / len(before) + 1 / len(after)))
    return (fmean(before), fmean(after)) if fmean(before) - fmean(after) > _ERRORS * error > 0 else None


class RetrievalBesideRules(Retrieval):
    """Fetches all of a seat's rules, with the similarity of the nearest, by which a long rulebook is cut.

    In a policy that has no rulebook, it retrieves the nearest few lessons instead.
    """

    lessons: int = Field(default=3, ge=0)
    """0 shows only people's rules. Any other number counts only if the policy has no `rulebook`."""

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
