"""From the user's objects to adapters."""

import hashlib
import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import entry_points
from typing import Any

from coevo_plugins.engine.agents import functions
from coevo_plugins.engine.agents.code_digest import code_digest
from coevo_plugins.engine.plugins.hooks import Hooks
from coevo_plugins.engine.plugins.policy_loading import GROUP, suggest
from coevo_plugins.engine.runtime.loops import OwnerLoop
from coevo_plugins.records.adapter import Adapter, Seat
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.profile import ROLE


@dataclass(frozen=True, eq=False)
class Binding:
    """An adapter, with what this process knows about how it may be called."""

    adapter: Adapter
    repeatable: bool
    loop: OwnerLoop
    scopes: set[str | None] = field(default_factory=set)
    """The first two scopes that it has served."""
    usable: bool = True
    """False where it may belong to another scope, so that learning can name its seats but not call it."""

    @cached_property
    def fingerprint(self) -> str:
        """Tells apart the agents that a server builds under one name, with a prompt for each request."""
        prompts = [seat.description for seat in self.adapter.seats if seat.description or not seat.selects]
        return hashlib.sha256(repr(prompts).encode()).hexdigest()[:12]

    @property
    def visible_seats(self) -> list[Seat]:
        """A description holds the agent's prompt, which may be another scope's text."""
        return [seat if self.usable else seat.model_copy(update={"description": ""}) for seat in self.adapter.seats]

    @property
    def lead(self) -> str:
        """The name of the seat that represents the whole adapter in a pool."""
        return self.adapter.seats[0].name

    @property
    def takes_steps(self) -> bool:
        """Whether a team can work on its model steps."""
        return not self.adapter.native and len(self.adapter.seats) == 1 and self.adapter.seats[0].proposes

    @property
    def tool_names(self) -> set[str]:
        return {name for seat in self.adapter.seats for name in seat.tool_names}

    def unchanged_since(self, episode: Episode) -> bool:
        """Whether it has the prompts that served an episode. True if it took no part in that episode."""
        return episode.plan.fingerprints.get(self.lead, self.fingerprint) == self.fingerprint


def bind(
    agents: Any, hooks: Hooks, repeatable: bool | Collection[str] | None, read_only: Collection[str] = ()
) -> list[Binding]:
    named: Iterable[tuple[str | None, Any]]
    if isinstance(agents, Mapping):
        named = agents.items()
    else:
        named = [(None, agent) for agent in (agents if isinstance(agents, list | tuple) else [agents])]
    adapters = [_adapt(agent, name, hooks) for name, agent in named]
    names = [seat.name for adapter in adapters for seat in adapter.seats]
    if not names:
        raise SetupError("There is no agent to bind. Pass at least one.")
    if taken := next((name for name in names if name.startswith(ROLE)), None):
        raise SetupError(f"An agent can't be called {taken!r}: names that begin with {ROLE!r} are for plugins' roles.")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise SetupError(f"Two agents are called {twice!r}. Pass a dict that gives each a name of its own.")
    declared = _declared(repeatable, names)
    return [
        Binding(
            adapter,
            ((adapter.repeatable or _only_reads(adapter, read_only)) and repeatable is not False)
            or all(seat.name in declared for seat in adapter.seats if not seat.selects),
            OwnerLoop(f"loop:{adapter.seats[0].name}"),
        )
        for adapter in adapters
    ]


def _only_reads(adapter: Adapter, read_only: Collection[str]) -> bool:
    seats = [seat for seat in adapter.seats if not seat.selects]
    return bool(read_only) and all(seat.only_tools_act and {*read_only} >= {*seat.tool_names} for seat in seats)


def _declared(repeatable: bool | Collection[str] | None, seats: list[str]) -> set[str]:
    if repeatable is None or isinstance(repeatable, bool):
        return set(seats if repeatable else ())
    found: set[str] = set()
    for name in [repeatable] if isinstance(repeatable, str) else repeatable:
        if not (own := {seat for seat in seats if f"{seat}/".startswith(f"{name}/")}):
            raise SetupError(f"repeatable= names {name!r}, which is not one of the agents. {suggest(name, seats)}")
        found |= own
    return found


def _adapt(agent: Any, name: str | None, hooks: Hooks) -> Adapter:
    if name is not None and (not isinstance(name, str) or not name.strip() or "#" in name):
        raise SetupError(f"An agent's name must be text without '#', not {name!r}.")
    if isinstance(agent, Adapter):
        return agent
    for adapter in hooks.ask("coevo_adapt", agent=agent, name=name):
        return _checked(adapter)
    packages = {kind.__module__.partition(".")[0] for kind in type(agent).__mro__}
    frameworks = [point.load() for point in entry_points(group=f"{GROUP}.adapters") if point.name in packages]
    for adapter in Hooks(frameworks).ask("coevo_adapt", agent=agent, name=name):
        return _checked(adapter)
    try:
        inspect.signature(agent).bind("task", "briefing")
    except (TypeError, ValueError):
        raise SetupError(
            f"Can't use {getattr(agent, '__name__', None) or type(agent).__name__} as an agent. Pass a function that "
            "takes (task, briefing), an AutoGen agent or team, a DSPy module, an agent of LangChain or Agent "
            "Framework, or an Adapter."
        ) from None
    made = functions.adapt(agent, name or getattr(agent, "__name__", type(agent).__name__))
    made.seats = [seat.model_copy(update={"model": code_digest(agent)}) for seat in made.seats]
    return made


def _checked(adapter: Any) -> Adapter:
    if not isinstance(adapter, Adapter) or not adapter.seats:
        raise SetupError("coevo_adapt must return an Adapter: seats (at least one), native, repeatable, run and model.")
    return adapter
