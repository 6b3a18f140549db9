"""Chooses which of a profile's insights go into its prompt."""

from typing import Any

from pydantic import Field

from coevo_plugins import Context, Insight, Plugin, Profile, Task, hookimpl

_CANDIDATES = 12  # of each kind, for other plugins to rank
_ACROSS_TYPES = 0.2  # the cosine similarity at which a clustered task, whose type may be wrong, gets another type's
_REAL_FIRST = 0.2  # how much nearer an insight from a judge's score must be to rank above one from real feedback


class Retrieval(Plugin):
    """Finds the insights most similar to the task before other plugins rank them, and trims the list afterwards.

    The nearest example goes last. One that rests on a judge's score must be nearer by 0.2 to come before one from real
    feedback.
    """

    name = "retrieval"
    lessons: int = Field(default=3, ge=0)
    """The most lessons to show. With 0 it leaves them to another plugin, as `adaptive` does to `rulebook`."""
    examples: int = Field(default=3, ge=0)
    """The most examples to show."""
    max_chars: int = Field(default=8000, ge=0)
    """The most characters of lessons and examples to show, together."""

    @hookimpl(tryfirst=True)
    async def coevo_rank_insights(
        self, ctx: Context, task: Task, profile: Profile, insights: list[Insight]
    ) -> list[Insight]:
        own, signature = [profile.id, profile.agent], ctx.seats[profile.agent].signature
        types = None if task.discovered else (None, task.type)
        limit = max(_CANDIDATES, self.lessons, self.examples)
        found = []
        if self.lessons:
            found += await self._nearest(ctx, task.topic, limit=limit, kind="lesson", holders=own, types=types)
        if self.examples:
            # An agent that joins the pool later also gets the examples of agents with the same signature.
            peers = own + [name for name, seat in ctx.seats.items() if seat.signature == signature]
            found += await self._nearest(
                ctx, task.topic, limit=limit, kind="example", holders=peers, types=types, signature=signature
            )
        if self.examples and ctx.seats[profile.agent].tools and signature != "chat":
            # A tool call for a text fits any seat, so a chat agent keeps those when it is rebuilt as a program.
            wanted = {"limit": limit, "kind": "example", "holders": own, "types": types, "signature": "chat"}
            chats = await self._nearest(ctx, task.topic, **wanted)
            found += [(one, near) for one, near in chats if one.tool_calls and not one.fits(signature)]
        found = [(one, near) for one, near in found if not one.check]  # worked examples are shown only as a set
        found = [(one, near) for one, near in found if one.type in (None, task.type) or near >= _ACROSS_TYPES]
        return insights + [one.model_copy(update={"similarity": near}) for one, near in found]

    async def _nearest(self, ctx: Context, text: str, **wanted: Any) -> list[tuple[Insight, float]]:
        found = await ctx.search(text, **wanted)
        if judged := [(one, near) for one, near in found if one.origin.judge]:
            found = await ctx.search(text, real=True, **wanted) + judged
            found.sort(key=lambda pair: _REAL_FIRST * bool(pair[0].origin.judge) - pair[1])
        return found

    @hookimpl(specname="coevo_rank_insights", trylast=True)
    def cut(self, ctx: Context, insights: list[Insight]) -> list[Insight]:
        places, room = {"lesson": self.lessons, "example": self.examples}, self.max_chars
        kept = []
        for insight in insights:
            size = len(insight.task) + len(insight.answer)
            if insight.kind == "comment" or (insight.kind == "lesson" and not self.lessons):
                kept.append(insight)
            elif places.get(insight.kind) and size <= room:
                kept.append(insight)
                places[insight.kind] -= 1
                room -= size
        return kept
