"""Pins the names that the guides show. Run this file to rewrite surface.txt, and read the difference."""

import dataclasses
import importlib
import inspect
import re
from functools import cached_property
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

from coevo_dspy import wrappers as programs
from coevo_plugins import cli
from coevo_plugins.engine.learning import worker
from coevo_plugins.engine.plugins import policy_loading as registry
from coevo_plugins.engine.plugins.hooks import name_of
from coevo_plugins.engine.plugins.specs import SPECS
from coevo_plugins.engine.work import state
from coevo_plugins.records import check, episode, gain, profile, rulebook, savings, status, training

PINNED, ROOT = Path(__file__).with_name("surface.txt"), Path(__file__).parents[1]
NOT_MADE_BY_USERS = ("Adapter", "AllScopes", "Context", "EvolvingAgent", "EvolvingTeam", "Pool", "Rehearser", "Turn")
PACKAGES = (
    "coevo_plugins",
    "coevo_plugins.gates",
    "coevo_plugins.kit",
    "coevo_plugins.testing",
    "coevo_plugins.ui",
    "coevo_agent_framework",
    "coevo_autogen",
    "coevo_dspy",
    "coevo_langchain",
)


def parameters(name, function):
    """One line each, so that a new optional one only adds a line."""
    yield f"{name}(){' async' * inspect.iscoroutinefunction(function)}"
    own = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    for at, one in enumerate(own):
        place = f"#{at}" if one.kind <= one.POSITIONAL_OR_KEYWORD else one.kind.description
        yield f"{name}({one.name}) {place}{'' if one.default is one.empty else f' = {one.default!r}'}"


def members(name, kind, listed):
    """What it inherits from a class in `listed` has its lines there."""
    yield name
    if issubclass(kind, BaseModel):
        yield from (f"{name}.{field}{' required' * info.is_required()}" for field, info in kind.model_fields.items())
    elif dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name} #{at}" for at, field in enumerate(dataclasses.fields(kind)))
    elif "__init__" in vars(kind) and not name.startswith("returned") and kind.__name__ not in NOT_MADE_BY_USERS:
        yield from parameters(name, kind.__init__)
    for base in (base for base in kind.__mro__ if base.__module__.startswith("coevo_") and base not in listed):
        listed.add(base)
        for attr, value in vars(base).items():
            if attr.startswith("_") or attr == "model_rebuild":  # pydantic's own
                continue
            if isinstance(value, property | cached_property):
                yield f"{name}.{attr}"
            elif inspect.isfunction(function := getattr(value, "__func__", value)):
                yield from parameters(f"{name}.{attr}", function)


def flags(name, command):
    yield name
    for at, one in enumerate(one for one in command.params if one.param_type_name == "argument"):
        yield f"{name} #{at} {one.name}{' required' * one.required}"
    for one in (one for one in command.params if one.param_type_name == "option"):
        yield from (f"{name} {flag}{' required' * one.required}" for flag in one.opts)
    for sub, own in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {sub}", own)


def surface():
    listed = set()
    for package in map(importlib.import_module, PACKAGES):
        for attr in package.__all__:
            name, value = f"{package.__name__}.{attr}", getattr(package, attr)
            if inspect.isclass(value):
                yield from members(name, value, listed)
            else:
                yield from parameters(name, value) if inspect.isfunction(value) else [name]
    reached = [
        state.State,
        worker.Settled,
        episode.Feedback,
        episode.Plan,
        gain.Gain,
        profile.Member,
        programs.Evolving,
    ]
    reached += [
        rulebook.Rulebook,
        savings.Savings,
        status.Health,
        status.Explanation,
        status.Prompted,
        status.Practiced,
        status.Tested,
        status.Promotion,
        check.Check,
        check.CheckedTask,
        gain.Trend,
        training.Trained,
    ]
    for kind in reached:
        yield from members(f"returned {kind.__name__}", kind, listed)
    for hook, spec in SPECS.items():
        yield from parameters(f"hook {hook}", spec)
    yield from flags("coevo", typer.main.get_command(cli.build()))
    for policy in registry._offered([]):
        yield f"policy {policy.name}"
        for plugin in (one for one in policy.plugins if type(one) not in listed):
            listed.add(type(plugin))
            yield f"policy {policy.name}: {name_of(plugin)}"
            yield from (f"policy {policy.name}: {name_of(plugin)}.{setting}" for setting in type(plugin).model_fields)


def shown_in_guides():
    """Every word that the README and the guides set as code."""
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    text = "\n".join(page.read_text() for page in pages if page.stem not in ("api", "architecture", "benchmarks"))
    examples = [(ROOT / "examples" / name).read_text() for name in ("every_hook.py", "own_framework.py")]
    return set(re.findall(r"\w+", " ".join([*re.findall(r"```.*?```|`[^`\n]+`", text, re.S), *examples])))


def promised():
    """The lines of the surface all of whose names a guide shows."""
    shown = shown_in_guides()
    names = {
        line: re.split(r"\) | required", re.sub(r"^(returned \w+|hook|policy)|#\d+ \w+$", "", line))[0]
        for line in surface()
    }
    return {line for line, own in names.items() if shown.issuperset(re.findall(r"[A-Za-z_]\w*", own))}


@pytest.mark.slow
def test_what_the_guides_show_is_still_there_and_is_pinned():
    pinned = set(PINNED.read_text().splitlines())
    assert sorted(pinned - set(surface())) == [], "This breaks programs that follow the docs of a release."
    assert sorted(promised() - pinned) == [], "The guides now show these, so add them to surface.txt."


@pytest.mark.slow
def test_every_exported_name_is_in_a_guide():
    exported = {name for package in PACKAGES for name in importlib.import_module(package).__all__}
    assert sorted(exported - shown_in_guides()) == []


if __name__ == "__main__":
    kept = set(PINNED.read_text().splitlines()) & set(surface())  # a shorter guide takes back no promise
    PINNED.write_text("".join(f"{line}\n" for line in sorted(kept | promised())))
