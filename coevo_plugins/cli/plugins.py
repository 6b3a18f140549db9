"""`coevo plugins`."""

import inspect
import json
from importlib.metadata import entry_points
from typing import Annotated, Any

from pydantic import BaseModel
from typer import Option

from coevo_plugins.cli.shared import Json, tell
from coevo_plugins.engine.plugins import policy_loading
from coevo_plugins.engine.plugins.hooks import Hooks, name_of
from coevo_plugins.engine.plugins.specs import SPECS
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.policy import Policy


def plugins(
    policy: Annotated[str, Option(help="The policy to show: a name or a TOML file.")] = "adaptive",
    plugin: Annotated[list[str] | None, Option(help="An installed plugin to add to it. Repeat it for more.")] = None,
    to_json: Json = False,
) -> None:
    """List the policies and installed plugins. For one policy, describe its plugins, hooks and settings."""
    policies, problems = policy_loading.policies()
    facts = {
        "policies": [one.name for one in policies],
        "installed": {point.name: point.value for point in entry_points(group=policy_loading.GROUP)},
        "problems": problems,
        **_describe(policy_loading.resolve_policy(policy, plugin or [])),
    }
    tell(to_json, facts, _text(facts))


def _describe(policy: Policy) -> dict[str, Any]:
    hooks = Hooks(policy.plugins)
    return {
        "policy": policy.model_dump(mode="json", exclude={"plugins", "extends", "without", "settings"}),
        "hooks": {hook: order for hook in SPECS if (order := [impl.plugin_name for impl in hooks.impls(hook)])},
        "about": {name_of(one): _about(one) for one in policy.plugins},
        "settings": {name_of(one): as_json(dict(one)) if isinstance(one, BaseModel) else {} for one in policy.plugins},
    }


def _about(plugin: object) -> str:
    """Its own docstring, or else that of the module which it is the point of."""
    own = plugin if inspect.isroutine(plugin) else type(plugin)
    return " ".join((own.__doc__ or getattr(inspect.getmodule(own), "__doc__", None) or "").split())


def _text(facts: dict[str, Any]) -> str:
    own = dict(facts["policy"])
    name = own.pop("name")
    sections = {
        "Installed plugins, which do nothing until they are named": facts["installed"],
        f"Plugins of {name}": facts["about"],
        f"Hooks of {name}, in call order": {hook: ", ".join(order) for hook, order in facts["hooks"].items()},
        f"Settings of {name}": {
            plugin: ", ".join(f"{setting}={json.dumps(value)}" for setting, value in settings.items())
            for plugin, settings in ({"(policy)": own} | facts["settings"]).items()
        },
    }
    lines = [f"Policies: {', '.join(facts['policies'])}", *facts["problems"]]
    for title, rows in sections.items():
        width = max(map(len, rows), default=0)
        lines += ["", title, *(f"  {key:{width}}  {value}".rstrip() for key, value in rows.items())]
    return "\n".join(lines)
