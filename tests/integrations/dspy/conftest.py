import dspy
import pytest

from coevo_dspy import coevolve
from coevo_plugins.testing import bag_of_words
from dspy_support import parrot, scripted


@pytest.fixture(autouse=True)
def engine():
    """The default LM's engine. Set its `reply`, and read its `requests`."""
    lm = scripted(parrot)
    dspy.configure(lm=lm, trace=[])
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=True)
    return lm.engine


@pytest.fixture
def wrap():
    made = []

    def make(program, **options):
        made.append(
            coevolve(program, **{"store": ":memory:", "learning": "manual", "embedder": bag_of_words, **options})
        )
        return made[-1]

    yield make
    for wrapper in made:
        wrapper.evolution.close()
