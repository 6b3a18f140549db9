"""`coevo check`."""

import json
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from coevo_plugins.cli.shared import APP, Encoding, Json, Named, Part, load_app, must_exist, named_columns
from coevo_plugins.cli.terminal import plain, progress, warn
from coevo_plugins.engine import golden
from coevo_plugins.files.rows import Reading
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.check import CheckFailed
from coevo_plugins.records.decoding import FileWarning
from coevo_plugins.records.errors import CoevoError
from coevo_plugins.scorers import text


class Scorer(StrEnum):
    exact = "exact"
    contains = "contains"
    number = "number"
    json = "json"


def check(
    file: Annotated[Path, Argument(help="Golden tasks, each with its expected answer, expected_calls or speaker.")],
    app: Annotated[str, APP],
    min_score: Annotated[float, Option(min=0, max=1, help="The mean score that they must reach.")] = 1.0,
    store: Annotated[
        str | None, Option(help="Check what this store has learned, in place of the application's.")
    ] = None,
    run_tools: Annotated[bool, Option("--run-tools", help="Allow an agent whose tools may have side effects.")] = False,
    scorer: Annotated[
        Scorer | None, Option(help="How to compare answers. By default, as the application does.")
    ] = None,
    scope: Annotated[str | None, Option(help="The scope of rows that name none.")] = None,
    agent: Annotated[str | None, Option(help="An agent of the pool to check, if the application has several.")] = None,
    column: Named = None,
    encoding: Encoding = None,
    part: Part = None,
    to_json: Json = False,
) -> None:
    """Run golden tasks through your application, and change nothing. Exit 1 below the score, and 2 on a usage error."""
    try:
        with ExitStack() as stack:
            stack.enter_context(redirect_stdout(sys.stderr))  # the user's agent may print
            reading = Reading(named_columns(column, golden.FIELDS), encoding, part)
            total = len(golden.read(file, reading, scope, has_verifier=True))
            if store:
                must_exist(store)
            with golden.on_copies(lambda own: store or own):
                evolution = stack.enter_context(load_app(app))
            options: dict[str, Any] = {"columns": reading.columns, "encoding": encoding, "part": part, "scope": scope}
            options |= {"run_tools": run_tools, "agent": agent, "scorer": scorer and _on_answers(getattr(text, scorer))}
            stack.enter_context(warnings.catch_warnings(action="ignore", category=FileWarning))  # they have been given
            show = stack.enter_context(progress(plain(file.name), total))
            result = evolution.check(file, min_score=min_score, progress=show, **options)
    except CheckFailed as failed:
        result = failed.result
    except CoevoError as error:
        warn(f"Error: {error}")
        raise typer.Exit(2) from None
    print(
        json.dumps(as_json({"passed": result.passed, "score": result.score, **dict(result)}))
        if to_json
        else plain(str(result))
    )
    raise typer.Exit(0 if result.passed else 1)


def _on_answers(scorer: Callable[[Any, Any], float | None]) -> Callable[[Any, Any, Any], float | None]:
    return lambda task, answer, expected: scorer(answer, expected)
