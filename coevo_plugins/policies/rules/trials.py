"""A model's rule is withheld from a random share of tasks, until it is proven or retired. A person's never is."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from operator import ne
from statistics import fmean
from typing import Literal

from pydantic import Field

from coevo_plugins import Briefing, Context, Episode, Insight, Plugin, UpdateInsight, hookimpl
from coevo_plugins.gates import Trial, evidence_of, fall
from coevo_plugins.policies.rules.replay import CLEAR_GAIN

Verdict = tuple[Literal["trial", "proven", "active", "retired"], str]
BATCH = "batch"
"""A key of a lesson's `data`: the same for the rules that one edit made, which are tried as one."""
MISTAKE = "mistake"
"""A key of a lesson's `data`: for one drawn from several scopes, a hash of the mistake that they had in common."""

_OFF, _PROVEN = 0, 1  # in a scope's state, by a shared lesson's id
_TRIED = ("trial", "proven")
_HOPELESS = 0.25
_WITHHELD = 5  # a run of heads would pass the test, and convince nobody


class Trials(Plugin):
    name = "trials"
    share: float = Field(default=0.5, gt=0, lt=1)
    clear_share: float = Field(default=0.8, gt=0, lt=1)
    """The share of tasks that get a lesson on trial, if it fixed two past tasks more than it broke."""
    holdout: float = Field(default=0.1, ge=0, lt=1)
    """The share of tasks that go without a proven lesson."""
    at_once: int = Field(default=2, ge=1)
    proof: float = Field(default=20, gt=1)
    """The e-value that proves a lesson. One that does nothing ever reaches it with a chance of at most 1 in this."""
    harm: float = Field(default=10, gt=1)
    """The e-value that retires a lesson on trial. Dropping a useless one by mistake costs little."""
    patience: int = Field(default=200, ge=1)
    """After this many rated tasks, a lesson is retired once the evidence is four to one against its helping."""
    patience_after_fall: int = Field(default=30, ge=1)
    limit: int = Field(default=600, ge=1, le=600)
    """After this many, so is any that is unproven."""
    fall: float = Field(default=8.0, gt=0)
    """The log-likelihood ratio at which a fall in its scores starts a lesson's trial afresh."""

    @hookimpl(trylast=True)
    def coevo_vet_insight(self, ctx: Context, insight: Insight) -> Insight | str | None:
        if insight.kind != "lesson" or insight.author == "staff":
            return None
        if len(running(ctx, insight.type)) >= self.at_once and MISTAKE not in insight.data:
            return f"{self.at_once} lessons are already on trial for its type"
        return insight.model_copy(update={"former" if insight.status == "pending" else "status": "trial"})

    @hookimpl
    def coevo_brief(self, ctx: Context, briefing: Briefing) -> Briefing | None:
        shared = [one for one in briefing.lessons if one.scope is None and not one.protected]
        here = {one.id: ctx.state.get(one.id) for one in shared}
        chances = {one.id: self.chance(one, here.get(one.id) == _PROVEN) for one in briefing.lessons if _is_tried(one)}
        chances |= {id: 0 for id, found in here.items() if found == _OFF}
        if not chances:
            return None
        # One coin for the whole team and the whole edit. It goes by the text, because ids differ from run to run.
        kept = [one for one in briefing.lessons if ctx.draw(batch_of(one)).random() < chances.get(one.id, 1)]
        displaced = {id for one in kept for id in one.rivals}
        trials = {id: chance for id, chance in chances.items() if id not in displaced and 0 < chance < 1}
        return briefing.model_copy(update={"lessons": [i for i in kept if i.id not in displaced], "trials": trials})

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> list[UpdateInsight]:
        changes = []
        for id in dict.fromkeys(id for attempt in episode.attempts for id in attempt.trials):
            lesson = ctx.insight(id)
            if lesson is None or not _is_tried(lesson):
                continue
            if lesson.scope != episode.task.scope:
                self._decide_here(ctx, episode, lesson)
            if (verdict := self.verdict(lesson)) and self._holds_without_any_scope(lesson, verdict):
                changes.append(UpdateInsight(insight=id, status=verdict[0], reason=verdict[1]))
                if verdict[0] == "proven":
                    reason = f"the lesson {id} was proven against it"
                    changes += [UpdateInsight(insight=old, status="retired", reason=reason) for old in lesson.rivals]
        return changes

    def _decide_here(self, ctx: Context, episode: Episode, lesson: Insight) -> None:
        """A scope's own ratings settle whether a shared lesson is shown in that scope."""
        own = lesson.evidence.trial_scopes.get(episode.number)
        proven = (known := ctx.state.get(lesson.id)) == _PROVEN
        local = _with_rows(lesson, lambda scope: scope == own)
        verdict = self.verdict(local.model_copy(update={"status": "proven"}) if proven else local)
        found = {"retired": _OFF, "proven": _PROVEN}.get(verdict[0]) if verdict else _PROVEN if proven else None
        if found != known:
            ctx.state.set(lesson.id, found)
            off = verdict and found == _OFF and f"The shared rule {lesson.id} is switched off, since {verdict[1]}."
            ctx.warn(lesson.id, off or None)

    def _holds_without_any_scope(self, lesson: Insight, verdict: Verdict) -> bool:
        """What becomes of a shared lesson must not rest on one scope."""
        lenient = self.model_copy(update={"limit": self.limit // 2})
        for left_out, _ in Counter(lesson.evidence.trial_scopes.values()).most_common():
            rest = (lenient if verdict[0] in ("active", "retired") else self).verdict(
                _with_rows(lesson, partial(ne, left_out))
            )
            if rest is None or rest[0] != verdict[0]:
                return False
        return True

    def chance(self, lesson: Insight, proven_here: bool = False) -> float:
        if lesson.status == "proven" or proven_here:
            return 1 - self.holdout
        return max(self.share, self.clear_share) if lesson.data.get(CLEAR_GAIN) else self.share

    def verdict(self, lesson: Insight) -> Verdict | None:
        trial, trusted = lesson.evidence.trial, lesson.status == "proven"
        shown = [score for _, _, on, score in trial if on]
        if (harm := evidence_of(trial, helping=False)) >= (self.proof if trusted else self.harm):
            return "retired", f"it does harm: {_figures(trial)} (e-value {harm:.3g})"
        if at := fall(shown, self.fall):
            return "trial", f"the score with it fell from {fmean(shown[:at]):.2f} to {fmean(shown[at:]):.2f}"
        if lesson.status == "proven":
            return None
        proof = evidence_of(trial, helping=True)
        if proof >= self.proof and len(trial) - len(shown) >= _WITHHELD:
            return "proven", f"{_figures(trial)} (e-value {proof:.3g})"
        patience = self.patience_after_fall if lesson.evidence.since else self.patience
        behind = len(trial) >= patience and proof < _HOPELESS
        if behind or len(trial) >= self.limit:
            if lesson.origin.scopes and lesson.data.get(CLEAR_GAIN):
                # Each scope's own examples soon do the same job, and the rule is for the scopes that have none yet.
                return "active", f"it gained on past tasks, and does no harm: {_figures(trial)}"
            return "retired", f"it showed no gain: {_figures(trial)}"
        return None


def batch_of(lesson: Insight) -> str:
    return str(lesson.data.get(BATCH, lesson.text))


def running(ctx: Context, type: str | None) -> set[str]:
    """The edits that are on trial for a type."""
    own = (one for one in ctx.insights(kind="lesson") if (one.status, one.type) == ("trial", type))
    return {batch_of(one) for one in own if one.author == "plugin" and MISTAKE not in one.data}


def _with_rows(lesson: Insight, keep: Callable[[int | None], bool]) -> Insight:
    """The lesson with only some scopes' part of its A/B test."""
    evidence = lesson.evidence
    rows = tuple(row for row in evidence.trial if keep(evidence.trial_scopes.get(row[0])))
    return lesson.model_copy(update={"evidence": evidence.model_copy(update={"trial": rows})})


def _is_tried(lesson: Insight) -> bool:
    return lesson.status in _TRIED and not lesson.pinned and lesson.author == "plugin"


def _figures(trial: Trial) -> str:
    shown, withheld = ([score for _, _, on, score in trial if on == arm] for arm in (True, False))
    return f"{sum(shown):.4g} of {len(shown)} with it, {sum(withheld):.4g} of {len(withheld)} without"
