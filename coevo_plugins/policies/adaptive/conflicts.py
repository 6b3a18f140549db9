"""Examples are retired when later feedback contradicts them."""

import hashlib
from collections import Counter
from statistics import fmean

from pydantic import Field

from coevo_plugins import Attempt, Context, Episode, Insight, Plugin, UpdateInsight, answer_key, hookimpl
from coevo_plugins.policies.adaptive import series
from coevo_plugins.policies.adaptive.sequential import fall


class Conflicts(Plugin):
    """Similar tasks often have different answers, so likeness proves no conflict. Only outcomes do."""

    name = "conflicts"
    fall: float = Field(default=8.0, gt=0)
    """The log-likelihood ratio at which a fall in the scores counts as a change of rules."""
    misleading: float = Field(default=0.02, gt=0, lt=1)
    """An example goes when its copies have failed so often that the chance of that is below this."""

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> list[UpdateInsight]:
        retired: dict[str, str] = {}
        for attempt in episode.attempts:
            shown = series.examples_shown(ctx, attempt)
            if shown and attempt.final and attempt.profile in episode.credits:
                retired |= self._weigh(ctx, episode, attempt, shown[-1])
        return [UpdateInsight(insight=id, status="retired", reason=reason) for id, reason in retired.items()]

    def _weigh(self, ctx: Context, episode: Episode, attempt: Attempt, nearest: Insight) -> dict[str, str]:
        """An answer that recurs has a record of its own, so that one rule among many can be seen to change."""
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
        """After a fall, the earlier examples with this answer go. With none, those whose answers never recur do."""
        z = episode.task.type
        key = hashlib.sha256(repr((z, nearest.signature, answer, agent)).encode()).hexdigest()[:16]
        if score or ctx.state.get(key):  # what has never been right has nowhere to fall
            series.write(ctx, key, episode, score, shared=False)
        scores = series.read(ctx, key)
        if not (at := fall(scores, self.fall)):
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
        """Such as one from a mistaken correction."""
        key = f"copied#{example.id}"
        failed = ctx.state.get(key, [])
        if episode.credits[attempt.profile] > 0 or not example.in_use or example.scope != episode.task.scope:
            if failed:
                ctx.state.set(key, None)
            return {}
        failed = sorted({*failed, episode.number})
        ctx.state.set(key, failed)
        skill = ctx.skill(attempt.profile, episode.task.type)
        if ((skill.count - skill.total + 1) / (skill.count + 2)) ** len(failed) > self.misleading or len(failed) < 2:
            return {}
        return {example.id: f"its answer was copied and wrong {len(failed)} times in a row"}
