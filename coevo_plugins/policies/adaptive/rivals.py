"""Handles a new lesson that is similar to an old one.

It may repeat the old lesson, add to it or reverse it, and embeddings can't tell which.
"""

from pydantic import BaseModel, Field

from coevo_plugins import Context, DataKey, Insight, Plugin, hookimpl
from coevo_plugins.policies.adaptive.trials import asked_for
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.common.wording import words


class _Ruling(BaseModel):
    replaces: bool


class Rivals(Plugin):
    """A lesson from a person's comment replaces the old one if the model says that it overrules it.

    A lesson that the model wrote from failures is A/B tested against the old one instead.
    """

    name = "rivals"
    similarity: float = Field(default=0.85, ge=0, le=1)
    """The cosine similarity at which two lessons are compared."""

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, insight: Insight) -> Insight | str | None:
        if insight.kind != "lesson":
            return None
        near = await ctx.search(insight.text, kind="lesson", holders=_everyone(ctx), types=[insight.type])
        if any(words(old.text) == words(insight.text) for old, _ in near):
            return "it is already known"
        olds = [old for old, cosine in near if cosine >= self.similarity and old.scope == insight.scope]
        replaced, rivals = [], []
        for old in olds:
            ruling = await self._ruling(ctx, old, insight) if asked_for(insight) else None
            if ruling is not None:
                replaced += [old.id] if ruling.replaces else []
            elif asked_for(old) and not asked_for(insight):
                return "a person has already given a lesson like it"
            else:
                rivals.append(old.id)
        data = insight.data | ({DataKey.RIVALS: list(rivals)} if rivals else {})
        return insight.model_copy(update={"replaces": (*insight.replaces, *replaced), "data": data})

    async def _ruling(self, ctx: Context, old: Insight, new: Insight) -> _Ruling | None:
        if not ctx.has_model or not await ctx.can_afford(1):
            return None
        return await ctx.ask_json(ctx.prompt("rivals", old=quote(old.text), new=quote(new.text)), _Ruling)


def _everyone(ctx: Context) -> list[str]:
    return [name for profile in ctx.profiles for name in (profile.id, profile.agent)]
