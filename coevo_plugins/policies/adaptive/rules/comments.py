"""A staff comment is a rule: word for word, in force at once, and with no model call."""

import re
from collections.abc import Mapping, Sequence
from math import sqrt
from statistics import fmean

from pydantic import Field

from coevo_plugins import (
    AddInsight,
    Change,
    Context,
    DataKey,
    Episode,
    Insight,
    Plugin,
    UpdateInsight,
    hookimpl,
    shorten,
    words,
)
from coevo_plugins.policies.adaptive.rules import book
from coevo_plugins.policies.adaptive.rules.routing import same_job

_VERDICT_WORDS = """
a above again all answer at awful bad done good great helpful incorrect is it job n nice no nope not ok please reply
right s see still terrible thank thanks that this try very was well wrong you
"""
_ONLY_A_VERDICT = set(_VERDICT_WORDS.split())
_POINTS_AT_ITS_TASK = re.compile(
    r"^\W*(?!it(.s| is) (our|company|important|essential|mandatory|forbidden)\b)"
    r"(no[,.!]|(not|wrong|incorrect|it|that|this|these|should|he|she|they|too)\b)"
    r"|\bshould(n.t| not)? have\b|\bthis (one|time|task|answer)\b|\byou (forgot|missed|didn.t)\b",
    re.I,
)
_TASK_CHARS = 200
_REPEATS_KEPT = 100
Repeats = Mapping[str, Sequence[Insight]]
_WATCHED, _WINDOW, _FEWEST, _ERRORS = 3, 40, 8, 3.0  # rules; scores either side; scores; standard errors


class Comments(Plugin):
    max_chars: int = Field(default=2000, ge=1)
    """The most characters of rules that a seat is shown. Past that, each task gets the most relevant."""

    @hookimpl
    def coevo_propose_insights(self, ctx: Context, episode: Episode) -> list[Insight | Change]:
        comment, task = (episode.comment or "").strip(), episode.task
        if not comment:
            return []
        refusal, too_long = self.why_no_rule(episode), len(comment) > self.max_chars and episode.score != 1
        if not episode.from_customer:
            ctx.warn("long", f"In episode {episode.id}, {refusal}." if too_long else None)
        if refusal:
            ctx.note(refusal)
            return []
        # A shared rule never takes its task along, since that is one scope's text.
        shares = bool(episode.feedback and episode.feedback.share and task.scope is not None)
        remark = not shares and (len(words(comment)) == 1 or _POINTS_AT_ITS_TASK.search(comment))
        rule = Insight(
            text=comment,
            type=book.named_type(task),
            input=shorten(task.text, _TASK_CHARS) if remark and task.text.strip() else None,
            position=book.next_position(ctx),
            data={DataKey.COMMENTED: True},
        )
        repeats = book.repeats_of(ctx)
        if (known := _known(ctx, episode, comment, repeats)) is None:
            return [rule]
        if shares and known.scope is not None:
            return [rule.model_copy(update={"replaces": () if known.protected else (known.id,)})]
        changes, reason = list[Insight | Change](), "staff gave the rule again"
        lacking = tuple(seat for seat in same_job(ctx, episode) if seat not in known.holders)
        if lacking and known.scope == task.scope:
            changes.append(UpdateInsight(insight=known.id, add_holders=lacking, reason=reason))
        given = [known, *repeats.get(known.id, ())]
        if len(given) <= _REPEATS_KEPT and not any(episode.id in one.origin.episodes for one in given):
            changes.append(AddInsight(insight=book.repeat(known, comment), reason=reason))
        return changes

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        """A staff rule is never withheld to test it, so a fall in scores is the only sign that one does harm."""
        staff = [one for one in book.rules_for(ctx, book.whole_pool(ctx), episode.task) if one.author == "staff"]
        newest = sorted(staff, key=lambda rule: -rule.origin.number)[:_WATCHED]
        falls = [(figures, rule) for rule in newest if (figures := _fall_after(ctx, rule))]
        message = None
        if falls:
            (before, after), rule = min(falls, key=lambda pair: pair[0][1] - pair[0][0])
            message = (
                f"The score fell from {before:.2f} to {after:.2f} after staff gave the rule {rule.id}. "
                "Read it with `coevo rules`. `coevo insights retire` takes it out."
            )
        ctx.warn(f"fall/{min(episode.pool)}/{book.named_type(episode.task) or ''}", message)

    def why_no_rule(self, episode: Episode) -> str | None:
        """The reason why an episode's comment doesn't become a rule, or None if it does."""
        comment = (episode.comment or "").strip()
        if episode.from_customer:
            return "a customer's comment is evidence, and never a rule"
        if episode.score == 1:
            return "a comment on a full score is taken as praise. For a rule, give a lower score or none"
        if set(words(comment)) <= _ONLY_A_VERDICT:
            return "the comment is no rule, since it doesn't say what to do"
        if len(comment) > self.max_chars:
            return f"a comment of {len(comment):,} characters is too long to be a rule. See rulebook.max_chars"
        return None


def _known(ctx: Context, episode: Episode, comment: str, repeats: Repeats) -> Insight | None:
    """The rule that this comment has been before: one in use, a shared one first, or one that waits in this scope."""
    said, task, pool = book.wording_of(comment), episode.task, book.whole_pool(ctx)
    rules = sorted(book.rules_for(ctx, pool, task), key=lambda rule: rule.scope is not None)
    shares = episode.feedback is not None and episode.feedback.share
    waiting = ctx.insights(kind="lesson", holders=pool, plugin=book.KEEPER, pending=True, limit=book.NEWEST)
    rules += [one for one in waiting if one.type in (None, task.type) and (shares or one.scope == task.scope)]
    for rule in (one for one in rules if one.author != "plugin"):
        wordings = [rule.text, *(str(note.data["comment"]) for note in repeats.get(rule.id, ()))]
        if said in map(book.wording_of, wordings):
            return rule
    return None


def _fall_after(ctx: Context, rule: Insight) -> tuple[float, float] | None:
    """The mean scores before a rule and since, if the second is lower by more than chance."""
    skills = (skill for one in ctx.profiles if rule.held_by(one) for skill in ctx.skills(one).values())
    scores = sorted(dict(pair for skill in skills if rule.type in (None, skill.type) for pair in skill.recent).items())
    before = [score for number, score in scores if number < rule.origin.number][-_WINDOW:]
    after = [score for number, score in scores if number > rule.origin.number][-_WINDOW:]
    if min(len(before), len(after)) < _FEWEST:
        return None
    both = fmean(before + after)
    error = sqrt(both * (1 - both) * (1 / len(before) + 1 / len(after)))
    return (fmean(before), fmean(after)) if fmean(before) - fmean(after) > _ERRORS * error > 0 else None
