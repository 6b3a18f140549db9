"""Has the model merge near-duplicate lessons.

Similarity only finds the candidates, because an embedding can't tell a rule from its opposite.
"""

from typing import Any

from pydantic import BaseModel, Field

from coevo_plugins import Context, Insight, Plugin, hookimpl
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.common.wording import flaw


class _Merged(BaseModel):
    lesson: str


class Duplicates(Plugin):
    name = "duplicates"
    similarity: float = Field(default=0.85, ge=0, le=1)
    """The cosine similarity at which two lessons are merged."""

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, insight: Insight) -> Insight | str | None:
        if insight.kind != "lesson" or "only_for" in insight.data:
            return None
        wanted: dict[str, Any] = {"kind": "lesson", "plugin": insight.origin.plugin, "types": [insight.type]}
        # Another profile's private lesson counts only if it has the very same words, so that it stays private.
        nearest = [pair for pair in await ctx.search(insight.text, limit=1, **wanted) if pair[0].text == insight.text]
        nearest = nearest or await ctx.search(insight.text, limit=1, holders=insight.holders or None, **wanted)
        if not nearest or nearest[0][1] < self.similarity:
            return None
        old, text = nearest[0][0], insight.text
        if old.text == text and insight.holders and set(insight.holders) <= set(old.holders):
            return "its holder already has it"
        if old.text != text:
            prompt = ctx.prompt("evochamber_merge_lessons", old=quote(old.text), new=quote(text))
            merged = await ctx.ask_json(prompt, _Merged)
            if merged is None or flaw(merged.lesson):
                ctx.note("two similar lessons are both kept, because the model didn't merge them")
                return None
            text = merged.lesson.strip()
        origin = insight.origin.model_copy(update={"episodes": (*insight.origin.episodes, *old.origin.episodes)})
        holders = tuple(dict.fromkeys((*insight.holders, *old.holders)))
        return insight.model_copy(update={"text": text, "origin": origin, "holders": holders, "replaces": (old.id,)})
