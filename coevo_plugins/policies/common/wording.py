"""Filters out unusable model-written text before it reaches a prompt. It makes no model calls."""

import re
import unicodedata
from collections.abc import Sequence

from coevo_plugins import Context, Episode, Insight, Plugin, as_text, hookimpl, quotes, words

# In ASCII, so that a code stands apart from the letters around it in a script without spaces.
_IDENTIFIER = re.compile(r"[\w.+-]+@[\w.-]*\w|\b(?=(?:[A-Za-z_-]*\d){3})[\w-]{4,}\b", re.ASCII)


def flaw(text: str, max_chars: int = 400) -> str | None:
    """The reason why a model-written text should not be shown to an agent, or None if it is fine."""
    said = words(text)
    if len(text) > max_chars:
        return f"it is longer than {max_chars} characters"
    if not said:
        return "it has no words"
    if len(set(said)) < len(said) / 3:
        return "it repeats itself"
    return None


class Wording(Plugin):
    """Rejects a lesson that is too long, restates its own task, or quotes a detail of it. The gate judges the rest."""

    name = "wording"

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, episode: Episode, insight: Insight) -> str | None:
        if insight.kind != "lesson" or insight.author == "staff":
            return None
        sources = [episode] if episode.id in insight.origin.episodes else []
        if others := set(insight.origin.episodes) - {episode.id}:
            sources += [one for one in await ctx.episodes(limit=100) if one.id in others]
        return objection(insight.text, sources)


def objection(lesson: str, sources: Sequence[Episode]) -> str | None:
    """The reason why a lesson that was written from these episodes can't be used, or None."""
    return next(filter(None, (flaw(lesson), *(_leak(lesson, source) for source in sources))), None)


def _leak(lesson: str, episode: Episode) -> str | None:
    """The reason why a lesson reveals too much of the episode that it came from, or None."""
    comment = episode.comment or ""
    said, task = " ".join(words(lesson)), words(episode.task.text)
    right = " ".join(words(as_text(episode.expected)))
    if said in (" ".join(task), " ".join(words(episode.task.instructions or ""))):
        return "it only repeats the task"
    if right and f" {right} " in f" {said} " and len(task) >= 3 and " ".join(task) in said:
        return "it gives away its own task's answer"
    if episode.feedback and episode.feedback.comment_by == "customer" and quotes(lesson, comment):
        return "it repeats a customer's words"
    results = " ".join(as_text(call.result) for attempt in episode.attempts for call in attempt.tool_calls)
    details = _identifiers(f"{episode.task.query} {as_text(episode.answer)} {results}")
    # Details that staff put in a comment are allowed, since they are meant to be remembered.
    commented = _identifiers(comment)
    details = details - commented if episode.staff_comment else details | commented
    if details & _identifiers(lesson):
        return "it quotes a detail of one task"
    return None


def _identifiers(text: str) -> set[str]:
    plain = re.sub(r"\d", lambda digit: str(int(digit[0])), unicodedata.normalize("NFKC", text))  # digits of any script
    return set(_IDENTIFIER.findall(plain.casefold()))
