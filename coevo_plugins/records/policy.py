"""Policies, and the base of plugins that have settings."""

from math import inf
from typing import Annotated, Any, ClassVar

from pydantic import Field, ValidationError, field_validator

from coevo_plugins.prompts import render
from coevo_plugins.records.base import Record, Usage, explain
from coevo_plugins.records.errors import SetupError

HOOK_SECONDS = 30.0

_Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Plugin(Record):
    """An optional base class for plugins. Its fields are its settings, which a policy can override by `name`.

    Settings are immutable. Keep anything that changes in `ctx.state`.

    Raises:
        SetupError: A setting is unknown or invalid.

    Example:
        ```python
        class Cutoff(Plugin):
            name = "cutoff"
            minimum: float = 0.5

            @hookimpl
            def coevo_rank_insights(self, insights):
                return [one for one in insights if (one.similarity or 0) >= self.minimum]
        ```
    """

    name: ClassVar[str]
    """The name by which policies configure, replace or remove the plugin."""

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            known = ", ".join(type(self).model_fields) or "none"
            name = getattr(self, "name", type(self).__name__)
            raise SetupError(f"Bad setting for the plugin {name!r} ({explain(error)}). It has: {known}.") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"{name} is a setting, so it can't change. Keep changing values in ctx.state.")
        super().__setattr__(name, value)


class Budget(Record):
    """Limits on the model use that the library adds, beyond the one run that the unwrapped agent would make."""

    extra_calls: float | None = Field(default=0.5, ge=0)
    """Extra model calls allowed for each call that the unwrapped agent would make. None, or `inf` in TOML, is no limit.

    With a verifier, the default is 1.
    """
    daily_tokens: int | None = Field(default=None, ge=0)
    """Extra tokens allowed per UTC day, across all processes that share the store. None means no limit."""

    @field_validator("extra_calls")
    @classmethod
    def _from_toml(cls, calls: float | None) -> float | None:
        return None if calls == inf else calls


class Policy(Record):
    """A named list of plugins and their settings, which decides how agents are chosen and how they learn.

    Example:
        ```python
        policy = Policy(extends="adaptive", without=["codream"], settings={"retrieval": {"examples": 2}})
        evo = Evolution(clerk, store="agents.db", policy=policy)
        ```
    """

    name: str = "custom"
    """The name that `policy=` selects it by, and that episodes record."""
    extends: str | None = None
    """The name of another policy, which supplies whatever this one leaves unset."""
    plugins: tuple[Any, ...] = ()
    """Plugin objects or entry-point names, highest priority first. Each replaces an inherited one of the same name."""
    without: tuple[str, ...] = ()
    """The names of inherited plugins to remove."""
    settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By plugin name, the settings to override."""
    prompts: dict[str, str] = Field(default_factory=dict)
    """Jinja templates that replace built-in prompts, by name. `coevo prompts` lists the names and variables."""
    profiles: int = Field(default=1, ge=1)
    """How many profiles to start with, spread over a pool's agents. Each seat of a native team gets this many."""
    evolve_every: int = Field(default=10, ge=1)
    """`coevo_evolve_population` is called once in this many rated tasks."""
    budget: Budget = Field(default_factory=Budget)
    """Limits on extra model calls and tokens."""
    prices: dict[str, _Price | tuple[_Price, _Price]] = Field(default_factory=dict)
    """By agent name, the price of a million tokens: one number, or one for input and one for output."""
    hook_seconds: float = Field(default=HOOK_SECONDS, gt=0)
    """The timeout for an async hook or a structure. Time spent waiting for `ctx` doesn't count."""
    model_seconds: float = Field(default=600, gt=0)
    """The timeout for a model call that the library makes, or a replay. Your agent's own answer has none."""
    verifier_seconds: float = Field(default=30, gt=0)
    """The timeout for the verifier. After that, the answer is given without a score."""
    model_jobs: int = Field(default=4, ge=1)
    """The most learning jobs that call models at once, in one process. Each plugin runs one job at a time."""
    world_model: bool = False
    """Whether, when a change is rehearsed, a model makes up the result of a tool call that the recording lacks."""
    shows_rules: bool = True
    """Whether agents are shown the rules that people gave. Only a baseline, such as the policy `none`, goes without."""
    requires_repeatable: bool = False
    """Whether to reject agents that aren't safe to run more than once on a task."""
    requires_model: bool = False
    """Whether to reject a setup that has no language model for learning to call."""

    def cost(self, agent: str, usage: Usage | None = None) -> float | None:
        """Return what an agent's tokens cost, or None if it has no price. By default, a million of each kind."""
        if (price := self.prices.get(agent)) is None:
            return None
        sent, written = price if isinstance(price, tuple) else (price, price)
        return (sent * usage.prompt_tokens + written * usage.completion_tokens) / 1e6 if usage else sent + written

    def prompt(self, name: str, /, **values: object) -> str:
        """Render a prompt from this policy's own `prompts`, or else from the built-in template.

        `extends` is not followed here. `Evolution.policy` and `ctx.policy` already hold the inherited prompts.
        """
        return render(name, values, self.prompts.get(name))
