"""From the `policy` and `plugins` options to one policy with its plugins in order."""

import difflib
import importlib
import os
import tomllib
from collections.abc import Iterable, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from coevo_plugins.engine.plugins.hooks import Hooks, name_of, names_of
from coevo_plugins.engine.plugins.policy_upgrades import SavedPolicy, upgraded
from coevo_plugins.prompts import Template, built_in, problem_with
from coevo_plugins.records.base import explain
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.policy import Budget, Policy

GROUP = "coevo_plugins"
# By name, because the engine knows no policy. They register themselves like anyone else's.
_BUILT_IN = "coevo_plugins.policies"
_POLICIES = "coevo_register_policies"


def resolve_policy(given: str | os.PathLike[str] | Policy, plugins: Sequence[Any]) -> Policy:
    """A policy that extends nothing, whose plugins are configured objects, the user's first."""
    if not isinstance(plugins, list | tuple):
        raise SetupError(f"plugins= takes a list. Write plugins=[{name_of(plugins)}].")
    own = [_load(plugin) for plugin in plugins]
    top = _find(given, own)
    # Settings go to the user's plugin of that name, unless they are plainly for the one that it replaces.
    theirs = {
        name: settings
        for plugin in own
        if (settings := top.settings.get(name := name_of(plugin))) and settings.keys() & _fields(plugin).keys()
    }
    own = [_configure(plugin, theirs.get(name_of(plugin))) for plugin in own]
    rest = {name: settings for name, settings in top.settings.items() if name not in theirs}
    policy = _flatten(top.model_copy(update={"settings": rest}), own, seen=())
    return policy.model_copy(update={"plugins": _prepend(own, policy.plugins)})


def amended(base: Policy, amendment: Policy) -> Policy:
    """A resolved policy, with another's overrides applied."""
    own = [_load(plugin) for plugin in amendment.plugins]
    plugins = {name_of(plugin): plugin for plugin in _prepend(own, base.plugins)}
    amendment = upgraded(amendment, {name: _fields(plugin) for name, plugin in plugins.items()})
    for name in (*amendment.without, *amendment.settings):
        if name not in plugins:
            hint = suggest(name, plugins) if plugins else 'To start from another, add extends = "adaptive".'
            raise SetupError(f"The policy has no plugin {name!r}. {hint}")
    kept = [_configure(p, amendment.settings.get(name)) for name, p in plugins.items() if name not in amendment.without]
    stated = {field: getattr(amendment, field) for field in amendment.model_fields_set}
    stated["prompts"] = base.prompts | amendment.prompts
    return base.model_copy(update=stated | {"plugins": tuple(kept), "extends": None, "without": (), "settings": {}})


def check(policy: Policy, hooks: Hooks) -> None:
    """Raise `SetupError` for any problem that can be found before a task is served."""
    _ = hooks.structures
    for name, override in policy.prompts.items():
        prompt_named(name)
        if problem := problem_with(name, override):
            raise SetupError(f"The policy's prompt {name!r} {problem}")
    for impl in hooks.impls("coevo_check_policy"):
        for amendment in hooks.ask_one("coevo_check_policy", impl, policy=policy) or ():
            try:
                amended(policy, amendment)
            except SetupError as error:
                raise SetupError(f"The plugin {impl.plugin_name!r} has a bad policy override: {error}") from None


def prompt_named(name: str) -> Template:
    """The built-in prompt with this name. An unknown name is a SetupError that suggests a known one."""
    if name not in built_in():
        raise SetupError(f"There is no prompt {name!r}. {suggest(name, built_in())}")
    return built_in()[name]


def from_installed(hook: str, **arguments: Any) -> tuple[list[Any], list[str]]:
    """Each installed plugin's result, and what went wrong with the others. A broken package holds up no other."""
    results: list[Any] = []
    problems = []
    for point in entry_points(group=GROUP):
        try:
            results += Hooks([_load(point.name)]).ask(hook, **arguments)
        except SetupError as error:
            problems.append(str(error))
    return results, problems


def policies() -> tuple[list[Policy], list[str]]:
    """The built-in policies and the installed ones, and the problems met in finding them."""
    offers, problems = from_installed(_POLICIES)
    return [*_offered([]), *(policy for offer in offers for policy in offer)], problems


def suggest(word: str, known: Iterable[str]) -> str:
    names = sorted(set(known))
    close = difflib.get_close_matches(word, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The choices are: {', '.join(names) or 'none'}."


def _find(given: str | os.PathLike[str] | Policy, own: list[Any]) -> Policy:
    if isinstance(given, Policy):
        return given
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.endswith(".toml")):
        return _read(Path(given))
    if not isinstance(given, str):
        raise SetupError(f"policy= takes a name, a Policy or the path of a TOML file, not {given!r}.")
    known, problems = _offered(own), list[str]()
    # Installed packages are imported only when no built-in or given plugin has the name.
    if all(policy.name != given for policy in known):
        known, problems = policies()
    if found := next((policy for policy in known if policy.name == given), None):
        return found
    hint = suggest(given, (policy.name for policy in (*_offered(own), *known)))
    raise SetupError(" ".join((f"There is no policy {given!r}.", hint, *problems)))


def _offered(own: list[Any]) -> list[Policy]:
    return Hooks([*own, importlib.import_module(_BUILT_IN)]).gather(_POLICIES)


def _read(path: Path) -> Policy:
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if not (unknown := sorted(given.keys() - Policy.model_fields.keys())):
            return SavedPolicy.model_validate({"name": path.stem, **given})
    except (OSError, ValueError) as error:
        raise SetupError(f"Can't read the policy {path}: {explain(error)}") from error
    key = unknown[0]
    hint = "It goes under [budget]." if key in Budget.model_fields else suggest(key, Policy.model_fields)
    raise SetupError(f"The policy {path} has no option {key!r}. {hint}")


def _flatten(policy: Policy, own: list[Any], seen: tuple[str, ...]) -> Policy:
    if policy.extends in seen:
        raise SetupError(f"The policy {policy.extends!r} extends itself.")
    base = _flatten(_find(policy.extends, own), own, (*seen, policy.extends)) if policy.extends else Policy()
    return amended(base, policy)


def _prepend(first: Sequence[Any], rest: Sequence[Any]) -> tuple[Any, ...]:
    names = names_of(first)
    return (*first, *(plugin for plugin in rest if name_of(plugin) not in names))


def _load(plugin: Any) -> Any:
    if isinstance(plugin, str):
        points = entry_points(group=GROUP)
        if plugin not in points.names:
            raise SetupError(f"No installed plugin is called {plugin!r}. {suggest(plugin, points.names)}")
        try:
            plugin = points[plugin].load()
        except Exception as error:
            raise SetupError(f"The installed plugin {plugin!r} can't be imported: {explain(error)}") from error
    try:
        return plugin() if isinstance(plugin, type) else plugin
    except Exception as error:
        raise SetupError(f"The plugin {name_of(plugin)!r} can't be made without arguments: {explain(error)}") from error


def _configure(plugin: Any, settings: dict[str, Any] | None) -> Any:
    if not settings:
        return plugin
    known = _fields(plugin)
    for setting in settings:
        if setting not in known:
            raise SetupError(f"The plugin {name_of(plugin)!r} has no setting {setting!r}. {suggest(setting, known)}")
    try:
        return type(plugin)(**{**dict(plugin), **settings})
    except ValidationError as error:
        raise SetupError(f"Bad setting for the plugin {name_of(plugin)!r}: {explain(error)}") from None


def _fields(plugin: Any) -> dict[str, Any]:
    return type(plugin).model_fields if isinstance(plugin, BaseModel) else {}
