import pytest

from coevo_autogen import coevolve


@pytest.fixture
def wrap():
    made = []

    def make(agent, **options):
        made.append(coevolve(agent, **{"store": ":memory:", "learning": "manual", **options}))
        return made[-1]

    yield make
    for wrapper in made:
        wrapper.evolution.close()
