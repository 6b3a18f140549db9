"""pytest fixtures. Put `pytest_plugins = ["coevo_plugins.testing.fixtures"]` in your top conftest.py."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

from coevo_plugins import Evolution
from coevo_plugins.testing import ScriptedModel, bag_of_words


@pytest.fixture
def coevo_model() -> ScriptedModel:
    """The model of the engines that `coevo_engine` makes. Set its `rules` or `default`, and read its `calls`."""
    return ScriptedModel()


@pytest.fixture
def coevo_engine(coevo_model: ScriptedModel) -> Iterator[Callable[..., Evolution]]:
    """Makes engines in memory that learn only in `settle`, and load no model.

    The engine only logs a plugin's failures and refused changes. Here they fail the test, unless `may_fail=True`.
    """
    made: list[tuple[Evolution, bool]] = []
    usual: dict[str, Any] = {"store": ":memory:", "learning": "manual", "embedder": bag_of_words, "model": coevo_model}

    def make(agents: Any = None, *, may_fail: bool = False, **options: Any) -> Evolution:
        made.append((Evolution(agents, **(usual | options)), may_fail))
        return made[-1][0]

    yield make
    failures = []
    for evolution, may_fail in made:
        with evolution:
            failures += [] if may_fail else [e.reason for e in evolution.events() if e.kind in ("failure", "refused")]
    if failures:
        pytest.fail("\n".join(dict.fromkeys(failures)), pytrace=False)
