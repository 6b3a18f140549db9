import os

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
    os.environ.pop(name, None)

import pytest  # noqa: E402

from coevo_plugins import Evolution  # noqa: E402
from support import Server  # noqa: E402

pytest_plugins = ["pytester", "coevo_plugins.testing.fixtures"]


@pytest.fixture
def evolve():
    """Makes engines that learn only in `settle`, and closes them."""
    made = []

    def make(agents=None, **options):
        made.append(Evolution(agents, **{"store": ":memory:", "learning": "manual", **options}))
        return made[-1]

    yield make
    for evolution in made:
        evolution.close()


@pytest.fixture
def server():
    with Server() as running:
        yield running
