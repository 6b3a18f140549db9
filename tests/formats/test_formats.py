"""What users stored with any release opens whole."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command, config

from coevo_plugins import Evolution, Task
from coevo_plugins import store as package
from coevo_plugins.store import backends, tables, transfer
from coevo_plugins.store.database import Transaction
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


def copy_to_postgres(format, url, folder):
    """The store as that format's release would have had it there: its tables, and its rows."""
    shutil.copy(HERE / f"{format}.sqlite", folder / "old.db")
    source, target, old = (
        sa.create_engine(f"sqlite:///{folder}/old.db"),
        backends.backend_for(url).engine,
        sa.MetaData(),
    )
    old.reflect(source, only=lambda name, _: name != tables.VERSION_TABLE)
    with source.connect() as read, target.begin() as write:
        settings = config.Config(attributes={"connection": write})
        settings.set_main_option("script_location", f"{package.__path__[0]}/migrations")
        command.upgrade(settings, format)
        for table in old.sorted_tables:
            write.execute(table.delete())
            if rows := [row._asdict() for row in read.execute(table.select())]:
                write.execute(table.insert(), rows)
        transfer._resume_sequences(
            Transaction(write), [one for one in tables.metadata.sorted_tables if one.name in old.tables]
        )
    source.dispose()
    target.dispose()


def test_the_current_format_has_its_files():
    assert FORMAT in FORMATS


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", ["store", "export", "export, into PostgreSQL", "store, on PostgreSQL"])
def test_it_opens_whole_and_carries_on(request, tmp_path, format, source):
    store = request.getfixturevalue("postgres")() if "PostgreSQL" in source else tmp_path / "s.db"
    if source == "store":
        shutil.copy(HERE / f"{format}.sqlite", store)
    elif source == "store, on PostgreSQL":
        copy_to_postgres(format, store, tmp_path)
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
        for row in then["learned"] if format == "0001" else ():  # its one lesson from a comment was on trial
            row["body"].get("data", {}).pop("commented", None)
        for row in then["journal"]:  # an earlier version is compressed against the next, which may have a new field
            del row["before"]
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


def test_an_old_store_in_a_read_only_folder_is_read_and_left_as_it_is(tmp_path, monkeypatch):
    store = shutil.copy(HERE / "0001.sqlite", tmp_path / "s.db")
    monkeypatch.setattr(os, "access", lambda path, mode, **_: path != tmp_path)  # root may write anywhere
    with Evolution(store=store) as evo:
        assert (evo.status().tasks, len(evo.episodes())) == (14, 14)
    assert (os.listdir(tmp_path), store.read_bytes()) == (["s.db"], (HERE / "0001.sqlite").read_bytes())


def test_fields_that_a_later_version_adds_are_ignored(tmp_path):
    store = shutil.copy(HERE / f"{FORMAT}.sqlite", tmp_path / "s.db")
    with closing(sqlite3.connect(store)) as connection, connection:
        for table in ("episodes", "feedback", "events", "learned", "setups"):
            connection.execute(f"UPDATE coevo_{table} SET body = json_set(body, '$.later', 1)")
        connection.execute("UPDATE coevo_episodes SET body = json_set(body, '$.runs[0].attempts[0].later', 1)")
    with engine(store, HERE / f"{FORMAT}.toml") as evo:
        evo.feedback_sync(key="k1", expected="revised")
        assert (evo.settle_sync().waiting, evo.status().failures) == (0, [])
        assert evo.solve_sync("opening hours").answer == "hours"


def test_a_comment_that_was_still_queued_as_a_rule_is_one(tmp_path):
    store = shutil.copy(HERE / "0002.sqlite", tmp_path / "s.db")
    with closing(sqlite3.connect(store)) as connection, connection:
        queued = "SELECT episode FROM coevo_jobs WHERE stage = 'credit'"
        said = "json_set(body, '$.feedback.comment', 'Give the hours.')"
        connection.execute(f"UPDATE coevo_episodes SET body = {said} WHERE id IN ({queued})")
    with engine(store, HERE / "0002.toml") as evo:
        briefing = evo.explain(evo.solve_sync("something else")).prompts[0].briefing
        assert "Give the hours." in [one.text for one in briefing.rules]


def opened(format, source, folder):
    if source == "store":
        shutil.copy(HERE / f"{format}.sqlite", folder / "s.db")
    else:
        with Evolution(store=folder / "s.db") as evo:
            evo.import_store(HERE / f"{format}.json")
    return engine(folder / "s.db", HERE / f"{format}.toml")


@pytest.mark.parametrize("source", ["store", "export"])
@pytest.mark.parametrize(
    ("format", "rules"), [("0001", ["Be brief."]), *((later, ["Be brief.", "Look it up."]) for later in FORMATS[1:])]
)
def test_a_released_stores_rules_stay_rules_for_later_agents_too(tmp_path, source, format, rules):
    with opened(format, source, tmp_path) as evo:
        late = evo.bind({"late": lambda task, briefing: [one.text for one in briefing.rules]})
        assert late.begin_sync(Task(text="something new")).solve_sync().answer == rules
        for number in range(5):
            briefing = evo.explain(evo.solve_sync(f"new {number}", type="other")).prompts[0].briefing
            assert [one.text for one in briefing.rules] == rules


@pytest.mark.parametrize("source", ["store", "export"])
def test_a_lesson_that_was_on_trial_in_the_first_format_is_still_on_trial(tmp_path, source):
    with opened("0001", source, tmp_path) as evo:
        for undone in (None, "early"):
            if undone:
                evo.rollback(undone)
            assert [one.author for one in evo.insights(status="trial")] == ["plugin"]


@pytest.mark.parametrize("source", ["store", "export"])
@pytest.mark.parametrize("format", ["0001", "0002"])
def test_a_released_stores_unscoped_examples_reach_no_scope(tmp_path, source, format):
    with opened(format, source, tmp_path) as evo:
        shown = [evo.explain(evo.solve_sync("where is my refund", scope=scope)).prompts[0] for scope in (None, "bob")]
        assert [bool(one.briefing.examples) for one in shown] == [True, False]
