"""Shows each seat its whole rulebook, numbered, and the same from task to task."""

from contextlib import suppress
from math import sqrt
from statistics import fmean

from pydantic import Field

from coevo_plugins import (
    CONTROL,
    Briefing,
    Context,
    Episode,
    Insight,
    ModelError,
    Plugin,
    Profile,
    Task,
    hookimpl,
    in_force,
)
from coevo_plugins.policies.common.inputs import same_input
from coevo_plugins.policies.rules import book, worked

_WATCHED, _WINDOW, _FEWEST, _ERRORS = 3, 40, 8, 3.0  # rules; scores either side; scores; standard errors


class Rulebook(Plugin):
    """The engine shows every rule that a person gave. This adds a model's, and the worked examples."""

    name = "rulebook"
    max_chars: int = Field(default=2000, ge=0)
    """The most characters of a model's rules that a seat is shown. Past that, each task gets the most relevant."""

    @hookimpl(tryfirst=True)
    def coevo_rank_insights(self, ctx: Context, task: Task, profile: Profile, insights: list[Insight]) -> list[Insight]:
        rules = book.rules_for(ctx, [profile], task)
        return insights + [one for one in rules if not one.is_order and one not in insights]

    @hookimpl
    async def coevo_brief(self, ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing:
        written = list({one.id: one for one in briefing.lessons if one.origin.plugin and not one.is_order}.values())
        fitting = await self._fitting(ctx, task, written)
        crowded = (
            f"The rules that a model wrote for {profile.agent} don't fit in {self.max_chars:,} characters, so each "
            "task gets only the most relevant. Shorten them with `coevo rules`, or raise rulebook.max_chars."
        )
        ctx.warn(
            f"size/{profile.id}/{book.named_type(task) or ''}", crowded if 0 < len(fitting) < len(written) else None
        )
        others = [one for one in briefing.lessons if not one.origin.plugin]  # made for this briefing by another plugin
        return briefing.model_copy(update={"lessons": [*in_force([*briefing.rules, *fitting]), *others]})

    @hookimpl(specname="coevo_brief", trylast=True)
    def show_worked_examples(self, ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing | None:
        if not briefing.lessons or not ctx.seats[profile.agent].hides_checks or ctx.variant == CONTROL:
            return None
        settled = [one for one in worked.stored(ctx, profile.agent, task) if one.status != "trial"]
        if not (examples := briefing.worked_examples_among(settled)):
            return None
        # Bare examples after them would teach it to skip the check. A correction of this very task is worth that.
        same = [one for one in briefing.examples if same_input(one.text, task.topic)]
        pinned = [one for one in briefing.examples if one.pinned and one not in (*examples, *same)]
        return briefing.model_copy(update={"examples": [*pinned, *examples, *same[-1:]]})

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        """A staff rule is never withheld to test it, so a fall in scores is the only sign that one does harm."""
        staff = [one for one in book.rules_for(ctx, ctx.profiles, episode.task) if one.author == "staff"]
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

    async def _fitting(self, ctx: Context, task: Task, rules: list[Insight]) -> list[Insight]:
        if sum(len(one.task) for one in rules) <= self.max_chars:
            return rules
        with suppress(ModelError):  # without the embedder, their own order will do
            cosines = await ctx.vectors(rules) @ (await ctx.embed([task.topic]))[0]
            rules = [rules[at] for at in (-cosines).argsort(kind="stable")]
        kept, room = [], self.max_chars
        for rule in rules:
            if len(rule.task) <= room:
                kept.append(rule)
                room -= len(rule.task)
        return kept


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
