"""One policy against another, in simulation."""

import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from coevo_plugins import CoevoError, Evolution, Policy, SetupError
from coevo_plugins.testing.embedder import bag_of_words
from coevo_plugins.testing.scripted import ScriptedModel
from coevo_plugins.testing.simulated import SimulatedAgent

Named = str | os.PathLike[str] | Policy


@dataclass(frozen=True)
class Comparison:
    """Scores are means over the second half of each run. The 95% interval is over seeds, which both policies share."""

    score: float
    baseline: float
    low: float
    high: float
    calls: float
    baseline_calls: float
    """Model calls a task, learning included."""

    @property
    def gain(self) -> float:
        return self.score - self.baseline

    def __str__(self) -> str:
        return (
            f"Simulated: {self.score:.2f} against {self.baseline:.2f}, a gain of {self.gain:+.2f} "
            f"({self.low:+.2f} to {self.high:+.2f}), at {self.calls:.2f} calls a task to {self.baseline_calls:.2f}"
        )


def compare(
    policy: Named,
    baseline: Named = "adaptive",
    *,
    agents: Callable[[int], Any] | None = None,
    types: Sequence[str] = ("a", "b"),
    tasks: int = 100,
    seeds: int = 5,
    **options: Any,
) -> Comparison:
    """Run both policies on the same simulated tasks, whose right answer is `SimulatedAgent.RIGHT`.

    Args:
        policy: The policy to test: a name, a `Policy` or the path of a TOML file.
        baseline: The policy to compare it with.
        agents: A function from a seed to new agents. By default, five with a skill from 0.3 to 0.9 on each type.
        types: The task types, which are drawn at random.
        tasks: The number of tasks in each run.
        seeds: The number of runs of each policy.
        **options: Options of `Evolution`, for both. By default, agents are repeatable and the model says nothing.

    Returns:
        The mean `score` and `baseline` over the second half of each run, the `gain` with its 95% interval from `low`
        to `high`, and the model `calls` and `baseline_calls` for each task.

    Raises:
        SetupError: There are fewer than two seeds or two tasks.
        CoevoError: A plugin failed during a run.
    """
    if seeds < 2 or tasks < 2:
        raise SetupError("A comparison needs at least two seeds and two tasks.")
    from scipy import stats

    def pool(seed: int) -> Any:
        rng = random.Random(seed)
        skills = [{type: rng.uniform(0.3, 0.9) for type in types} for _ in range(5)]
        return {f"agent{at}": SimulatedAgent(skill, seed=f"{seed}/{at}") for at, skill in enumerate(skills)}

    ours, theirs = (
        [_run((agents or pool)(seed), types, tasks, {"policy": one, "seed": seed, **options}) for seed in range(seeds)]
        for one in (policy, baseline)
    )
    gains = [a - b for (a, _), (b, _) in zip(ours, theirs, strict=True)]
    reach = float(stats.t.ppf(0.975, seeds - 1)) * stdev(gains) / seeds**0.5
    (score, calls), (base, base_calls) = (map(fmean, zip(*runs, strict=True)) for runs in (ours, theirs))
    return Comparison(score, base, fmean(gains) - reach, fmean(gains) + reach, calls, base_calls)


def _run(agents: Any, types: Sequence[str], tasks: int, options: dict[str, Any]) -> tuple[float, float]:
    usual: dict[str, Any] = {
        "learning": "manual",
        "embedder": bag_of_words,
        "repeatable": True,
        "model": ScriptedModel(),
    }
    rng, scores = random.Random(f"tasks/{options['seed']}"), []
    with Evolution(agents, store=":memory:", **(usual | options)) as evolution:
        for number in range(tasks):
            type = rng.choice(types)
            episode = evolution.solve_sync(f"{type} task {number}", type=type)
            scores.append(episode.answer == SimulatedAgent.RIGHT)
            evolution.feedback_sync(episode, expected=SimulatedAgent.RIGHT)
            evolution.settle_sync()
        if failures := evolution.events("failure"):
            raise CoevoError(f"The comparison would mislead. {failures[0].reason}")
        return fmean(scores[tasks // 2 :]), sum(usage.calls for usage in evolution.usage().values()) / tasks
