"""Finding task types where the user gives none."""

import numpy as np
from pydantic import Field

from coevo_plugins import Context, Plugin, Task, hookimpl


class TypeDiscovery(Plugin):
    """A task joins the type whose centre is nearest, or founds a new one if none is near."""

    name = "types"
    similarity: float = Field(default=0.2, ge=-1, le=1)
    max_types: int = Field(default=32, ge=1)
    settle_after: int = Field(default=50, ge=1)
    """A centre stops moving after this many tasks, so that skills keep their meaning."""

    @hookimpl
    async def coevo_classify_task(self, ctx: Context, task: Task) -> str:
        (vector,) = await ctx.embed([task.query])
        every, prefix = ctx.state.keys(), f"{ctx.embedder}|"
        types = {key: ctx.state.get(key) for key in every if key.startswith(prefix)}
        closeness = {
            key: float(vector @ type["sum"] / (np.linalg.norm(type["sum"]) or 1)) for key, type in types.items()
        }
        key = max(closeness, key=closeness.__getitem__, default=None)
        if key is None or (closeness[key] < self.similarity and len(types) < self.max_types):
            key = f"{prefix}type-{len(every) + 1}"
        type = types.get(key, {"sum": 0.0, "tasks": 0})
        if type["tasks"] < self.settle_after:
            total = (vector.astype(float) + type["sum"]).round(4).tolist()
            ctx.state.set(key, {"sum": total, "tasks": type["tasks"] + 1}, shared=True)
        return key.removeprefix(prefix)
