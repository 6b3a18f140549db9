"""The default gate: past tasks screen a candidate, and an e-value over all its scores decides it."""

from collections.abc import Sequence
from math import prod
from statistics import fmean
from typing import Literal

from pydantic import Field

from coevo_plugins.gates.sequential import evidence_of
from coevo_plugins.records.candidate import Candidate, Draw, Pair, Verdict
from coevo_plugins.records.policy import Plugin

Outcome = Literal["continue", "accept", "reject"]

_STAKES = (0.5, 0.95)  # on each pair: one suits a noisy gain, and one a clear gain
_BROKEN = 3  # more tasks broken than fixed
_UNMOVED = 4  # failures that it left as they were, with none fixed
_FEWEST = 40  # live tasks, before a want of evidence counts for anything
_HOPELESS, _HARMLESS = 0.1, 0.25  # e-values: for a gain, and for harm
_MOSTLY = 0.8  # the share of live tasks on which a promising change is shown


class SequentialGate(Plugin):
    """It may be asked after every task. A useless change is still accepted at most once in `proof` times."""

    proof: float = Field(default=20, gt=1)
    """The e-value at which a change is accepted."""
    harm: float = Field(default=10, gt=1)
    """The e-value for harm at which it is rejected. Dropping a useless change by mistake costs little."""
    limit: int = Field(default=600, ge=1, le=600)
    """After this many live tasks it is rejected, and after a third of them if the evidence is ten to one against."""

    def decide(self, candidate: Candidate, seen: Sequence[Pair | Draw]) -> Verdict:
        """Return the verdict on all the scores so far."""
        pairs, draws = [one for one in seen if isinstance(one, Pair)], [one for one in seen if isinstance(one, Draw)]
        rows = [(one.episode, one.chance, one.shown, one.score) for one in draws]
        # Each bet is fair if the change does nothing, so the pairs' winnings can be staked on the draws.
        leads = [one.weight * (one.after - one.before) for one in pairs if not one.simulated]
        gain = fmean(prod(1 + stake * lead for lead in leads) for stake in _STAKES) * evidence_of(rows, helping=True)
        harm = evidence_of(rows, helping=False)
        before = [*(one.before for one in pairs), *(one.score for one in draws if not one.shown)]
        after = [*(one.after for one in pairs), *(one.score for one in draws if one.shown)]
        if not (before and after):  # a run of heads compares nothing
            gain = harm = 1.0
        outcome, why = self._weigh(candidate, pairs, len(draws), gain, harm)
        return Verdict(
            outcome=outcome,
            reason=f"{why}: {figures(seen)}"
            if seen
            else "it couldn't be tested on past tasks, so live tasks will decide",
            how=" and ".join(dict.fromkeys([*(one.how for one in pairs), *["live tasks"] * bool(draws)])),
            tasks=len(seen),
            before=fmean(before) if before else None,
            after=fmean(after) if after else None,
            evidence=gain,
            simulated=any(one.simulated for one in pairs),
            chance=_MOSTLY if _is_promising(pairs) else 0.5,
        )

    def _weigh(
        self, candidate: Candidate, pairs: Sequence[Pair], live: int, gain: float, harm: float
    ) -> tuple[Outcome, str]:
        if harm >= self.harm:
            return "reject", f"it does harm (e-value {harm:.3g})"
        if gain >= self.proof:
            return "accept", f"it helps (e-value {gain:.3g})"
        leads = [one.after - one.before for one in pairs]
        if sum(leads) <= -_BROKEN:
            return "reject", "it broke more than it fixed"
        if candidate.claim == "harmless" and live >= _FEWEST and harm <= _HARMLESS:
            return "accept", "it does no harm"
        unmoved = sum(one.after == one.before < 1 for one in pairs)
        if candidate.claim == "helps" and unmoved >= _UNMOVED and max(leads) <= 0:
            return "reject", "it left the failures as they were"
        hopeless = candidate.claim == "helps" and 3 * live >= self.limit and gain < _HOPELESS
        return ("reject", "it showed no gain") if hopeless or live >= self.limit else ("continue", "it is on trial")


def _is_promising(pairs: Sequence[Pair]) -> bool:
    """It fixed a past task and broke none, or fixed two more than it broke. Withholding it then has a cost."""
    leads = [one.after - one.before for one in pairs if not one.simulated]
    return sum(leads) >= (2 if any(lead < 0 for lead in leads) else 1)


def figures(seen: Sequence[Pair | Draw]) -> str:
    """Say in words what the scores were."""
    parts = []
    if pairs := [one for one in seen if isinstance(one, Pair)]:
        before, after = sum(one.before for one in pairs), sum(one.after for one in pairs)
        made_up = ", some of them simulated" * any(one.simulated for one in pairs)
        tasks = f"{(count := len({one.episode for one in pairs}))} past task{'s' * (count > 1)}"
        tries = f"{len(pairs)} " * (len(pairs) > count)
        parts.append(
            f"{tries}{pairs[0].how} of {tasks} scored {before:.3g} without it and {after:.3g} with it{made_up}"
        )
    if draws := [one for one in seen if isinstance(one, Draw)]:
        on, off = ([one.score for one in draws if one.shown == arm] for arm in (True, False))
        parts.append(f"live tasks scored {sum(on):.4g} of {len(on)} with it and {sum(off):.4g} of {len(off)} without")
    return ", and ".join(parts)
