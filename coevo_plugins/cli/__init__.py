"""The `coevo` command."""

import io
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import typer

from coevo_plugins.cli import insights, see, steer
from coevo_plugins.cli.check import check
from coevo_plugins.cli.demo import demo
from coevo_plugins.cli.plugins import plugins
from coevo_plugins.cli.practice import practice
from coevo_plugins.cli.promote import promote
from coevo_plugins.cli.prompts import prompts
from coevo_plugins.cli.rules import rules
from coevo_plugins.cli.run import run
from coevo_plugins.cli.teach import teach
from coevo_plugins.cli.terminal import warn
from coevo_plugins.cli.train import train
from coevo_plugins.cli.ui import ui
from coevo_plugins.cli.worker import worker
from coevo_plugins.engine.plugins.policy_loading import from_installed
from coevo_plugins.records.decoding import FileWarning
from coevo_plugins.records.errors import CoevoError


def build() -> typer.Typer:
    app = typer.Typer(
        help="Make agents get better while in use.",
        no_args_is_help=True,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,
    )
    panels: dict[str, tuple[Callable[..., None], ...]] = {
        "Every day": (ui, see.episodes, check, promote),
        "Run": (run, demo, practice, train, worker, plugins, prompts),
        "Inspect": (see.status, rules, see.agents, see.log, see.explain, see.report),
        "Control": (steer.feedback, teach, steer.review, steer.freeze),
        "Undo, export and import": (
            steer.undo,
            steer.checkpoint,
            steer.rollback,
            steer.forget,
            steer.export,
            steer.import_,
        ),
    }
    for panel, commands in panels.items():
        for command in commands:
            app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)
    app.add_typer(insights.app, name="insights", rich_help_panel="Inspect")
    for problem in from_installed("coevo_register_commands", app=app)[1]:
        warn(problem)
    return app


def _show(usual: Callable[..., None], message: Warning | str, kind: type[Warning], *place: Any) -> None:
    """What we say of a file has nothing to do with a line of our code."""
    if kind is FileWarning:
        warn(str(message))
    else:
        usual(message, kind, *place)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks some of users' characters
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", FileWarning)
            warnings.showwarning = partial(_show, warnings.showwarning)
            build()()
    except CoevoError as error:
        warn(f"Error: {error}")
        sys.exit(1)
