"""Retires insights after a set age, for work whose facts go out of date. It is off unless an age is set."""

from datetime import UTC, datetime, timedelta

from pydantic import Field

from coevo_plugins import Context, Insight, Plugin, UpdateInsight, hookimpl


class Expiry(Plugin):
    """Stops showing insights past an age, except people's rules and the operator's examples."""

    name = "expiry"
    example_days: float | None = Field(default=None, gt=0)
    """The age in days at which an example expires. None means never. The operator's and pinned ones never do."""
    lesson_days: float | None = Field(default=None, gt=0)
    """The age in days at which a model's lesson expires. None means never. A person's rule never does."""

    @hookimpl
    def coevo_rank_insights(self, insights: list[Insight]) -> list[Insight]:
        # Filter here too: insights are retired only after feedback, which may never come.
        return [insight for insight in insights if not self._expired(insight)]

    @hookimpl
    def coevo_periodic(self, ctx: Context) -> list[UpdateInsight]:
        if self.example_days is None and self.lesson_days is None:
            return []
        own = ctx.insights(holders=ctx.profiles)
        return [
            UpdateInsight(insight=one.id, status="retired", reason="it expired") for one in own if self._expired(one)
        ]

    def _expired(self, insight: Insight) -> bool:
        days = {"example": self.example_days, "lesson": self.lesson_days}.get(insight.kind)
        lasts = insight.protected or insight.is_order
        return days is not None and not lasts and datetime.now(UTC) - insight.created > timedelta(days=days)
