from functools import partial

import pytest

from coevo_autogen import coevolve
from coevo_plugins.testing import bag_of_words


@pytest.fixture
def wrap():
    made = []

    def make(agent, **options):
        made.append(coevolve(agent, **{"store": ":memory:", "learning": "manual", **options}))
        return made[-1]

    yield make
    for wrapper in made:
        wrapper.evolution.close()


@pytest.fixture
def wrap_fast(wrap):
    """Without loading the embedding model."""
    return partial(wrap, embedder=bag_of_words)
