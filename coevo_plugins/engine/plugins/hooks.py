"""pluggy checks and orders the implementations. We call them, because pluggy can't await."""

import difflib
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any

import pluggy
from pydantic import TypeAdapter, ValidationError

from coevo_plugins.engine.plugins.specs import RETURNS, SPECS
from coevo_plugins.engine.runtime.hook_timeout import Stalled, timed
from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.records.base import explain
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.errors import CoevoError, SetupError
from coevo_plugins.records.policy import HOOK_SECONDS, Plugin
from coevo_plugins.records.run import Run

_INHERITED = set(dir(Plugin))  # most of a plugin's attributes, and slow to inspect


class PluginError(CoevoError):
    """A plugin raised, or returned something that its hook doesn't allow."""

    def __init__(self, plugin: str, hook: str, problem: str) -> None:
        super().__init__(f"The plugin {plugin!r} failed in {hook}: {problem}")
        self.plugin = plugin

    @classmethod
    def of(cls, error: Exception, plugin: str, hook: str) -> "PluginError":
        return error if isinstance(error, PluginError) else cls(plugin, hook, explain(error))


def name_of(plugin: Any) -> str:
    name = getattr(plugin, "name", None)
    return name if isinstance(name, str) else getattr(plugin, "__name__", type(plugin).__name__)


def names_of(plugins: Sequence[Any]) -> list[str]:
    names = [name_of(plugin) for plugin in plugins]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise SetupError(f"Two plugins are called {twice!r}. Give one of them another `name` attribute.")
    return names


class Hooks:
    """The plugin manager of one `Evolution`. Earlier plugins have priority."""

    def __init__(self, plugins: Sequence[Any], seconds: float = HOOK_SECONDS) -> None:
        self.seconds = seconds
        manager = pluggy.PluginManager("coevo")
        manager.add_hookspecs(_Marked(SPECS))  # type: ignore[arg-type]
        self.names = names_of(plugins)
        for plugin in reversed(plugins):  # pluggy calls the last registered first
            _register(manager, plugin)
        manager.check_pending()
        self._impls = {name: getattr(manager.hook, name).get_hookimpls()[::-1] for name in SPECS}

    @cached_property
    def structures(self) -> dict[str, tuple[str, Callable[..., Awaitable[Run]]]]:
        """Each with its plugin, whose `ctx` it gets."""
        found: dict[str, tuple[str, Callable[..., Awaitable[Run]]]] = {}
        for impl in self._impls["coevo_register_structures"]:
            for name, structure in (self.ask_one("coevo_register_structures", impl) or {}).items():
                found.setdefault(name, (impl.plugin_name, structure))
        return found

    @property
    def structure_names(self) -> list[str]:
        return ["solo", *self.structures]

    def impls(self, hook: str, plugin: str | None = None) -> list[pluggy.HookImpl]:
        return self._impls[hook] if plugin is None else [i for i in self._impls[hook] if i.plugin_name == plugin]

    def plugins(self, *hooks: str) -> list[str]:
        return list(dict.fromkeys(impl.plugin_name for hook in hooks for impl in self._impls[hook]))

    def ask(self, hook: str, **arguments: Any) -> Iterable[Any]:
        """Each result of a set-up hook, from sync code."""
        for impl in self._impls[hook]:
            if (result := self.ask_one(hook, impl, **arguments)) is not None:
                yield result

    def ask_one(self, hook: str, impl: pluggy.HookImpl, **arguments: Any) -> Any:
        try:
            return run_sync(self.invoke(hook, impl, arguments))
        except SetupError:
            raise
        except Exception as error:
            raise SetupError(str(PluginError.of(error, impl.plugin_name, hook))) from error

    def gather(self, hook: str) -> list[Any]:
        return [item for result in self.ask(hook) for item in result]

    async def invoke(self, hook: str, impl: pluggy.HookImpl, arguments: Mapping[str, Any]) -> Any:
        """Call one implementation, and check what it returns."""
        wanted = {name: arguments[name] for name in (*impl.argnames, *impl.kwargnames) if name in arguments}
        # Each gets lists of its own, so that one which changes them can't break the next.
        result: Any = impl.function(**{n: list(v) if type(v) is list else v for n, v in wanted.items()})
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            try:
                result = await timed(_drained(result) if inspect.isasyncgen(result) else result, self.seconds)
            except Stalled as error:
                raise PluginError(impl.plugin_name, hook, str(error)) from None
        elif inspect.isgenerator(result):
            result = list(result)
        if result is None or hook not in RETURNS:
            return result
        try:
            return _checker(hook).validate_python(result)
        except ValidationError as error:
            found = type(result).__name__
            if isinstance(result, list | dict | Briefing) and (first := error.errors()[0])["loc"]:
                found += f" that holds a {type(first['input']).__name__}, {first['input']!r:.40}"
            problem = f"it returned a {found}, where {RETURNS[hook][1]} or None is needed."
            raise PluginError(impl.plugin_name, hook, problem) from None


async def _drained(items: AsyncIterable[Any]) -> list[Any]:
    return [item async for item in items]


@cache
def _checker(hook: str) -> TypeAdapter[Any]:
    return TypeAdapter(RETURNS[hook][0])


class _Marked:
    """Only a plugin's hooks, for pluggy to look through."""

    def __init__(self, hooks: dict[str, Any]) -> None:
        vars(self).update(hooks)

    def __dir__(self) -> list[str]:
        return list(vars(self))


def _register(manager: pluggy.PluginManager, plugin: Any) -> None:
    name = name_of(plugin)
    if inspect.isfunction(plugin):
        plugin = SimpleNamespace(**{name: plugin})
    own = [attr for attr in dir(plugin) if attr not in _INHERITED and not attr.startswith("__")]
    own = [attr for attr in own if not isinstance(getattr(type(plugin), attr, None), property)]  # reading one may raise
    marked = {attr: options for attr in own if (options := manager.parse_hookimpl_opts(plugin, attr))}
    for attr in own:
        if attr in SPECS and attr not in marked:
            raise SetupError(f"The plugin {name!r} has {attr} without the @hookimpl decorator. Add it.")
    if not marked:
        raise SetupError(f"The plugin {name!r} implements no hook. Mark its methods with @hookimpl.")
    for attr, options in marked.items():
        hook = options.get("specname") or attr
        if hook not in SPECS and not options.get("optionalhook"):
            (close,) = difflib.get_close_matches(hook, SPECS, n=1, cutoff=0)
            raise SetupError(f"The plugin {name!r} implements {hook}, which is not a hook. Did you mean {close}?")
        if options.get("wrapper") or options.get("hookwrapper"):
            raise SetupError(f"The plugin {name!r} wraps {hook}. Wrappers can't await: use tryfirst or trylast.")
        if hook in SPECS:
            offered = list(inspect.signature(SPECS[hook]).parameters)
            for argument in inspect.signature(getattr(plugin, attr)).parameters.values():
                if argument.name not in offered and argument.default is argument.empty:
                    raise SetupError(
                        f"The plugin {name!r} takes {argument.name!r} in {hook}, which offers: {', '.join(offered)}."
                    )
    try:
        manager.register(_Marked({attr: getattr(plugin, attr) for attr in marked}), name)
    except (pluggy.PluginValidationError, ValueError) as error:
        raise SetupError(f"The plugin {name!r} can't be registered: {error}") from error
