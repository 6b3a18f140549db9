"""A staff comment stays with its task, and is shown when a new task is close to that one."""

import re

from pydantic import Field, JsonValue

from coevo_plugins import (
    Briefing,
    Context,
    DataKey,
    Episode,
    Insight,
    ModelError,
    Plugin,
    Profile,
    Task,
    hookimpl,
    shorten,
)
from coevo_plugins.policies.rules import book

_TASK_CHARS = 100  # of the task, beside its comment
_SAME = 0.9  # the cosine similarity at which two comments count as one
_COMPARED = 50  # the latest comments
_CANDIDATES = 16  # several tasks may have the same comment


class Comments(Plugin):
    """Only the nearest few are shown, so a handbook of hundreds of entries costs a prompt no more than a small one.

    Comments that say nearly the same, with the same numbers, count as repeats of one.
    """

    name = "comments"
    similarity: float = Field(default=0.4, ge=0, le=1)
    """The least cosine similarity between a task and the one that was commented on."""
    max_chars: int = Field(default=800, ge=0)
    """The most characters of comments to show. The first is shown however long it is."""

    @hookimpl
    async def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight]:
        task, given = episode.task, episode.feedback
        if given is None or not given.comment or given.comment_by == "customer":
            return []
        about = shorten(task.text, _TASK_CHARS)
        text, comment = task.topic.strip() or given.comment, given.comment.strip()
        # Beside a route, it may be about the choice or about the work.
        routed = (given.speaker, *episode.plan.selectors) if given.speaker else ()
        holders = (given.comment_seat,) if given.comment_seat else routed
        said = Insight(kind="comment", text=text, type=task.type, input=about, output=comment, holders=holders)
        return [said.model_copy(update={"data": await _likeness(ctx, comment)})]

    @hookimpl(tryfirst=True)
    async def coevo_rank_insights(
        self, ctx: Context, task: Task, profile: Profile, insights: list[Insight]
    ) -> list[Insight] | None:
        # In a pool, every agent does the same job, even one that joined after the comment.
        holders = list(ctx.seats) if len({one.agent for one in ctx.leads}) == len(ctx.seats) else [profile.agent]
        try:
            found = await ctx.search(task.topic, limit=_CANDIDATES, kind="comment", holders=[profile.id, *holders])
        except ModelError as error:  # the rest of the briefing may need no embedder
            ctx.note(f"no comments were shown. {error}")
            return None
        return insights + [
            comment.model_copy(update={"similarity": cosine})
            for comment, cosine in found
            if cosine >= self.similarity and comment.named_type in (None, task.type)
        ]

    @hookimpl
    def coevo_brief(self, briefing: Briefing) -> Briefing | None:
        shown, room = list[Insight](), self.max_chars
        said = {one.text for one in briefing.lessons}
        for comment in briefing.comments:
            size = len(comment.task) + len(comment.answer)
            if comment.answer not in said and (not shown or size <= room):
                shown.append(comment)
                said.add(comment.answer)
                room -= size
        return briefing.model_copy(update={"comments": shown}) if briefing.comments else None


async def _likeness(ctx: Context, words: str) -> dict[str, JsonValue]:
    """Marks a comment as one more of an earlier one that says nearly the same, with the same numbers."""
    numbers = re.findall(r"\d+", words)
    earlier = {one.answer: one for one in ctx.insights(kind="comment", holders=ctx.profiles, limit=_COMPARED)}
    if words in earlier:
        return {DataKey.WORDING: book.code_of(earlier[words])}
    if not (others := [one for one in earlier.values() if re.findall(r"\d+", one.answer) == numbers]):
        return {}
    try:
        vectors = await ctx.embed([words, *(one.answer for one in others)])
    except ModelError:
        return {}
    cosines = vectors[1:] @ vectors[0]
    return {DataKey.WORDING: book.code_of(others[cosines.argmax()])} if cosines.max() >= _SAME else {}
