"""Policies, and the base of plugins that have settings."""

from typing import Any, ClassVar

from pydantic import Field, ValidationError

from coevo_plugins.prompts import render
from coevo_plugins.records.base import Record, explain
from coevo_plugins.records.errors import SetupError

HOOK_SECONDS = 30.0


class Plugin(Record):
    """An optional base for plugins: its fields are its settings, which a policy can override by `name`."""

    name: ClassVar[str]

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            known = ", ".join(type(self).model_fields) or "none"
            name = getattr(self, "name", type(self).__name__)
            raise SetupError(f"Bad setting for the plugin {name!r} ({explain(error)}). It has: {known}.") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"{name} is a setting, and can't change. Keep what changes in ctx.state.")
        super().__setattr__(name, value)


class Budget(Record):
    """Caps on everything beyond the one run that the unwrapped agent would make."""

    extra_calls: float | None = Field(default=0.5, ge=0)
    """Extra model calls for each call that the unwrapped agent would make. None lifts the cap."""
    daily_tokens: int | None = Field(default=None, ge=0)
    """Extra tokens in a UTC day, over all the processes that share the store."""


class Policy(Record):
    """A named list of plugins with settings. With `extends`, what is left unset comes from that policy."""

    name: str = "custom"
    extends: str | None = None
    plugins: tuple[Any, ...] = ()
    """Plugin objects or entry-point names, the first outranking the rest. One replaces its namesake."""
    without: tuple[str, ...] = ()
    settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    prompts: dict[str, str] = Field(default_factory=dict)
    """Jinja templates that replace built-in prompts, by name. `coevo prompts` lists the names and variables."""
    profiles: int = Field(default=1, ge=1)
    """The size of the starting population, spread over the agents. Each agent gets at least one."""
    evolve_every: int = Field(default=10, ge=1)
    budget: Budget = Field(default_factory=Budget)
    hook_seconds: float = Field(default=HOOK_SECONDS, gt=0)
    """How long an async hook or a structure may wait for anything but its `ctx`."""
    model_seconds: float = Field(default=600, gt=0)
    """How long a model call of ours may take, or a replay. Your agent's own answer is never timed."""
    requires_repeatable: bool = False
    requires_model: bool = False

    def prompt(self, name: str, /, **values: object) -> str:
        """Render a prompt from this policy's own `prompts`, or else from the built-in template.

        `extends` is not followed here. `Evolution.policy` and `ctx.policy` already hold the inherited prompts.
        """
        return render(name, values, self.prompts.get(name))
