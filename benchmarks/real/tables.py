"""Results as Markdown tables and as a plot."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.real.work import Outcome
from coevo_plugins.engine.oversight.gain import paired
from coevo_plugins.records.gain import Gain

_WINDOW = 40
_HEAD = (
    "arm",
    "tasks",
    "score",
    "whole run",
    "{first} leads by (95% interval)",
    "calls a task, serving + learning",
    "tokens a task, serving + learning",
)


def markdown(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def table(arms: Mapping[str, Outcome]) -> str:
    """The score is that of the second half of the tasks that an arm ran. The first arm is compared on those tasks."""
    first, leader = next(iter(arms.items()))
    rows = []
    for name, arm in arms.items():
        asked, tasks, leading = len(arm.scores), arm.skipped + len(arm.scores), leader.by_task
        second_half = {at: score for at, score in arm.by_task.items() if at >= tasks // 2}
        late = [(leading[at], score) for at, score in second_half.items() if at in leading]
        lead = ""
        if late and name != first:
            lead = "{:+.2f} ({:+.2f} to {:+.2f})".format(*paired([(ours - theirs, 1) for ours, theirs in late]))
        scores = f"{fmean(second_half.values()):.3f}", "" if arm.skipped else f"{fmean(arm.scores):.3f}"
        calls = f"{arm.serving.calls / asked:.2f} + {arm.learning.calls / tasks:.2f}"
        tokens = f"{arm.serving.tokens / asked:.0f} + {arm.learning.tokens / tasks:.0f}"
        rows.append((name, str(tasks), *scores, lead, calls, tokens))
    notes = [f"\n\n{name}: {note}" for name, arm in arms.items() for note in _notes(arm.remarks)]
    return markdown([column.format(first=first) for column in _HEAD], rows) + "".join(notes)


def _notes(remarks: Mapping[str, object]) -> Iterator[str]:
    if remarks.get("tool_calls") or remarks.get("tool_runs"):
        yield (
            "{tool_runs} real tool runs, for {tool_calls} calls made while serving, "
            "of which the agent refused {tool_calls_refused} as malformed or unknown."
        ).format(**remarks)
    if isinstance(rules := remarks.get("rules"), list) and rules:
        yield "its rulebook at the end:\n" + "".join(f"\n- {rule}" for rule in rules)
    if gain := remarks.get("rehearsed_gain"):
        yield f"rehearsed gain: {Gain.model_validate(gain)}"


def plot(tables: Mapping[str, Mapping[str, Outcome]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6 * len(tables), 4.6), layout="constrained")
    for axes, (title, arms) in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True):
        curves = {name: arm for name, arm in arms.items() if len(arm.scores) >= 2 * _WINDOW}
        for at, (name, arm) in enumerate(curves.items()):
            means = np.convolve(arm.scores, np.ones(_WINDOW) / _WINDOW, "valid")
            style = {"color": "black", "linewidth": 2.2, "zorder": 3} if at == 0 else {"linewidth": 1.1}
            axes.plot(np.arange(len(means)) + arm.skipped + _WINDOW, means, label=name, **style)
        axes.set(title=title, xlabel="task", ylabel=f"score over the last {_WINDOW} tasks", ylim=(-0.02, 1))
        if curves:
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)
