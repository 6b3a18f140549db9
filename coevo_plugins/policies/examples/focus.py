"""Hides the examples that disagree with a clearly nearest one, from an agent that less similar examples mislead."""

from collections.abc import Sequence
from itertools import cycle, islice
from math import sqrt

from coevo_plugins import Context, Episode, Insight, Plugin, Profile, Task, answer_key, hookimpl
from coevo_plugins.policies.common import series

_GAP = 0.1  # in cosine similarity, over every example with another answer, for one to be clearly the nearest
_HOLDOUT = 0.1  # of tasks still show every example, to keep the comparison up to date


class Focus(Plugin):
    """Applies only if copying the nearest example has been right more often than the agent.

    The agent still sees every example when none is clearly the nearest. It makes no model calls.

    Those that agree with the nearest then take all the places, repeated if need be.
    """

    name = "focus"

    @hookimpl
    def coevo_rank_insights(
        self, ctx: Context, task: Task, profile: Profile, insights: list[Insight]
    ) -> list[Insight] | None:
        offers = [(answer_key(one.output), one.similarity) for one in insights if one.kind == "example"]
        if not self._clear(offers) or not self._behind(ctx, profile.agent, task) or ctx.draw("").random() < _HOLDOUT:
            return None
        agreeing = [one for one in insights if one.kind == "example" and answer_key(one.output) == offers[0][0]]
        # Repeat them to keep the count: with only one example, a weak model drifts from the format.
        return [one for one in insights if one.kind != "example"] + list(islice(cycle(agreeing), len(offers)))

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        right = answer_key(episode.expected)
        for attempt in episode.attempts:
            shown = series.examples_shown(ctx, attempt)[::-1]
            offers = [(answer_key(one.output), attempt.similarities.get(one.id)) for one in shown]
            credit = episode.credits.get(attempt.profile) if attempt.final and right is not None else None
            series.write(ctx, f"labelled#{attempt.agent}", episode, credit)
            if attempt.final and self._clear(offers):
                lead = None if credit is None else (offers[0][0] == right) - credit
                series.write(ctx, f"lead#{attempt.agent}#{episode.task.type}", episode, lead)

    def _clear(self, offers: Sequence[tuple[str | None, float | None]]) -> bool:
        """Whether the first of these (answer, cosine) pairs is clearly the nearest. False if all the answers agree."""
        if not offers or offers[0][0] is None or offers[0][1] is None:
            return False
        others = [cosine or 0.0 for answer, cosine in offers if answer != offers[0][0]]
        return bool(others) and offers[0][1] - max(others) >= _GAP

    def _behind(self, ctx: Context, agent: str, task: Task) -> bool:
        """Whether the agent has done worse, by a standard error, than a copy of the clearly nearest example."""
        # If people give the right answer only after failures, anything would look better than the agent.
        labelled = series.read(ctx, f"labelled#{agent}")
        if 4 * sum(labelled) < len(labelled) and not series.nearly_all_rated(ctx):
            return False
        own = series.read(ctx, key := f"lead#{agent}#{task.type}")
        if sum(own) < 0 or max(own, default=0) <= 0:
            return False
        # Skip types on which copying has never won: their answers are of a different kind.
        others = [leads for leads in series.siblings(ctx, f"lead#{agent}#", key) if max(leads, default=0) > 0]
        pooled = own + [lead / 2 for leads in others for lead in leads]
        return any(sum(leads) >= sqrt(1 + sum(lead**2 for lead in leads)) for leads in (own, pooled))
