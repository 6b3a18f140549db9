"""Assigns a type to tasks that come without one."""

from pydantic import Field

from coevo_plugins import Context, Plugin, Task, hookimpl
from coevo_plugins.policies.common import centres

_SETTLED = 50  # tasks; a centroid then stops moving, so that the skills measured on its type stay meaningful


class TypeDiscovery(Plugin):
    """Clusters untyped tasks by embedding. A task starts a new cluster if none is similar enough."""

    name = "types"
    similarity: float = Field(default=0.2, ge=-1, le=1)
    """The lowest cosine similarity to a cluster's centroid at which a task joins it."""
    max_types: int = Field(default=32, ge=1)
    """Once there are this many clusters, every task joins the nearest."""

    @hookimpl
    async def coevo_classify_task(self, ctx: Context, task: Task) -> str:
        (vector,) = await ctx.embed([task.topic])
        every, prefix = ctx.state.keys(), f"{ctx.embedder}|"
        closeness = centres.cosines(ctx, [key for key in every if key.startswith(prefix)], vector)
        key = max(closeness, key=closeness.__getitem__, default=None)
        if key is None or (closeness[key] < self.similarity and len(closeness) < self.max_types):
            key = f"{prefix}type-{len(every) + 1}"
        if centres.count(ctx, key) < _SETTLED:
            centres.add(ctx, key, vector)
        return key.removeprefix(prefix)
