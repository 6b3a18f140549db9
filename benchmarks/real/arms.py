"""The arms by name, and running a suite of them."""

import asyncio
import tomllib
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.real import baselines, frameworks, peers, tool_agents, transfer
from benchmarks.real.policies import BLIND, evolved, frugal
from benchmarks.real.work import Outcome, Work
from coevo_plugins import Policy, SetupError

_TEXT_ONLY = ("voting", "gepa", "task-centric-memory", "autogen-team", "dspy-", "taught-by-a-teammate")


def _tool_agent(work: Work, *, module: str, wrapped: bool = True) -> Outcome:
    serve = import_module(f"benchmarks.real.{module}").serve  # the other arms work without its framework
    return asyncio.run(tool_agents.play(work, serve, wrapped))


ARMS: dict[str, Callable[[Work], Outcome]] = {
    "frozen": baselines.frozen,
    "few-shot": baselines.few_shot,
    "voting": baselines.voting,
    "nearest-neighbour": baselines.nearest_neighbour,
    "example-retrieval": baselines.example_retrieval,
    "evochamber": partial(evolved, policy="evochamber"),
    "tacomas": partial(evolved, policy="tacomas"),
    "adaptive": partial(evolved, policy="adaptive"),
    "adaptive-no-examples": partial(evolved, policy=Policy(extends="adaptive", without=("examples",))),
    "adaptive-no-lessons": partial(evolved, policy=Policy(extends="adaptive", without=("codream",))),
    "adaptive-no-selection": partial(evolved, policy=BLIND),
    "frugal": frugal,
    "judge": partial(evolved, policy="judge"),
    "adaptive-no-rules": partial(evolved, policy=Policy(extends="adaptive", without=("codream", "tuning"))),
    "solvita-no-rules": partial(evolved, policy=Policy(extends="solvita", without=("codream", "tuning"))),
    "taught-by-a-teammate": transfer.taught_by_a_teammate,
    "one-codream-lesson": transfer.one_codream_lesson,
    "dspy-predict": partial(frameworks.dspy_predict, wrapped=False),
    "dspy-predict-wrapped": partial(frameworks.dspy_predict, wrapped=True),
    "gepa": peers.gepa,
    "task-centric-memory": partial(peers.task_centric_memory, model_steps=True),
    "task-centric-memory-lean": partial(peers.task_centric_memory, model_steps=False),
    "autogen-team": partial(frameworks.autogen_team, wrapped=False),
    "autogen-team-wrapped": partial(frameworks.autogen_team, wrapped=True),
    "assistant-agent": partial(_tool_agent, module="assistant", wrapped=False),
    "assistant-agent-wrapped": partial(_tool_agent, module="assistant"),
    "langchain-wrapped": partial(_tool_agent, module="langchain_agent"),
    "agent-framework-wrapped": partial(_tool_agent, module="framework_agent"),
    "dspy-program": partial(frameworks.dspy_program, wrapped=False),
    "dspy-program-wrapped": partial(frameworks.dspy_program, wrapped=True),
}


class Entry(Outcome):
    """One arm's result, with the settings that it holds for."""

    settings: dict[str, Any]


def read_suite(path: Path, data: Path, **shared: Any) -> Iterator[tuple[str, str, Work]]:
    """Each table's arms. An arm is `name`, then perhaps `@N` for the Nth model alone and `:N` for a prefix."""
    for table, settings in tomllib.loads(path.read_text()).items():
        arms = settings.pop("arms")
        work = Work(**{**settings, "stream": data / settings["stream"], **shared})
        for arm in arms:
            yield table, *narrowed(arm, work)


def narrowed(arm: str, work: Work) -> tuple[str, Work]:
    label, _, prefix = arm.partition(":")
    name, _, model = label.partition("@")
    if name not in ARMS:
        raise SetupError(f"There is no arm {name!r}. The arms are: {', '.join(ARMS)}.")
    if (model and model not in map(str, range(1, len(work.models) + 1))) or (prefix and not prefix.isdigit()):
        raise SetupError(f"Can't read the arm {arm!r}. After @ comes a model's place, and after : a number of tasks.")
    if work.scorer == "calls" and name.startswith(_TEXT_ONLY):
        able = ", ".join(one for one in ARMS if not one.startswith(_TEXT_ONLY))
        raise SetupError(f"The arm {name!r} makes no tool calls. These do: {able}.")
    models = [work.models[int(model) - 1]] if model else work.models
    return label, work.model_copy(update={"models": models, "limit": int(prefix) if prefix else work.limit})


def run(table: str, arm: str, work: Work, out: Path, again: str) -> Entry:
    """A result on disk stands if its settings are the same, unless the pattern `again` names the arm."""
    path = out / table / f"{arm}{f'.seed-{work.seed}' if work.seed else ''}.json"
    settings = work.model_dump(mode="json", exclude={"cache", "base_url"}) | {"stream": work.stream.name}
    kept = Entry.model_validate_json(path.read_text()) if path.exists() else None
    if kept and kept.settings == settings and not fnmatch(arm, again):
        return kept
    entry = Entry(**dict(ARMS[arm.partition("@")[0]](work)), settings=settings)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(entry.model_dump_json())
    return entry
