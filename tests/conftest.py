import itertools
import os
import uuid
from collections import Counter

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
    os.environ.pop(name, None)

import pytest  # noqa: E402
import sqlalchemy as sa  # noqa: E402

import frugal_support  # noqa: E402
from coevo_plugins import Evolution  # noqa: E402
from coevo_plugins.store import backends, database  # noqa: E402
from coevo_plugins.testing import bag_of_words  # noqa: E402
from support import Server  # noqa: E402

pytest_plugins = ["pytester", "coevo_plugins.testing.fixtures"]


def pytest_terminal_summary(terminalreporter):
    """Each reason once, where -rs would repeat it for a hundred tests."""
    for reason, count in Counter(one.longrepr[2] for one in terminalreporter.stats.get("skipped", [])).items():
        terminalreporter.write_line(f"{count} {reason}")


@pytest.fixture(autouse=True)
def numbered_afresh(monkeypatch):
    """A task's number is embedded with it, so it must not depend on which tests ran before."""
    monkeypatch.setattr(frugal_support, "_numbers", itertools.count())


@pytest.fixture
def evolve():
    """Makes engines that learn only in `settle` and load no model, and closes them."""
    made = []

    def make(agents=None, **options):
        made.append(
            Evolution(agents, **{"store": ":memory:", "learning": "manual", "embedder": bag_of_words, **options})
        )
        return made[-1]

    yield make
    for evolution in made:
        evolution.close()


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def postgres():
    """Makes the URL of an empty store."""
    if not (url := os.environ.get("COEVO_TEST_POSTGRES")):
        pytest.skip("There is no PostgreSQL. Set COEVO_TEST_POSTGRES to a URL, or run .ci/with-postgres make test.")
    engine, schemas = backends.backend_for(url).engine, []

    def make():
        schemas.append(f"test_{uuid.uuid4().hex}")
        with engine.begin() as connection:
            connection.execute(sa.schema.CreateSchema(schemas[-1]))
        own = sa.make_url(url).update_query_dict({"options": f"-csearch_path={schemas[-1]}"})
        return own.render_as_string(hide_password=False)

    yield make
    with engine.begin() as connection:
        for schema in schemas:
            connection.execute(sa.schema.DropSchema(schema, cascade=True))
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def any_store(request, tmp_path):
    return str(tmp_path / "s.db") if request.param == "sqlite" else request.getfixturevalue("postgres")()


@pytest.fixture(params=["sqlite", "postgresql"])
def both_databases(request, monkeypatch):
    """Runs a test again with each store that it opens, in this process, put on PostgreSQL."""
    if request.param == "postgresql":
        make, urls = request.getfixturevalue("postgres"), {}

        def moved(location):
            if location == ":memory:" or location not in urls:
                urls[location] = make()
            return backends.backend_for(urls[location])

        monkeypatch.setattr(database, "backend_for", moved)
