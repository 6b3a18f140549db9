"""`coevo practice`."""

import asyncio
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from coevo_plugins.cli.shared import (
    APP,
    Agent,
    BaseUrl,
    Encoding,
    Json,
    Models,
    Named,
    Part,
    load_app,
    named_columns,
    tell,
)
from coevo_plugins.cli.terminal import warn
from coevo_plugins.engine.evolution import Evolution, start_learning
from coevo_plugins.files.columns import COLUMNS
from coevo_plugins.files.rows import Reading
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.status import Practiced
from coevo_plugins.records.task import Task
from coevo_plugins.streams.agents import choose_agents, writer
from coevo_plugins.streams.reader import read_stream

_VARIED = 0.8  # at a temperature of 0, a task's five answers would be identical
_ROLES = {"reflection": 0, "proposer": _VARIED, "challenger": _VARIED}


def practice(
    seeds: Annotated[
        Path | None, Argument(help="A file of tasks, whose labels are ignored. By default, past ones.")
    ] = None,
    app: Annotated[str | None, APP] = None,
    store: Annotated[str | None, Option(envvar="COEVO_STORE", help="Where what is learned is kept.")] = None,
    model: Models = None,
    base_url: BaseUrl = None,
    agent: Agent = None,
    policy: Annotated[
        str | None, Option(help="mae (the default), curriculum, challenger, or a TOML file (needed for world).")
    ] = None,
    rounds: Annotated[int, Option(min=1, help="How many rounds. Each generates one task.")] = 10,
    calls: Annotated[int | None, Option(min=1, help="Model calls that it may spend, outside the budget.")] = None,
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    max_tokens: Annotated[int | None, Option(min=1, help="The most tokens in an answer.")] = None,
    repeatable: Annotated[bool, Option("--repeatable", help="--agent is safe to run on generated tasks.")] = False,
    column: Named = None,
    encoding: Encoding = None,
    part: Part = None,
    to_json: Json = False,
) -> None:
    """Have the agents practise on tasks that the policy generates. It needs no labels."""
    items = read_stream(seeds, Reading(named_columns(column, COLUMNS), encoding, part)) if seeds else []
    tasks = [Task(text=item.text, type=item.type, instructions=item.instructions) for item in items]
    with redirect_stdout(sys.stderr):
        if app and (model or base_url or agent or policy or repeatable or max_tokens or seed):
            raise SetupError("--app brings its own agents, models, policy and store. Leave those options out.")
        if app:
            evolution = load_app(app)
        elif store is None:
            raise SetupError("Name your application with --app, or else give --store with --model or --agent.")
        else:
            agents, _ = choose_agents(agent, model or [], base_url, max_tokens, short=False, temperature=_VARIED)
            roles = {role: writer(model[0], base_url, temp) for role, temp in _ROLES.items()} if model else None
            evolution = Evolution(
                agents, store=store, policy=policy or "mae", model=roles, seed=seed, repeatable=repeatable or None
            )
        try:
            done = asyncio.run(_practice(evolution, tasks, rounds, calls))
        except KeyboardInterrupt:
            warn("Stopped. The rounds that were finished are saved.")
            raise typer.Exit(130) from None
    stopped = f" It stopped early: {done.stopped}." * bool(done.stopped)
    tell(to_json, done, f"{done.rounds} rounds, {done.tasks} tasks kept, {done.usage.calls} model calls.{stopped}")
    if not done.rounds:
        raise typer.Exit(1)


async def _practice(evolution: Evolution, seeds: list[Task], rounds: int, calls: int | None) -> Practiced:
    async with evolution:
        start_learning(evolution)
        return await evolution.practice(seeds, rounds=rounds, calls=calls)
