"""The `meta` policy, which tunes the policy's own settings.

When scores level off or the tasks shift, it proposes one change as a candidate, which the engine tests on live tasks.
Taking a change back is a candidate like any other.
"""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pydantic import Field, JsonValue, field_validator

from coevo_plugins import CONTROL, Candidate, Context, Draw, Episode, Pair, Plugin, Policy, SetState, Verdict, hookimpl
from coevo_plugins.gates import SequentialGate, fall

_FALL = 8.0
_PERFECT = 0.95
_RISE = 0.05  # from one window to the next, below which scores have levelled off
_SHIFTED = 0.6  # the share of the tasks that have moved to other types
_LONGEST = 600  # live tasks in a trial, whoever rated them
_REST = 10  # windows, after which a kept change is tested again even if nothing seems to have changed

# The state holds only numbers, so that all scopes can share it. Changes and task types go by their checksums.
_KEPT = "memory"  # the changes in force
_RATED = "rated"  # staff's latest ratings, as (episode number, task type, score)
_TRIED = "tried"  # the steps between two sets of changes that have had a trial, since the last shift
_SINCE = "since"  # the number of the episode at which the last trial ended


@dataclass(frozen=True)
class _OnStaffRatings:
    """The default gate, on the tasks that staff rated. All scopes share the policy, so no customer may tune it."""

    gate: SequentialGate
    rated: set[int]
    share: float

    def decide(self, candidate: Candidate, seen: Sequence[Pair | Draw]) -> Verdict:
        verdict = self.gate.decide(candidate, [one for one in seen if one.episode in self.rated])
        if verdict.outcome == "continue" and len(seen) >= _LONGEST:
            return Verdict(outcome="reject", reason="staff rated too few of its tasks")
        return verdict.model_copy(update={"chance": self.share})


