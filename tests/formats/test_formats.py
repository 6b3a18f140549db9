"""What users stored with any release opens whole."""

import json
import shutil

import pytest

from coevo_plugins.store.tables import FORMAT
from formats.make import HERE, engine

FORMATS = sorted(path.stem for path in HERE.glob("*.sqlite"))


def holds(now, then):
    """Later formats may add fields, and may lose or change nothing."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_the_current_format_has_its_files():
    assert FORMAT in FORMATS


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", ["store", "export", "export, into PostgreSQL"])
def test_it_opens_whole_and_carries_on(request, tmp_path, format, source):
    store = request.getfixturevalue("postgres")() if "PostgreSQL" in source else tmp_path / "s.db"
    if source == "store":
        shutil.copy(HERE / f"{format}.sqlite", store)
    else:
        request.getfixturevalue("coevo_engine")(store=store).import_store(HERE / f"{format}.json")
    with engine(store, HERE / f"{format}.toml") as evo:
        evo.export_store(tmp_path / "now.json")
        now, then = (json.loads(path.read_bytes()) for path in (tmp_path / "now.json", HERE / f"{format}.json"))
        del then["coevo_export"]
        for export in (now, then):  # each database has its own order for text
            for table in ("counters", "checkpoints", "sources", "feedback"):
                export[table].sort(
                    key=lambda row: [str(row.get(c)) for c in ("name", "episode", "insight", "source", "revision")]
                )
        assert [table for table, rows in then.items() if not rows or not holds(now[table], rows)] == []

        status = evo.status()
        assert (status.tasks, status.judged, status.practiced, status.waiting) == (14, 2, 1, 2)
        assert all(evo.explain(episode).why for episode in evo.episodes())
        assert evo.settle_sync().waiting == 0
        assert evo.solve_sync("opening hours").answer == "hours"
        evo.rollback("early")
        assert [profile.id for profile in evo.profiles() if not profile.role] == ["clerk#1"]
        assert len(evo.insights("example")) == 3
        assert evo.events("failure") == []
