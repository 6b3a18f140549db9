"""Results as Markdown tables and as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.real.work import Outcome
from coevo_plugins.engine.oversight.gain import paired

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
        tasks = len(arm.scores)
        late = list(zip(leader.scores, arm.scores, strict=False))[tasks // 2 :]
        lead = ""
        if late and name != first:
            lead = "{:+.2f} ({:+.2f} to {:+.2f})".format(*paired([(ours - theirs, 1) for ours, theirs in late]))
        scores = f"{fmean(arm.scores[tasks // 2 :]):.3f}", f"{fmean(arm.scores):.3f}"
        calls = f"{arm.serving.calls / tasks:.2f} + {arm.learning.calls / tasks:.2f}"
        tokens = f"{arm.serving.tokens / tasks:.0f} + {arm.learning.tokens / tasks:.0f}"
        rows.append((name, str(tasks), *scores, lead, calls, tokens))
    return markdown([column.format(first=first) for column in _HEAD], rows)


def plot(tables: Mapping[str, Mapping[str, Outcome]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6 * len(tables), 4.6), layout="constrained")
    for axes, (title, arms) in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True):
        curves = {name: arm.scores for name, arm in arms.items() if len(arm.scores) >= 2 * _WINDOW}
        for at, (name, scores) in enumerate(curves.items()):
            means = np.convolve(scores, np.ones(_WINDOW) / _WINDOW, "valid")
            style = {"color": "black", "linewidth": 2.2, "zorder": 3} if at == 0 else {"linewidth": 1.1}
            axes.plot(range(_WINDOW, len(scores) + 1), means, label=name, **style)
        axes.set(title=title, xlabel="task", ylabel=f"score over the last {_WINDOW} tasks", ylim=(-0.02, 1))
        if curves:
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)
