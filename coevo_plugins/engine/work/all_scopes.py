"""The one view that crosses scopes, which only `coevo_share_insights` is given."""

from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.insight import Insight
from coevo_plugins.store import history


class AllScopes:
    """The `scopes` argument of `coevo_share_insights`. It reads the pool's tasks and lessons in every scope."""

    def __init__(self, step: Step) -> None:
        self._step = step

    async def episodes(
        self, *, type: str | None = None, failed: bool = False, limit: int = 200, each: int = 5
    ) -> list[Episode]:
        """List the latest scoped episodes that have real feedback, newest first.

        Args:
            type: Only this task type.
            failed: Only those without a full score.
            limit: The most episodes to return.
            each: The most from any one scope, so that none can crowd out the others.
        """
        step = self._step
        found = await step.core.read(lambda tx: history.recent_by_scope(tx, limit, each, type, failed))
        found = [episode for episode in found if not step.seats.keys().isdisjoint(episode.pool)]
        step.provenance.episodes += [episode.id for episode in found]
        return found

    def lessons(self, *, limit: int = 2000) -> list[Insight]:
        """List the newest lessons that are in use in a scope, oldest first."""
        holders = self._step.holders(self._step.profiles())
        return [one for one in self._step.knowledge.insights(limit, kind=["lesson"], holder=holders) if one.scope]
