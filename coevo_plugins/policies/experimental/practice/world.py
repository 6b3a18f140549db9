"""The `world` policy: practises on tasks from your own generator, and adjusts their difficulty to the agents."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import Field, ImportString, field_validator

from coevo_plugins import Change, Context, Episode, Plugin, RecordPractice, SetupError, Task, as_json, as_text, hookimpl
from coevo_plugins.policies.experimental.practice.roles import solver_reward


class World(Plugin):
    """Keeps generated tasks at the limit of the agents' ability.

    A success makes one difficulty parameter harder and a failure makes one easier (a weighted staircase), so the mean
    score settles at `target`.
    """

    name = "world"
    generator: ImportString[Callable[..., Any]] | None = None
    """A function `(rng, **knobs) -> (text or named inputs, right answer)`, or its import path as "module:attr"."""
    knobs: dict[str, tuple[int, int] | tuple[float, float]] = Field(default_factory=dict)
    """The generator's difficulty parameters, each as (easiest, hardest). Two integers give integer values."""
    target: float = Field(default=0.5, gt=0, lt=1)
    """The mean score to aim for."""
    step: float = Field(default=0.1, gt=0, le=1)
    """How far a parameter moves after a task, as a share of its range."""
    type: str | None = None
    instructions: str | None = None

    @field_validator("knobs")
    @classmethod
    def _named(cls, knobs: dict[str, Any]) -> dict[str, Any]:
        if bad := [name for name in knobs if not name.isidentifier()]:
            raise ValueError(f"{bad[0]!r} can't be the name of an argument. Name each knob with a Python identifier")
        return knobs

    @hookimpl
    def coevo_check_policy(self) -> None:
        if self.generator is None:
            raise SetupError("The plugin 'world' needs its setting generator. Set it to a function that makes tasks.")

    @hookimpl
    async def coevo_practice(self, ctx: Context) -> list[Change]:
        assert self.generator is not None
        knobs = {name: self._value(ctx, name) for name in self.knobs}
        made = await ctx.call(partial(self.generator, ctx.rng, **knobs))
        if (
            not isinstance(made, tuple | list)
            or len(made) != 2
            or not isinstance(made[0], str | dict)
            or made[1] is None
        ):
            raise TypeError(f"the generator must return (text, right answer), and gave {made!r:.60}")
        data = as_json(made[0]) if isinstance(made[0], dict) else None
        task = Task(text=as_text(data or made[0]), data=data, type=self.type, instructions=self.instructions)
        run = await ctx.run(ctx.rng.choice(ctx.leads), task)
        ctx.record(**knobs)
        return [RecordPractice(task=task, run=run, expected=as_json(made[1]), reason=f"the knobs were {knobs}")]

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> list[Change]:
        if self.name not in episode.data or episode.score is None:
            return []
        turn = 2 * self.step * (episode.score - self.target)
        if free := [name for name in self.knobs if ctx.state.get(name, 0.0) != (turn > 0)] or list(self.knobs):
            name = ctx.rng.choice(free)
            ctx.state.set(name, min(1.0, max(0.0, ctx.state.get(name, 0.0) + turn)))
        return [solver_reward(ctx, episode.task, episode.runs[0], episode.score, "by the generator's answer")]

    def _value(self, ctx: Context, name: str) -> float:
        easiest, hardest = self.knobs[name]
        # Add jitter, or only multiples of the step would ever be tried.
        place: float = min(1.0, max(0.0, ctx.state.get(name, 0.0) + ctx.rng.uniform(-self.step, self.step) / 2))
        value = easiest + place * (hardest - easiest)
        return round(value) if isinstance(easiest, int) and isinstance(hardest, int) else value
