"""The built-in policies. They import only the public names that are available to any plugin."""

import tomllib
from functools import cache
from importlib.resources import files

from coevo_plugins import Plugin, Policy, hookimpl
from coevo_plugins.policies import frugal
from coevo_plugins.policies.experimental.judging.judge import Judge
from coevo_plugins.policies.experimental.judging.rqgm import RedQueen
from coevo_plugins.policies.experimental.meta import Meta
from coevo_plugins.policies.experimental.practice.challenger import Challenger
from coevo_plugins.policies.experimental.practice.curriculum import Curriculum
from coevo_plugins.policies.experimental.practice.mae import MultiAgentEvolve
from coevo_plugins.policies.experimental.practice.world import World
from coevo_plugins.policies.experimental.solvita import Solvita
from coevo_plugins.policies.papers import evochamber, tacomas
from coevo_plugins.policies.presets import adaptive, none


@hookimpl
def coevo_register_policies() -> list[Policy]:
    return [
        *(module.POLICY for module in (adaptive, evochamber, tacomas, none, frugal)),
        *map(_from_file, ("evochamber-paper", "tacomas-paper")),
        *(_adaptive_with(judge, requires_model=True) for judge in (Judge(), RedQueen())),
        *(
            _adaptive_with(*plugins, requires_model=True, requires_repeatable=True)
            for plugins in ([MultiAgentEvolve()], [Curriculum(), MultiAgentEvolve()], [Challenger()])
        ),
        _adaptive_with(World(), requires_repeatable=True),
        _adaptive_with(Solvita()),
        _adaptive_with(Meta()),
    ]


@cache
def _from_file(name: str) -> Policy:
    return Policy(name=name, **tomllib.loads((files(__name__) / "papers" / f"{name}.toml").read_text(encoding="utf-8")))


def _adaptive_with(*plugins: Plugin, **needs: bool) -> Policy:
    """The `adaptive` policy plus these plugins, named after the first of them."""
    return Policy.model_validate({"name": plugins[0].name, "extends": "adaptive", "plugins": plugins, **needs})
