"""`coevo demo`."""

import asyncio
import importlib
import json
import os
import re
from collections.abc import Sequence
from enum import StrEnum
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Annotated

from pydantic import JsonValue
from rich.table import Table
from typer import Option

from coevo_plugins.cli import demo_rules, demo_team
from coevo_plugins.cli.shared import Json, store_flag
from coevo_plugins.cli.terminal import console, plain, progress, warn
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.errors import SetupError
from coevo_plugins.report import write_report
from coevo_plugins.streams.agents import load_model
from coevo_plugins.streams.reader import Item, read_stream
from coevo_plugins.streams.runner import Result, run_stream

_STREAM = Path(__file__).with_name("demo.jsonl")
_PROMPT = "You are a back-office clerk. You sort each item into the right category, and reply with that one word."
_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
_SHOWN = 5


class Framework(StrEnum):
    autogen = "autogen"
    dspy = "dspy"


class Scenario(StrEnum):
    sorting = "sorting"
    team = "team"
    rules = "rules"


def demo(
    scenario: Annotated[
        Scenario,
        Option(
            help="'sorting' is quick. In 'team', a selector learns who should speak while its members learn their "
            "jobs. In 'rules', a team with tools learns to follow house rules, on a 3B model."
        ),
    ] = Scenario.sorting,
    framework: Annotated[Framework, Option(help="The framework to build the agent in.")] = Framework.autogen,
    model: Annotated[str | None, Option(help="A model's name, or local:NAME. By default, a small local one.")] = None,
    base_url: Annotated[str | None, Option(help="An OpenAI-compatible endpoint.")] = None,
    store: Annotated[str | None, Option(help="Where to keep what is learned. By default, beside the report.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Only the first N tasks.")] = None,
    output: Annotated[Path, Option("--output", "-o", help="The report's path.")] = Path("coevo-demo.html"),
    to_json: Json = False,
) -> None:
    """Watch an agent learn an office's own ways. It needs no API key and no server."""
    if scenario is not Scenario.sorting and framework is not Framework.autogen:
        raise SetupError(f"The scenario '{scenario}' is an AutoGen team. Leave out --framework.")
    names = (output.with_name(f"{output.stem}{f'-{number}' * (number > 1)}.db") for number in count(1))
    store = store or str(next(one for one in names if not one.exists()))  # an old one would have seen the answers
    if scenario is Scenario.rules:
        demo_rules.run(model or demo_rules.MODEL, base_url, store, limit, output, to_json)
    elif scenario is Scenario.team:
        demo_team.run(read_stream(_STREAM)[:limit], first_label, model or _MODEL, base_url, store, output, to_json)
    else:
        _sorting(framework, model or _MODEL, base_url, store, limit, output, to_json)
    if store != ":memory:":
        (warn if to_json else print)(f"To look through its tasks and teach it more, run: coevo ui {store_flag(store)}")


def _sorting(
    framework: Framework, model: str, base_url: str | None, store: str, limit: int | None, output: Path, to_json: bool
) -> None:
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or DSPy downloads a price table
    try:
        build = importlib.import_module(f"coevo_{framework}.demo").build
    except ImportError as error:
        raise SetupError(str(error)) from error
    items = read_stream(_STREAM)[:limit]
    warn(f"{len(items)} tasks on {model}, first frozen and then evolving. Models are downloaded on first use.")
    agent = build(load_model(model, base_url, max_tokens=12), _PROMPT)
    options = {"model": load_model(model, base_url, max_tokens=64), "repeatable": True}
    results = {}
    for label, policy, place in (("frozen", "none", ":memory:"), ("evolved", "adaptive", store)):
        with progress(label, len(items)) as show:
            if label == "evolved":
                options["finished"] = lambda evolution: write_report(evolution, output)
            work = run_stream(agent, items, first_label, store=place, policy=policy, progress=show, **options)  # type: ignore[arg-type]
            results[label] = asyncio.run(work)
    if to_json:
        print(json.dumps({label: result.summary for label, result in results.items()} | {"report": str(output)}))
        return
    screen = console()
    screen.print(_scores(items, results), _skills(results["evolved"]), _learned(items, **results), sep="\n")
    facts = results["evolved"].summary
    screen.print(
        f"Kept {facts['examples']} examples and {facts['lessons']} lessons, for {facts['calls']} model calls "
        f"against the frozen agent's {results['frozen'].summary['calls']}.\nThe report is in {output}."
    )


def first_label(item: Item, answer: JsonValue) -> float:
    """The first of the offered labels that a reply names counts, so the frozen agent isn't marked down for chatting."""
    labels = set(re.findall(r"\w+", (item.instructions or "").rpartition(":")[2])) - {"or"}
    named = [word for word in re.findall(r"\w+", as_text(answer).lower()) if word in labels]
    return float(named[:1] == [item.expected])


def _scores(items: Sequence[Item], results: dict[str, Result]) -> Table:
    table = _table("Share of right answers in the second half", "task type", "tasks", *results)
    late = range(len(items) // 2, len(items))
    for type in [*sorted({items[at].type or "" for at in late}), "all"]:
        own = [at for at in late if type in (items[at].type, "all")]
        table.add_row(type, str(len(own)), *(f"{fmean(one.scores[at] for at in own):.2f}" for one in results.values()))
    return table


def _skills(result: Result) -> Table:
    table = _table("Who is good at what, over the whole run", "profile", "task type", "right")
    for skill in sorted(result.skills, key=lambda skill: -(skill.mean or 0)):
        table.add_row(skill.profile, skill.type, f"{skill.total:.0f} of {skill.count}")
    return table


def _learned(items: Sequence[Item], frozen: Result, evolved: Result) -> Table:
    table = _table("What was learned", "new task", "frozen said", "evolved said", "nearest example shown")
    insights = {insight.id: insight for insight in evolved.insights}
    rows = {}
    for at, item in enumerate(items):
        episode = evolved.episodes[at]
        shown = [
            insights[id] for id in episode.attempts[0].insights if id in insights and insights[id].kind == "example"
        ]
        if shown and evolved.scores[at] > frozen.scores[at]:
            said = (as_text(one.episodes[at].answer) for one in (frozen, evolved))
            rows[item.expected] = (item.text, *said, f"{shown[-1].task}: {shown[-1].answer}")
    for row in list(rows.values())[:_SHOWN]:
        table.add_row(*map(plain, row))
    for lesson in (insight for insight in evolved.insights if insight.kind == "lesson"):
        table.add_row(f"any {lesson.type} task", "", "", plain(f"Lesson: {lesson.text}"))
    return table


def _table(title: str, *columns: str) -> Table:
    return Table(*columns, title=title, title_justify="left")
