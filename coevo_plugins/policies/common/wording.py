"""Filters out unusable model-written text before it reaches a prompt. It makes no model calls."""

import re
import unicodedata
from collections.abc import Sequence

from coevo_plugins import Context, Episode, Insight, Plugin, as_text, hookimpl, quotes, words
from coevo_plugins.policies.common.orders import repeats_data

_FILLER_WORDS = """
a about accurate accurately advice all always an and answer answers any are as at attention avoid be before best
better by can careful carefully check clear clearly concise context correct correctly detail details do double each
ensure error errors every follow for from future general give given good harder here i if improve in instruction
instructions is it its lesson lessons make mistake mistakes more next no none not of on one or pay persona problem
provide question questions read reply response right rule sentence should step sure task tasks text than that the
think this time to try type understand use user was what when with work write you your
accuracy consider consistency constraints decision decisions maintain making process requirements review steps then
thorough thoroughly verification verify
"""
FILLER = set(_FILLER_WORDS.split())
_APOLOGY = re.compile(r"^\W*(i('m| am) (sorry|unable)|i (cannot|can't|apologi[sz]e)|sorry\b|as an ai\b)", re.I)
# In ASCII, so that a code stands apart from the letters around it in a script without spaces.
_IDENTIFIER = re.compile(r"[\w.+-]+@[\w.-]*\w|\b(?=(?:[A-Za-z_-]*\d){3})[\w-]{4,}\b", re.ASCII)


def flaw(text: str, max_chars: int = 400) -> str | None:
    """The reason why a model-written text should not be shown to an agent, or None if it is fine."""
    said = words(text)
    if len(text) > max_chars:
        return f"it is longer than {max_chars} characters"
    if len(said) < 3:
        return "it is too short to be a rule"
    if _APOLOGY.match(text):
        return "it is a refusal"
    if len(set(said)) < len(said) / 3:
        return "it repeats itself"
    if len(set(said) - FILLER) < 2:
        return "it is too vague to act on"
    return None


class Wording(Plugin):
    """Rejects a lesson that is vague, gives away its own task's answer, or quotes a customer's details."""

    name = "wording"
    max_chars: int = 400

    @hookimpl
    async def coevo_vet_insight(self, ctx: Context, episode: Episode, insight: Insight) -> str | None:
        if insight.kind != "lesson" or insight.author == "staff":
            return None
        sources = [episode] if episode.id in insight.origin.episodes else []
        if others := set(insight.origin.episodes) - {episode.id}:
            sources += [one for one in await ctx.episodes(limit=100) if one.id in others]
        return self.objection(insight.text, sources)

    def objection(self, lesson: str, sources: Sequence[Episode]) -> str | None:
        """The reason why a lesson that was written from these episodes can't be used, or None."""
        reasons = (flaw(lesson, self.max_chars), *(_leak(lesson, source) for source in sources))
        return next(filter(None, reasons), None)


def _leak(lesson: str, episode: Episode) -> str | None:
    """The reason why a lesson reveals too much of the episode that it came from, or None."""
    comment = episode.comment or ""
    said, task = " ".join(words(lesson)), words(episode.task.text)
    right = " ".join(words(as_text(episode.expected)))
    if said in (" ".join(task), " ".join(words(episode.task.instructions or ""))):
        return "it only repeats the task"
    if right and f" {right} " in f" {said} ":
        restates = len(task) >= 3 and " ".join(task) in said
        if restates or re.search(rf"\banswer (is|was|should be) {re.escape(right)}\b", said):
            return "it gives away its own task's answer"
    if episode.feedback and episode.feedback.comment_by == "customer" and quotes(lesson, comment):
        return "it repeats a customer's words"
    if repeats_data(lesson, episode):
        return "it repeats what a tool returned or a page said, which is data and not a rule"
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