class Meta(Plugin):
    """A/B tests changes to other plugins' settings. It is experimental.

    Taking a kept change back is tried first when scores fall or the tasks shift, and otherwise after ten windows with
    nothing else to try. Only a conversation's first turn counts.
    """

    name = "meta"
    choices: dict[str, list[JsonValue]] = Field(default={"retrieval.examples": [1, 3, 6]})
    """The changes that may be tried. A key "plugin.setting" lists that setting's values. A key "plugin" lists whether
    the plugin may be on (true) and off (false).
    """
    share: float = Field(default=0.3, gt=0, lt=1)
    """The share of tasks that get the change being tested."""
    window: int = Field(default=30, ge=5)
    """Scores have levelled off if the mean of this many real scores is hardly above that of the window before."""
    limit: int = Field(default=300, ge=10, le=_LONGEST)
    """A change that is still unproven after this many rated tasks is dropped."""

    @field_validator("choices")
    @classmethod
    def _well_formed(cls, choices: dict[str, list[JsonValue]]) -> dict[str, list[JsonValue]]:
        for option, values in choices.items():
            if option.partition(".")[0] == cls.name:
                raise ValueError("meta can't change itself. Remove it from choices")
            if "." not in option and not all(isinstance(value, bool) for value in values):
                raise ValueError(
                    f"{option!r} names a plugin, so it takes true and false. For a setting, write plugin.setting"
                )
        return choices

    @hookimpl
    def coevo_check_policy(self, policy: Policy) -> Iterator[Policy]:
        for option, value in self._changes().values():
            name, _, setting = option.partition(".")
            adding = (name,) if name in self.choices and name not in _plugins(policy) else ()
            yield Policy(plugins=adding, settings={name: {setting: value} if setting else {}})

    @hookimpl
    def coevo_amend_policy(self, ctx: Context) -> Policy | None:
        allowed = self._changes()  # a change that `choices` no longer lists is dropped at once
        chosen = dict(allowed[code] for code in ctx.state.get(_KEPT, []) if code in allowed)
        return _amendment(ctx.policy, chosen) if chosen and ctx.variant != CONTROL else None

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        # A judge's scores would tune the policy to please the judge. A follow-up has its first turn's settings.
        real = episode.rated and not episode.from_customer and episode.score is not None
        if real and episode.variant != CONTROL and not episode.task.earlier:
            rows = [row for row in ctx.state.get(_RATED, []) if row[0] != episode.number]
            rows.append([episode.number, _code(episode.task.type), episode.score])
            ctx.state.set(_RATED, sorted(rows)[-max(self.limit, 2 * self.window) :], shared=True)

    @hookimpl
    def coevo_choose_gate(self, ctx: Context, candidate: Candidate) -> _OnStaffRatings | None:
        if candidate.plugin != self.name:
            return None
        rated = {number for number, _, _ in ctx.state.get(_RATED, [])}
        return _OnStaffRatings(SequentialGate(limit=self.limit), rated, self.share)

    @hookimpl
    def coevo_evolve_population(self, ctx: Context) -> list[Candidate]:
        """This hook has no scope, so its candidates are for every scope."""
        rated = ctx.state.get(_RATED, [])
        if rated and any(one.verdict.outcome == "continue" for one in ctx.trials(limit=1)):
            ctx.state.set(_SINCE, rated[-1][0])  # the scores during a trial say nothing of the usual settings
        rows = [row for row in rated if row[0] > ctx.state.get(_SINCE, 0)]
        if len(rows) < 2 * self.window:
            return []
        numbers, types, scores = zip(*rows[-2 * self.window :], strict=True)
        early, late = fmean(scores[: self.window]), fmean(scores[self.window :])
        moved = (Counter(types[self.window :]) - Counter(types[: self.window])).total() / self.window
        if shifted := moved > _SHIFTED or fall(scores, _FALL) > 0:
            ctx.state.set(_TRIED, None)
        if late >= _PERFECT or (late - early >= _RISE and not shifted):
            return []
        why = "the tasks or the scores have shifted" if shifted else f"the score has levelled off at {late:.2f}"
        return self._propose(ctx, why, rested=numbers[-1] - ctx.state.get(_SINCE, 0) >= _REST * self.window)

    def _propose(self, ctx: Context, why: str, *, rested: bool) -> list[Candidate]:
        """One step from the settings in force that hasn't been tried. Steps back come first."""
        changes, tried = self._changes(), ctx.state.get(_TRIED, [])
        kept = [code for code in ctx.state.get(_KEPT, []) if code in changes]
        back, forward = [], []
        for code, (option, value) in changes.items():
            others, said = [one for one in kept if changes[one][0] != option], f"{option} = {json.dumps(value)}"
            if code in kept:
                back.append((others, f"taking back {said}"))
            elif value != _as_set(ctx, option):
                forward.append(([*others, code], said))
        untried = ([step for step in steps if _code(sorted([kept, step[0]])) not in tried] for steps in (back, forward))
        if not (steps := next(filter(None, untried), back if rested else [])):
            return []
        new, said = ctx.rng.choice(steps)
        ctx.state.set(_TRIED, [*{*tried, _code(sorted([kept, new]))}])  # one trial settles a step in both directions
        change = SetState(key=_KEPT, value=[*new], reason=f"{said} has proved better")
        return [Candidate(changes=(change,), reason=f"{why}, so {said} is tried")]

    def _changes(self) -> dict[int, tuple[str, JsonValue]]:
        return {_code([option, value]): (option, value) for option, values in self.choices.items() for value in values}


def _code(value: Any) -> int:
    return zlib.crc32(json.dumps(value).encode()) + 1


def _plugins(policy: Policy) -> dict[str, Any]:
    return {getattr(one, "name", None) or getattr(one, "__name__", type(one).__name__): one for one in policy.plugins}


def _amendment(policy: Policy, chosen: dict[str, JsonValue]) -> Policy:
    own = _plugins(policy)
    switched = {name: on for name, on in chosen.items() if "." not in name and on != (name in own)}
    settings: dict[str, dict[str, Any]] = {}
    for option, value in chosen.items():
        name, _, setting = option.partition(".")
        if setting and switched.get(name, name in own):
            settings.setdefault(name, {})[setting] = value
    added, dropped = (tuple(name for name, on in switched.items() if on is wanted) for wanted in (True, False))
    return Policy(plugins=added, without=dropped, settings=settings)


def _as_set(ctx: Context, option: str) -> Any:
    (name, _, setting), own = option.partition("."), _plugins(ctx.policy)
    return getattr(own.get(name), setting, None) if setting else name in own
