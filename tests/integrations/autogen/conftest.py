import warnings

import pytest

from coevo_autogen import coevolve
from coevo_plugins.testing import bag_of_words


@pytest.fixture(autouse=True)
def _guesses_are_expected():
    """Most of these teams have several members that reply, and no `answer=`."""
    warnings.filterwarnings("ignore", "Several of")


@pytest.fixture
def wrap():
    made = []

    def make(agent, **options):
        usual = {"store": ":memory:", "learning": "manual", "embedder": bag_of_words}
        made.append(coevolve(agent, **usual | options))
        return made[-1]

    yield make
    for wrapper in made:
        wrapper.evolution.close()
