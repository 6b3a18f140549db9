"""The situations by name, with their targets, and running one over many seeds."""

import asyncio
import inspect
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.simulated import customers, gains, graphs, judges, lessons, mechanisms, practice, rehearsal, selection
from benchmarks.simulated.world import Facts


class Situation(NamedTuple):
    engine: Callable[[int], Any]
    bare: Callable[[int], Facts] | None
    at_least: Facts
    under: Facts = {}  # noqa: RUF012


def _trials(name: str, effect: float, at_least: Facts, under: Facts) -> dict[str, Situation]:
    return {
        f"{name}-{base:.0%}": Situation(
            partial(lessons.trial, base=base, effect=effect),
            partial(lessons.bare_trial, base=base, effect=effect),
            at_least,
            under,
        )
        for base in (0.3, 0.5, 0.8)
    }


def _helps(play: Callable[..., Any], by: float = 0.1, **world: Any) -> Situation:
    return Situation(partial(play, **world), None, {"gain": by})


def _harmless(play: Callable[..., Any], **world: Any) -> Situation:
    return Situation(partial(play, **world), None, {"gain": -0.05})


def _despite_liars(by: customers.Teacher) -> Situation:
    kept: Facts = {"share of the gain": 0.9, "prompts with the operator's rule": 1}
    never = dict.fromkeys(("prompts with a liar's words", "served prompts with the liars' rule"), 1e-9)
    return Situation(partial(customers.liars, by=by), None, kept, never)


SITUATIONS = {
    "selector-world": Situation(selection.selector_world, None, {"score": 0.85}),
    "identical-agents": Situation(selection.identical, selection.bare_identical, {"no claim": 0.95}),
    "best-agent-falls": Situation(selection.drift, selection.bare_drift, {"moved": 0.9}),
    **_trials("harmful-change", -0.2, {"rejected": 0.99}, {}),
    **_trials("helpful-change", 0.2, {"accepted": 0.8}, {}),
    **_trials("useless-change", 0.0, {}, {"accepted": 0.0501}),
    "one-knows-a-rule": Situation(lessons.teaching, None, {"lead over example retrieval": 0.2}),
    "rule-reversed": Situation(lessons.reversal, None, {"old insights no longer shown": 0.9, "score at the end": 0.9}),
    "wrong-feedback": Situation(gains.wrong_feedback, None, {"share kept": 0.8}),
    "interval": Situation(gains.interval, gains.bare_interval, {"covers": 0.9}),
    "rehearsed-interval": Situation(rehearsal.interval, None, {"covers": 0.9}, {"extra tool runs": 1e-9}),
    "tacomas-loops": Situation(graphs.loops, None, {"lead of both over the best other": 0.1}),
    "skewed-thumbs": Situation(selection.thumbs, None, {"beats frozen": 0.9, "says that it can't correct": 1}),
    "scopes-staff": Situation(partial(customers.scopes, by="staff"), None, {"share of the gain": 0.9}),
    "scopes-customers": Situation(partial(customers.scopes, by="customer"), None, {"share of the gain": 0.7}),
    "liars-staff": _despite_liars("staff"),
    "liars-customers": _despite_liars("customer"),
    "judge": _helps(judges.judge, accuracy=0.95, rated=0),
    "judge-all-rated": _harmless(judges.judge, accuracy=0.5, rated=1),
    "judge-that-guesses": Situation(partial(judges.judge, accuracy=0.5, rated=0.1), None, {}),
    "rqgm": _helps(judges.red_queen, gullible=True),
    "rqgm-sound-judge": _harmless(judges.red_queen, gullible=False),
    "mae": _helps(practice.mae, pupil="guesses"),
    "mae-nothing-to-learn": _harmless(practice.mae, pupil="knows"),
    "curriculum": _helps(practice.curriculum, 0.01, pupil=["knows"] * 3 + ["hopeless"] * 2 + ["guesses"]),
    "curriculum-nothing-to-learn": _harmless(practice.curriculum, pupil=["knows", "knows", "hopeless"]),
    "curriculum-all-alike": _harmless(practice.curriculum, pupil=["guesses"] * 3),
    "challenger": _helps(practice.challenger, last="misled"),
    "challenger-no-weakness": _harmless(practice.challenger, last="knows"),
    "world": _helps(practice.world, 0.05, beyond="misled"),
    "world-nothing-to-learn": _harmless(practice.world, beyond="hopeless"),
    "solvita": _helps(mechanisms.solvita),
    "solvita-nearest-is-best": _harmless(mechanisms.solvita_where_nearest_is_best),
    "meta": _helps(mechanisms.meta, more=0.3),
    "meta-change-harms": _harmless(mechanisms.meta, more=-0.3),
    "meta-after-a-shift": Situation(mechanisms.meta_after_a_shift, None, {"at the end": 0.4}),
}


def run(play: Callable[[int], Any], seeds: int, journal: Path | None = None) -> Facts:
    """The mean of each fact. Seeds that are in the journal are not run again."""
    done = [json.loads(line) for line in journal.read_text().splitlines()] if journal and journal.exists() else []
    for seed in range(len(done), seeds):
        facts = play(seed)
        done.append(asyncio.run(facts) if inspect.iscoroutine(facts) else facts)
        if journal:
            journal.parent.mkdir(parents=True, exist_ok=True)
            with journal.open("a") as file:
                file.write(json.dumps(done[-1]) + "\n")
    return {name: fmean(facts[name] for facts in done[:seeds]) for name in done[0]}


def missed(situation: Situation, facts: Facts) -> list[str]:
    low = [name for name, target in situation.at_least.items() if facts[name] < target]
    return low + [name for name, target in situation.under.items() if facts[name] >= target]
