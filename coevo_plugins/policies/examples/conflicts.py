"""Retires examples that later feedback contradicts."""

import hashlib
from collections import Counter
from statistics import fmean

from coevo_plugins import Attempt, Context, Episode, Insight, Plugin, UpdateInsight, answer_key, hookimpl
from coevo_plugins.gates import fall
from coevo_plugins.policies.common import series
from coevo_plugins.policies.common.inputs import same_input

_FALL = 8.0  # the log-likelihood ratio at which a drop in scores means that the right answers have changed
_BAD_LUCK = 0.02  # an example is retired once its copies' run of failures is less likely than this


class Conflicts(Plugin):
    """Detects outdated examples from scores, not from similarity, since similar tasks often have different answers.

    When an answer that used to be right starts failing, its older examples are retired. So is an example whose copies
    keep failing, or whose very answer to that very task is rated 0.
    """

    name = "conflicts"

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> list[UpdateInsight]:
        if episode.from_customer and episode.task.scope is None:
            return []  # anyone may have sent it, and the examples that it was shown are staff's
        retired: dict[str, str] = {}
        for attempt in episode.attempts:
            shown = series.examples_shown(ctx, attempt)
            if shown and attempt.final and attempt.profile in episode.credits:
                retired |= self._weigh(ctx, episode, attempt, shown[-1])
            if episode.credits.get(attempt.profile) == 0 and not episode.judge:
                same = [
                    one
                    for one in shown
                    if one.scope == episode.task.scope and _is_this_very_answer(episode, attempt, one)
                ]
                retired |= {one.id: "this very answer to this very task was later rated wrong" for one in same}
            if episode.expected_calls_of(attempt) == []:  # there is no new example to replace the old one
                same = [one for one in shown if (one.text, one.scope) == (episode.task.topic, episode.task.scope)]
                retired |= {one.id: "later feedback says that its task needs no call" for one in same if one.tool_calls}
        return [UpdateInsight(insight=id, status="retired", reason=reason) for id, reason in retired.items()]

    def _weigh(self, ctx: Context, episode: Episode, attempt: Attempt, nearest: Insight) -> dict[str, str]:
        """The examples to retire after this attempt, as reasons by id.

        Each recurring answer has its own score history, so a change in one rule among many can be detected.
        """
        credit, offered = episode.credits[attempt.profile], answer_key(nearest.output)
        right = answer_key(attempt.answer if credit == 1 else episode.expected)
        if offered is not None and offered == answer_key(attempt.answer):
            return self._outdated(ctx, episode, nearest, offered, credit) | self._misled(ctx, episode, attempt, nearest)
        known = offered is not None and right is not None
        by_answer = self._outdated(ctx, episode, nearest, offered, float(offered == right)) if known else {}
        return by_answer | self._outdated(ctx, episode, nearest, None, credit, attempt.agent)

    def _outdated(
        self, ctx: Context, episode: Episode, nearest: Insight, answer: str | None, score: float, agent: str = ""
    ) -> dict[str, str]:
        """Record a score. If the scores have dropped, return the earlier examples that give this answer.

        With `answer=None`, return the earlier examples whose answers never recur.
        """
        z = episode.task.type
        key = hashlib.sha256(repr((z, nearest.signature, answer, agent)).encode()).hexdigest()[:16]
        if not score and not ctx.state.get(key):
            return {}  # scores that have always been 0 can't drop
        scores = [row[1] for row in series.write(ctx, key, episode, score, shared=False)]
        if not (at := fall(scores, _FALL)):
            return {}
        began = ctx.state.get(key)[at][0]
        ctx.state.set(key, [])
        own = [one for one in ctx.insights(kind="example") if (one.type, one.signature) == (z, nearest.signature)]
        uses = Counter(answer_key(one.output) for one in own)

        def suspect(given: str | None) -> bool:
            return given == answer if answer else given is None or uses[given] == 1

        reason = f"the score with such examples fell from {fmean(scores[:at]):.2f} to {fmean(scores[at:]):.2f}"
        return {
            one.id: f"{reason} at episode {began}"
            for one in own
            if one.origin.number < began and one.scope == episode.task.scope and suspect(answer_key(one.output))
        }

    def _misled(self, ctx: Context, episode: Episode, attempt: Attempt, example: Insight) -> dict[str, str]:
        """Return the example if copying its answer keeps failing, as happens after a mistaken correction."""
        key = f"copied#{example.id}"
        failed = ctx.state.get(key, [])
        if episode.credits[attempt.profile] > 0 or not example.in_use or example.scope != episode.task.scope:
            if failed:
                ctx.state.set(key, None)
            return {}
        failed = sorted({*failed, episode.number})
        ctx.state.set(key, failed)
        skill = ctx.skill(attempt.profile, episode.task.type)
        if ((skill.count - skill.total + 1) / (skill.count + 2)) ** len(failed) > _BAD_LUCK or len(failed) < 2:
            return {}
        return {example.id: f"its answer was copied and wrong {len(failed)} times in a row"}


def _is_this_very_answer(episode: Episode, attempt: Attempt, example: Insight) -> bool:
    """Where feedback gives the right answer, a new example replaces the old one instead, which a revision can undo."""
    if (
        episode.expected_of(attempt) is not None
        or episode.expected_calls_of(attempt)
        or (attempt.tools and not example.tool_calls)
    ):
        return False
    if not same_input(example.input, episode.task.text if attempt.input is None else attempt.input):
        return False
    if example.tool_calls:
        made = attempt.tool_calls
        return len(made) == len(example.tool_calls) and all(
            a.matches(b) for a, b in zip(made, example.tool_calls, strict=True)
        )
    key = answer_key(example.output)
    return example.output == attempt.answer or (key is not None and key == answer_key(attempt.answer))
