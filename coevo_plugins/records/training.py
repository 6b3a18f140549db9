"""The result of training a model's weights."""

from coevo_plugins.records.base import Record


class Trained(Record):
    """What `Evolution.train` did. It is also saved beside the weights, as `training.json`."""

    model: str
    """The name to load the result by, such as "local:tuned"."""
    base: str
    """The model that it started from."""
    steps: int
    """The number of updates."""
    policy: str | None
    """The policy whose practice it learned from, or None if it imitated the store's examples."""
    scope: str | None
    """The one scope whose text it may hold."""
    examples: list[str]
    """The ids of the examples that it learned from, or whose tasks were the seeds of practice."""
    episodes: list[str]
    """The episodes that those came from. `forget` can't reach the weights, so train again if one is forgotten."""
    held_out: int
    """The number of examples that were kept back to test it."""
    before: float
    """The base model's score on those, with no examples in its prompt."""
    after: float
    """The result's score on them, likewise."""
    recommended: bool
    """Whether the gain passed the default gate."""
    verdict: str
    """The gate's reason, with its figures."""
    rewards: dict[str, list[float]]
    """For practice: by role, the mean reward of each step in which it played."""
