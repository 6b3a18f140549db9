"""The `meta` policy, which tunes the policy's own settings. It has been shown to help only in simulation.

When scores level off or the tasks shift, it A/B tests one change on part of the traffic, and keeps it if it helps.
"""

import json
import zlib
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from pydantic import BaseModel, Field, JsonValue, field_validator

from coevo_plugins import CONTROL, Context, Episode, Plugin, Policy, hookimpl
from coevo_plugins.gates import evidence_of, fall

_FALL = 8.0
_HOPELESS = 0.25
_PERFECT = 0.95


class _Memory(BaseModel):
    """The plugin's state. It is stored as a list of numbers, so that all scopes can share it. Ids are checksums."""

    kept: list[int] = Field(default_factory=list)
    tried: list[int] = Field(default_factory=list)
    trying: int | None = None
    rows: list[tuple[int, float, bool, float]] = Field(default_factory=list)
    """The A/B test of the change being tried, or else of the last one kept: (episode number, chance of being applied,
    whether it was applied, score).
    """
    recent: list[tuple[int, int, float]] = Field(default_factory=list)
    """The latest real scores: (episode number, checksum of its task type, score)."""

    @property
    def tested(self) -> int | None:
        """The change that `rows` are about."""
        return self.trying or next(reversed(self.kept), None)


class Meta(Plugin):
    """A/B tests changes to other plugins' settings. It has been shown to help only in simulation."""

    name = "meta"
    choices: dict[str, list[JsonValue]] = Field(default={"retrieval.examples": [1, 3, 6]})
    """The changes that may be tried. A key "plugin.setting" lists that setting's values. A key "plugin" lists whether
    the plugin may be on (true) and off (false).
    """
    share: float = Field(default=0.3, gt=0, lt=1)
    """The share of tasks that get the change being tested."""
    holdout: float = Field(default=0.1, gt=0, lt=1)
    """The share of tasks that run without the last change that was kept, to detect if it starts to do harm."""
    window: int = Field(default=30, ge=5)
    """Scores have levelled off if the mean of this many real scores is less than `rise` above the window before."""
    rise: float = 0.05
    proof: float = Field(default=20, gt=1)
    """The e-value (strength of evidence) for a gain at which a change is kept."""
    harm: float = Field(default=10, gt=1)
    """The e-value for harm at which a change is dropped or rolled back."""
    limit: int = Field(default=300, ge=10, le=2000)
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
        if ctx.variant == CONTROL:
            return None
        memory = self._memory(ctx)
        codes = memory.kept
        if tested := memory.tested:
            chance = self.share if memory.trying else 1 - self.holdout
            ctx.record(change=tested, chance=chance, on=(on := ctx.rng.random() < chance))
            codes = (codes if memory.trying else codes[:-1]) + [tested] * on
        return _amendment(ctx.policy, dict(map(self._changes().__getitem__, codes))) if codes else None

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        # Use only real feedback, or it would tune the policy to please the judge. No customer may tune everyone's.
        if not episode.rated or episode.from_customer or episode.score is None or episode.variant == CONTROL:
            return
        memory = self._memory(ctx)
        record: dict[str, Any] = next(iter(episode.data.get(self.name, [])), {})
        if record and record["change"] == memory.tested:
            row = (episode.number, record["chance"], record["on"], episode.score)
            memory.rows = sorted([*(old for old in memory.rows if old[0] != episode.number), row])[-self.limit :]
            self._weigh(ctx, memory)
        if not memory.trying:
            latest = (episode.number, _code(episode.task.type), episode.score)
            memory.recent = [*(old for old in memory.recent if old[0] != episode.number), latest][-2 * self.window :]
            self._consider(ctx, memory)
        ctx.state.set("memory", list(memory.model_dump(mode="json").values()), shared=True)

    def _weigh(self, ctx: Context, memory: _Memory) -> None:
        """Keep, drop or roll back the change under test, if there is enough evidence."""
        rows, harm = memory.rows, evidence_of(memory.rows, helping=False)
        proof = evidence_of(rows, helping=True)
        on, off = ([score for _, _, shown, score in rows if shown == side] for side in (True, False))
        figures = f"{sum(on):.4g} of {len(on)} with it, {sum(off):.4g} of {len(off)} without"
        if not memory.trying:
            if harm < self.harm:
                return
            memory.tried.append(code := memory.kept.pop())
            outcome = "is rolled back, since it now does harm"
        elif proof >= self.proof:
            memory.kept.append(code := memory.trying)
            memory.tried, outcome = [], f"is kept (e-value {proof:.3g})"
        elif harm >= self.harm or len(rows) >= self.limit or (len(rows) >= 2 * self.window and proof < _HOPELESS):
            memory.tried.append(code := memory.trying)
            outcome = "is dropped, since it does harm" if harm >= self.harm else "is dropped, since it showed no gain"
        else:
            return
        ctx.note(f"{self._describe(code)} {outcome}: {figures}")
        if code in memory.kept or not memory.trying:
            memory.recent = []  # the settings have changed, so earlier scores can't show a plateau
        memory.trying, memory.rows = None, []

    def _consider(self, ctx: Context, memory: _Memory) -> None:
        """Start testing a change if the scores have levelled off or the tasks have shifted."""
        if len(memory.recent) < 2 * self.window:
            return
        scores, types = [score for _, _, score in memory.recent], [type for _, type, _ in memory.recent]
        moved = (Counter(types[self.window :]) - Counter(types[: self.window])).total() / self.window
        if shifted := moved > 0.6 or fall(scores, _FALL) > 0:
            memory.tried, memory.recent, memory.rows = [], memory.recent[-1:], []
        late, early = fmean(scores[self.window :]), fmean(scores[: self.window])
        changes = self._changes()
        now = dict(changes[code] for code in memory.kept)
        options = [
            code
            for code, (option, value) in changes.items()
            if code not in memory.tried and value != now.get(option, _as_set(ctx, option))
        ]
        if options and late < _PERFECT and (shifted or late - early < self.rise):
            # After a shift, first retest the settings that were tuned for the old tasks.
            suspects = [code for code in options if shifted and changes[code][0] in now]
            memory.trying, memory.rows = ctx.rng.choice(suspects or options), []
            why = "the tasks or the scores have shifted" if shifted else f"the score has levelled off at {late:.2f}"
            ctx.note(f"{why}, so {self._describe(memory.trying)} is tried on {self.share:.0%} of tasks")

    def _memory(self, ctx: Context) -> _Memory:
        """Load the state. A change that `choices` no longer allows is dropped at once."""
        stored = ctx.state.get("memory", {})  # a dict in older stores
        fields = stored if isinstance(stored, dict) else dict(zip(_Memory.model_fields, stored, strict=False))
        memory, allowed = _Memory.model_validate(fields), self._changes()
        if any(code not in allowed for code in (*memory.kept, *filter(None, [memory.trying]))):
            return _Memory(kept=[code for code in memory.kept if code in allowed])
        return memory

    def _changes(self) -> dict[int, tuple[str, JsonValue]]:
        return {_code([option, value]): (option, value) for option, values in self.choices.items() for value in values}

    def _describe(self, code: int) -> str:
        option, value = self._changes()[code]
        return f"{option} = {json.dumps(value)}"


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
