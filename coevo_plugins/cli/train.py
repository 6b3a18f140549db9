"""`coevo train`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer
from typer import Option

from coevo_plugins.cli.shared import Json, Store, must_exist, tell
from coevo_plugins.cli.terminal import counter, warn
from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.streams.agents import import_object


def train(
    store: Store,
    model: Annotated[str, Option(metavar="local:NAME", help="The model to start from, on the hub or in a folder.")],
    output: Annotated[Path, Option("--output", "-o", help="A new folder for the result.")],
    steps: Annotated[int, Option(min=1, help="Updates, each on four examples or four rounds of practice.")] = 100,
    policy: Annotated[
        str | None, Option(help="mae, or a TOML file: learn from practice, and not by imitation.")
    ] = None,
    agent: Annotated[str | None, Option(help="Only this agent's examples.")] = None,
    scope: Annotated[str | None, Option(help="Also this scope's examples. By default, no scope's.")] = None,
    verifier: Annotated[
        str | None,
        Option(metavar="MODULE:ATTR", help="Your check of an answer, for the test and in the judge's place."),
    ] = None,
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    to_json: Json = False,
) -> None:
    """Train a small local model on the store's good work, and test it. After Ctrl-C, the same command resumes."""
    must_exist(store)
    check = import_object(verifier, "--verifier") if verifier else None
    try:
        with (
            Evolution(store=store, policy="none", verifier=check, seed=seed, learning="off") as evolution,
            redirect_stdout(sys.stderr),
            counter("Training, and then testing") as show,
        ):
            done = evolution.train(model, output, steps=steps, policy=policy, agent=agent, scope=scope, progress=show)
    except KeyboardInterrupt:
        warn("Stopped. The same command resumes from the last checkpoint.")
        raise typer.Exit(130) from None
    lines = [
        f"The {role}'s reward: {fmean(own[:half]):.2f} at first, and {fmean(own[-half:]):.2f} of late."
        if len(own) > 1
        else f"The {role}'s reward: {own[0]:.2f}, in the one step that it had."
        for role, own in done.rewards.items()
        if (half := max(1, len(own) // 2))
    ]
    lines.append(f"On {done.held_out} held-out tasks it scores {done.after:.2f}, and did {done.before:.2f} untrained.")
    lines.append(f"Use it as {done.model}." if done.recommended else f"It is saved in {output}, but not recommended.")
    lines.append(f"The verdict: {done.verdict}. training.json lists the {len(done.episodes)} episodes that went in.")
    tell(to_json, done, "\n".join(lines))
